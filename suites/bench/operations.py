"""The operations that are timed, and how."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from suites.harness import equal

from . import site, usage
from .fleet import SIGN_INS_AT_ONCE, Fleet, Minion
from .master import TMASTER, Master
from .operator import PATIENCE_SECONDS
from .pacing import each, percentile

Figures = dict[str, Any]

PILLARS_AT_ONCE = 20
LARGE_FILES = 20
REPEATED_COUNT = 5000


@dataclass(frozen=True)
class Operation:
    """`run` does some of them, and gives the seconds that each took."""

    name: str
    title: str
    target: float  # Times less CPU than the best stock master.
    run: Callable[[Fleet], Awaitable[list[float]]]
    repeats: bool = False  # For tmaster, whose figures would drown in noise.
    journal: bool = False


async def _sign_in(fleet: Fleet) -> list[float]:
    return await each(fleet, Minion.join, SIGN_INS_AT_ONCE)


async def _sign_in_again(fleet: Fleet) -> list[float]:
    return await each(fleet, Minion.sign_in, SIGN_INS_AT_ONCE)


async def _ping(fleet: Fleet) -> list[float]:
    return await fleet.operator.run("*", "test.ping", fleet.ids)


async def _highstate(fleet: Fleet) -> list[float]:
    return await fleet.operator.run("*", "state.highstate", fleet.ids)


async def _pillar(fleet: Fleet) -> list[float]:
    return await each(fleet, Minion.check_pillar, PILLARS_AT_ONCE)


async def _small_file(fleet: Fleet) -> list[float]:
    return await each(fleet, lambda minion: minion.fetch(site.SMALL_FILE), len(fleet))


async def _large_file(fleet: Fleet) -> list[float]:
    return await each(fleet.minions[:LARGE_FILES], lambda minion: minion.fetch(site.LARGE_FILE), 4)


SIGN_IN = Operation("sign-in", "Sign-in, with connecting", 2, _sign_in)
PILLAR = Operation("pillar", "Pillar of ten Jinja files", 30, _pillar)
OPERATIONS = (
    SIGN_IN,
    Operation("re-sign-in", "Sign-in, when connected", 2, _sign_in_again),
    Operation("ping", "test.ping return", 12, _ping, repeats=True, journal=True),
    Operation("highstate", "50 KB highstate return", 5, _highstate, journal=True),
    PILLAR,
    Operation("small-file", "Small file: hash and fetch", 8, _small_file, repeats=True),
    Operation("large-file", "20 MB file", 2, _large_file),
)


def stocked_master(kind: str, transport: str, **options: Any) -> Master:
    master = Master(kind, transport, **options)
    site.write_pillar(master.pillars)
    site.write_files(master.states)
    return master


async def measure(fleet: Fleet, operation: Operation) -> Figures:
    """Milliseconds for one operation. The CPU is counted until the master has gone quiet again."""
    master, seconds = fleet.master, list[float]()
    fleet.return_seconds = PATIENCE_SECONDS  # A return that is sent again would count against the slower master.
    await master.settle(journal=operation.journal)
    before = usage.cpu_parts(master.pid)
    at_least = max(REPEATED_COUNT, 3 * len(fleet)) if operation.repeats and master.kind == TMASTER else 1
    while len(seconds) < at_least:
        seconds += await operation.run(fleet)
    await master.settle(journal=operation.journal)
    parts = {name: 1000 * (now - before[name]) / len(seconds) for name, now in usage.cpu_parts(master.pid).items()}
    equal(dict(fleet.failed_returns), {}, "the count of failed returns")
    return {
        "count": len(seconds),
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
    return f"  {name:<11}{figures['cpu_ms']:8.3f} ms of CPU ({parts}); {latency}; {figures['count']:,} done"
