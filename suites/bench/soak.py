"""Mixed work for a long time, while the master's memory, descriptors and threads are watched."""

import argparse
import random
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import asdict
from statistics import median
from time import monotonic
from typing import Any

from suites.harness import Failure, equal

from . import site
from .fleet import Fleet, Minion
from .master import Master
from .pacing import each, every, together

SAMPLES = 30
KEEP_JOBS_SECONDS = 120  # So that expiry is part of the work.
# libzmq gives each queue of a connection two blocks of 256 frames, which become resident as frames pass through them.
QUEUE_FRAMES = 512
# How far the last third of the run may lie above either other third: a share, and a margin for small numbers.
LEVEL = {"pss_mb": (0.05, 2), "descriptors": (0.02, 10), "threads": (0.0, 4)}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--minions", type=int, default=1000)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--transport", choices=("zeromq", "tcp"), default="zeromq")
    parser.add_argument("--pace", type=float, default=1, help="2 does everything twice as often")


async def main(options: argparse.Namespace) -> dict[str, Any]:
    master = Master(transport=options.transport, keep_jobs_seconds=KEEP_JOBS_SECONDS)
    site.write_pillar(master.pillars)
    site.write_files(master.states)
    async with Fleet(master, options.minions).running() as fleet:
        await fleet.join()
        await each(fleet, Minion.check_pillar, 20)
        soak = _Soak(fleet)
        cold = master.footprint().pss_mb
        await soak.warm_up()
        print(
            f"PSS is {cold:.0f} MB after authentication, and {master.footprint().pss_mb:.0f} MB with every queue used."
        )
        await soak.run(60 * options.minutes, options.pace)
        print("Done: " + ", ".join(f"{count:,} {name}" for name, count in soak.done.items()))
        faults = soak.faults + fleet.failed_returns
        for fault, count in faults.most_common(20):
            print(f"FAULT, {count} times: {fault}")
        print(f"The end of the master's log:\n{master.log_tail(10)}")
    levels = [_is_level(name, [sample[name] for sample in soak.samples]) for name in LEVEL]
    return {"passed": all(levels) and not faults, "done": soak.done, "faults": faults, "samples": soak.samples}


def _is_level(name: str, values: list[float]) -> bool:
    third = max(len(values) // 3, 1)
    first, middle, last = (median(part or values) for part in (values[:third], values[third:-third], values[-third:]))
    share, margin = LEVEL[name]
    level = last <= min(first, middle) * (1 + share) + margin
    print(f"{name}: {first:.0f}, {middle:.0f} and {last:.0f} in the three thirds: {'level' if level else 'GROWING'}")
    return level


class _Soak:
    """One minion in ten comes and goes. The others must get every answer right."""

    def __init__(self, fleet: Fleet) -> None:
        self.done: Counter[str] = Counter()
        self.faults: Counter[str] = Counter()
        self.samples: list[dict[str, float]] = []
        self._fleet = fleet
        self._random = random.Random(0)
        self._steady = [minion for minion in fleet if minion.number % 10]
        self._began = 0.0

    async def warm_up(self) -> None:
        """Takes each connection to its full size. That would else take the whole run, and a leak could hide in it."""

        async def ask(minion: Minion) -> None:
            for _ in range(QUEUE_FRAMES // 2):  # A request has two frames, and so has its reply.
                equal(await minion.request("_file_envs"), ["base"], "the environments")

        await each(self._steady, ask, 50)
        for _ in range(QUEUE_FRAMES):
            await self._job("test.ping", 1)  # On ZeroMQ every subscriber gets it.

    async def run(self, seconds: float, pace: float) -> None:
        self._began = monotonic()
        end = self._began + seconds
        chores: list[tuple[str, float, Callable[[], Awaitable[int]]]] = [
            ("pings", 10, lambda: self._job("test.ping", len(self._steady))),
            ("highstates", 10, lambda: self._job("state.highstate", 50)),
            ("pillars", 5, lambda: self._some(50, Minion.check_pillar)),
            ("small files", 2, lambda: self._some(50, lambda minion: minion.fetch(site.SMALL_FILE))),
            ("large files", 20, lambda: self._some(1, lambda minion: minion.fetch(site.LARGE_FILE))),
            ("events", 2, lambda: self._some(50, lambda minion: minion.fire("soak/beacon", {"load": 0.5}))),
            ("mine updates", 5, lambda: self._some(50, self._update_mine)),
            ("job listings", 30, self._list_jobs),
            ("reconnects", 5, lambda: self._replace(0, self._fleet.restart)),
            ("redeployments", 60, lambda: self._replace(10, self._fleet.redeploy)),
            ("reloads", 45, self._reload),
        ]
        print("minutes  PSS MB  descriptors  threads  processes  CPU s")
        await together(
            every(seconds / SAMPLES, end, self._sample),
            *(every(interval / pace, end, self._counted(name, act)) for name, interval, act in chores),
        )

    def _counted(self, name: str, act: Callable[[], Awaitable[int]]) -> Callable[[], Awaitable[None]]:
        async def run() -> None:
            try:
                count = await act()
            except Exception as error:  # noqa: BLE001 (the run goes on, and fails in the end)
                self.faults[f"{name}: {error!r}"] += 1
            else:
                self.done[name] += count

        return run

    async def _sample(self) -> None:
        master, minutes = self._fleet.master, (monotonic() - self._began) / 60
        now = master.footprint()
        self.samples.append({"minutes": minutes, **asdict(now)})
        counts = f"{now.descriptors:12} {now.threads:8} {now.processes:10}"
        print(f"{minutes:7.1f} {now.pss_mb:7.1f} {counts} {master.cpu_seconds():6.0f}")

    async def _job(self, function: str, count: int) -> int:
        ids = [minion.id for minion in self._sample_of(count)]
        await self._fleet.operator.run(ids, function, ids)
        for minion in self._steady:
            if max(minion.ran.values(), default=0) > 1:
                minion.ran.clear()
                raise Failure("a minion ran a job twice")
        return len(ids)

    async def _some(self, count: int, act: Callable[[Minion], Awaitable[object]]) -> int:
        return len(await each(self._sample_of(count), act, 10))

    async def _update_mine(self, minion: Minion) -> None:
        if await minion.request("_mine", data={"status.uptime": monotonic()}, clear=False) is not True:
            raise Failure("the mine refused an update")

    async def _list_jobs(self) -> int:
        await self._fleet.operator.runner("jobs.list_jobs")
        return 1

    async def _replace(self, first: int, how: Callable[[int], Awaitable[Minion]]) -> int:
        numbers = range(first, len(self._fleet), 20)

        async def replace(number: int) -> None:
            await (await how(number)).check_pillar()

        return len(await each(self._random.sample(numbers, min(10, len(numbers))), replace, 10))

    async def _reload(self) -> int:
        master, count = self._fleet.master, self.done["reloads"]
        master.configure(nodegroups={f"group{count}": "G@role:web"})
        (master.states / "changing.sls").write_text(f"# {count}\n")
        master.reload()
        return 1

    def _sample_of(self, count: int) -> list[Minion]:
        return self._random.sample(self._steady, min(count, len(self._steady)))
