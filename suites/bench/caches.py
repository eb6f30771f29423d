"""Targeting 50,000 cached minions, and working with 100,000 cached jobs."""

import argparse
import os
import time
from pathlib import Path
from statistics import median
from time import monotonic
from typing import Any

from suites.harness import equal
from tests.waiting import sleep, until
from tmaster.fleet.jobs.ids import jid_at
from tmaster.sansio.wire.codec import pack
from tmaster.storage.files.jobs_layout import JID, LOAD, MINIONS, RETURN, JobLayout
from tmaster.storage.files.minions import FileMinionStore
from tmaster.storage.minions import Document, Update

from . import site
from .fleet import Fleet
from .keys import master_key
from .latency import LONGEST_STALL_MS, summary
from .master import Master
from .probe import Probe

TARGET = "G@os_family:Debian and G@role:web and not G@datacenter:dc3 and G@num_cpus:8"
TARGET_MS = 50
LATEST = 50
_DAY = 86_400


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--minions", type=int, default=50_000)
    parser.add_argument("--jobs", type=int, default=100_000, help="a tenth of them expire")


async def main(options: argparse.Namespace) -> dict[str, Any]:
    results: dict[str, Any] = {"passed": True}
    if options.minions:
        results["minions"] = await _target(options.minions)
        results["passed"] &= results["minions"]["cpu_ms"] < TARGET_MS
    if options.jobs:
        results["jobs"] = await _use_jobs(options.jobs)
        results["passed"] &= all(step["stall_ms"] <= LONGEST_STALL_MS for step in results["jobs"]["steps"].values())
    return results


async def _target(count: int) -> dict[str, float]:
    print(f"{count:,} cached minions")
    master = Master()
    wanted = _cache_minions(master, count)
    os.sync()
    async with Fleet(master, 0).running() as fleet:
        started = monotonic() - master.started_at

        async def publish() -> float:
            before = master.cpu_seconds()
            _, minions = await fleet.operator.publish(TARGET, "test.ping", "compound")
            equal(sorted(minions), wanted, "the list of matches")
            return 1000 * (master.cpu_seconds() - before)

        await publish()
        loaded, load_cpu = monotonic() - master.started_at, master.cpu_seconds()
        await master.settle()
        costs = [await publish() for _ in range(9)]
        memory = master.footprint().pss_mb
    print(f"  first answer after {started:.1f} s, first grain target after {loaded:.1f} s ({load_cpu:.1f} s of CPU)")
    print(f"  publishing to {TARGET!r}, {len(wanted):,} matches: {median(costs):.1f} ms of CPU; {memory:.0f} MB of PSS")
    return {"start_seconds": started, "loaded_seconds": loaded, "cpu_ms": median(costs), "pss_mb": memory}


def _cache_minions(master: Master, count: int) -> list[str]:
    """Gives those that the target matches."""
    store, pem, wanted = FileMinionStore(master.cachedir, master.cachedir / "tmaster"), master_key().public.pem, []
    store.open()
    for number in range(count):
        id = f"cached-{number:06}"
        grains = site.grains_of(id, number)
        (master.pki_dir / "minions" / id).write_text(pem)
        store.write([Update(id, {Document.GRAINS: pack(grains), Document.PILLAR: pack({})})])
        facts = (grains["os_family"], grains["role"], grains["num_cpus"])
        if facts == ("Debian", "web", 8) and grains["datacenter"] != "dc3":
            wanted.append(id)
    return wanted


async def _use_jobs(count: int) -> dict[str, Any]:
    print(f"{count:,} cached jobs")
    master = Master(keep_jobs_seconds=2 * _DAY, loop_interval=5)
    layout = JobLayout(master.cachedir / "jobs", "sha256")
    jids = _cache_jobs(layout, count)
    old = [layout.folder(jid) for jid in jids[: count // 10]]
    os.sync()
    fleet, probe = Fleet(master, 0), Probe(master)

    async def list_latest() -> None:
        listed = await fleet.operator.runner("jobs.list_jobs_filter", LATEST)
        equal(len(listed), min(LATEST, count), "the number of listed jobs")

    async def look_up() -> None:
        equal(await fleet.operator.runner("jobs.lookup_jid", jids[-1]), {"web": True}, "the job's result")

    async def expire() -> None:
        master.configure(keep_jobs_seconds=_DAY)
        master.reload()
        while old:
            await until(lambda: not os.path.exists(old[-1]), "old jobs to expire", seconds=600)
            old.pop()
            await sleep(0)

    async with fleet.running():
        started, steps = monotonic() - master.started_at, {}
        print(f"  first answer after {started:.2f} s")
        async with probe:
            work = {"first listing": list_latest, "next listing": list_latest, "look-up": look_up, "expiry": expire}
            for name, step in work.items():
                timed = _Timed()
                samples = await probe.during(timed.run(step()))
                steps[name] = {"seconds": timed.seconds, **summary(f"{name} in {timed.seconds:.3f} s", samples)}
        await look_up()
    return {"start_seconds": started, "steps": steps}


class _Timed:
    seconds = 0.0

    async def run(self, work: Any) -> None:
        """It lasts a little longer than the work, so that even quick work has a ping beside it."""
        began = monotonic()
        await work
        self.seconds = monotonic() - began
        await sleep(0.1)


def _cache_jobs(layout: JobLayout, count: int) -> list[str]:
    """Oldest first. The first tenth is more than a day old."""
    jids, now = [], time.time()
    for number in range(count):
        when = now - (1.5 * _DAY if number < count // 10 else 0.5 * _DAY) + number / 100
        jids.append(jid := jid_at(int(when * 1_000_000)))
        folder = Path(layout.folder(jid))
        (folder / "web").mkdir(parents=True)
        load = {"jid": jid, "fun": "test.ping", "arg": [], "tgt": "web", "tgt_type": "glob", "user": "root"}
        (folder / LOAD).write_bytes(pack(load))
        (folder / JID).write_text(jid)
        os.utime(folder / JID, (when, when))
        if number == count - 1 or number < count // 10:  # Only these are opened.
            (folder / MINIONS).write_bytes(pack(["web"]))
            (folder / "web" / RETURN).write_bytes(pack({"return": True}))
    return jids
