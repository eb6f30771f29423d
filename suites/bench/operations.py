"""The operations that are timed, and how."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from time import monotonic
from typing import Any

from suites.harness import equal

from . import highstate, site, usage
from .fleet import SIGN_INS_AT_ONCE, Fleet, Minion
from .master import Master
from .operator import PATIENCE_SECONDS
from .pacing import each, percentile, together

Figures = dict[str, Any]
MINED = "network.ip_addrs"

FEW = 20  # At a time.
HIGHSTATES, LARGE_FILES, REPEATS = 60, 20, 3


@dataclass(frozen=True)
class Scene:
    """The master and the fleet that an operation needs."""

    minions: int | None = None  # None for as many as were asked for.
    other_files: int = 0
    is_fresh: bool = False  # Each round has a master that has just started.
    tunes_stock: bool = True  # Stock's two workers would not keep up with pillars.


@dataclass(frozen=True)
class Operation:
    """`run` does some of them, and gives the seconds that each took. Both masters get the very same."""

    name: str
    title: str
    target: float  # Times less CPU than stock.
    run: Callable[[Fleet], Awaitable[list[float]]]
    scene: Scene = Scene()
    journal: bool = False
    prepare: Callable[[Fleet], Awaitable[object]] | None = None


async def _sign_in(fleet: Fleet) -> list[float]:
    return await each(fleet, Minion.join, SIGN_INS_AT_ONCE)


async def _sign_in_again(fleet: Fleet) -> list[float]:
    return await each(fleet, Minion.sign_in, SIGN_INS_AT_ONCE)


async def _highstates(name: str, fleet: Fleet) -> list[float]:
    tape = await highstate.tape(name)
    return await each(fleet.minions[:HIGHSTATES], lambda minion: highstate.replay(minion, tape), FEW)


async def _ping(fleet: Fleet) -> list[float]:
    return [took for _ in range(REPEATS) for took in await fleet.operator.run("*", "test.ping", fleet.ids)]


async def _large_return(fleet: Fleet) -> list[float]:
    return await fleet.operator.run("*", "state.highstate", fleet.ids)


async def _pillar(fleet: Fleet) -> list[float]:
    return await each(fleet, Minion.check_pillar, FEW)


async def _small_files(fleet: Fleet) -> list[float]:
    lanes = [each(site.SMALL_FILES, minion.fetch, 1) for minion in fleet.minions[:FEW]]
    return [took for lane in await together(*lanes) for took in lane]


async def _small_file(fleet: Fleet) -> list[float]:
    return await each(fleet.minions * REPEATS, lambda minion: minion.fetch(site.SMALL_FILE), len(fleet))


async def _large_file(fleet: Fleet) -> list[float]:
    return await each(fleet.minions[:LARGE_FILES], lambda minion: minion.fetch(site.LARGE_FILE), 4)


async def fill_mine(fleet: Fleet) -> None:
    await each(fleet, lambda minion: minion.request("_mine", data={MINED: minion.grains["ipv4"]}), FEW)


async def read_mine(fleet: Fleet, width: int = FEW) -> list[float]:
    expected = {minion.id: minion.grains["ipv4"] for minion in fleet}

    async def read(minion: Minion) -> None:
        equal(
            await minion.request("_mine_get", timeout=PATIENCE_SECONDS, tgt="*", fun=MINED, tgt_type="glob"), expected
        )

    return await each(fleet, read, width)


_warm, _cold = partial(_highstates, "warm"), partial(_highstates, "cold")
SIGN_IN = Operation("sign-in", "Authentication, with connecting", 2, _sign_in, Scene(is_fresh=True))
PILLAR = Operation("pillar", "Pillar of ten Jinja files", 30, _pillar, Scene(300, tunes_stock=False))
OPERATIONS = (
    Operation("warm", "A warm highstate", 15, _warm, Scene(HIGHSTATES), journal=True),
    Operation("cold", "A cold highstate", 15, _cold, Scene(HIGHSTATES), journal=True),
    Operation("large-roots", "A warm one, with 30,000 files", 15, _warm, Scene(FEW, 30_000), journal=True),
    Operation("small-files", "200 small files, 20 clients", 7, _small_files, Scene(HIGHSTATES)),
    Operation("small-file", "One small file, all at once", 7, _small_file),
    Operation("large-file", "20 MB file", 2, _large_file, Scene(HIGHSTATES)),
    Operation("first-pillar", "A first pillar, workers cold", 48, _pillar, replace(PILLAR.scene, is_fresh=True)),
    PILLAR,
    Operation("mine", "mine.get '*' among 500", 100, read_mine, Scene(500), prepare=fill_mine),
    Operation("ping", "test.ping return", 12, _ping, journal=True),
    Operation("highstate", "50 KB highstate return", 5, _large_return, journal=True),
    SIGN_IN,
    Operation("re-sign-in", "Authentication, when connected", 2, _sign_in_again),
)


def stocked_master(kind: str, transport: str, other_files: int = 0, **options: Any) -> Master:
    master = Master(kind, transport, **{"mine_get": {".*": [".*"]}, **options})
    site.write_pillar(master.pillars)
    site.write_files(master.states)
    highstate.write_states(master.states, other_files)
    return master


async def measure(fleet: Fleet, operation: Operation) -> Figures:
    """Milliseconds for one operation. The CPU is counted until the master has gone quiet again."""
    master = fleet.master
    fleet.return_seconds = PATIENCE_SECONDS  # A return that is sent again would count against the slower master.
    if operation.prepare:
        await operation.prepare(fleet)
    await master.settle(journal=operation.journal)
    before, began = usage.cpu_parts(master.pid), monotonic()
    seconds = await operation.run(fleet)
    per_second = len(seconds) / (monotonic() - began)
    await master.settle(journal=operation.journal)
    parts = {name: 1000 * (now - before[name]) / len(seconds) for name, now in usage.cpu_parts(master.pid).items()}
    equal(dict(fleet.failed_returns), {}, "the count of failed returns")
    return {
        "count": len(seconds),
        "per_second": per_second,
        "cpu_ms": sum(parts.values()),
        "parts_ms": parts,
        "p50_ms": 1000 * percentile(seconds, 0.5),
        "p99_ms": 1000 * percentile(seconds, 0.99),
    }


async def warm_up(fleet: Fleet) -> None:
    """Lets each of the master's processes load its modules and templates, which happens only once."""

    async def try_everything(minion: Minion) -> None:
        await minion.check_pillar()
        await minion.fetch(site.SMALL_FILE)

    await each(fleet.minions[:10], try_everything, 10)
    await fleet.minions[0].fetch(site.LARGE_FILE)


def describe(name: str, figures: Figures) -> str:
    parts = ", ".join(f"{part} {ms:.2f}" for part, ms in figures["parts_ms"].items() if ms >= 0.005)
    latency = f"p50 {figures['p50_ms']:.0f} ms, p99 {figures['p99_ms']:.0f} ms"
    return f"  {name:<13}{figures['cpu_ms']:8.3f} ms of CPU ({parts}); {latency}; {figures['per_second']:,.0f}/s"
