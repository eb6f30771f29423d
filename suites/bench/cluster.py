"""CPU per return on PostgreSQL, the database's included: one master against the file store, and two against one."""

import argparse
import contextlib
from collections.abc import AsyncIterator, Iterator, Sequence
from time import monotonic
from typing import Any, NamedTuple

from suites.cluster.postgres import Postgres
from suites.harness import equal

from . import usage
from .compare import BEST_OPTIONS, BEST_STOCK, machine, middle
from .database import measure_database
from .fleet import Fleet, Minion, light_transport
from .master import TMASTER, Master
from .operator import PATIENCE_SECONDS

TARGET = 4  # Times less CPU than the best stock master.
FUNCTIONS = {"test.ping": 5, "state.highstate": 2}  # And how often each is run in a round.
STOCK = "Salt"
ON_DATABASE = {"1 master on PostgreSQL": 1, "2 masters on PostgreSQL": 2}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--minions", type=int, default=1000)
    parser.add_argument("--transport", choices=("zeromq", "tcp"), default="zeromq")
    parser.add_argument("--rounds", type=int, default=3, help="each figure is the median of this many")
    parser.add_argument("--no-stock", action="store_true", help="measure tmaster alone, and judge nothing")


class _Setup(NamedTuple):
    masters: Sequence[Master]
    database: Postgres | None = None


async def main(options: argparse.Namespace) -> dict[str, Any]:
    print(f"{machine()}; {options.minions:,} minions on {options.transport}")
    async with contextlib.AsyncExitStack() as running:
        setups = {"1 master on files": _Setup([Master(TMASTER, options.transport)])}
        for name, count in ON_DATABASE.items():
            setups[name] = _Setup(*running.enter_context(on_database(count, options.transport)))
        if not options.no_stock:
            setups[STOCK] = _Setup([Master(BEST_STOCK, **BEST_OPTIONS)])
        fleets = {
            name: await running.enter_async_context(spread_fleet(setup.masters, options.minions))
            for name, setup in setups.items()
        }
        results: dict[str, Any] = {name: {} for name in setups}
        for function in FUNCTIONS:
            # They take turns, so that a machine whose speed drifts treats them alike.
            for name in list(setups) * options.rounds:
                results[name].setdefault(function, []).append(await _drive(name, setups[name], fleets[name], function))
            for figures in results.values():
                figures[function] = middle(figures[function])
    for name, figures in results.items():
        print(f"Median, {name}: " + ", ".join(_describe(*pair) for pair in figures.items()))
    verdicts = [] if options.no_stock else [_judge(name, results[name], results[STOCK]) for name in ON_DATABASE]
    return {**results, "passed": all(verdicts), "database_alone": measure_database(list(FUNCTIONS))}


def _judge(name: str, ours: dict[str, Any], stock: dict[str, Any]) -> bool:
    ratios = {each: stock[each]["cpu_ms"] / ours[each]["cpu_ms"] for each in FUNCTIONS}
    print(f"{name}: " + ", ".join(f"{each} {ratio:.1f} times less CPU" for each, ratio in ratios.items()))
    return bool(min(ratios.values()) >= TARGET)


@contextlib.contextmanager
def on_database(count: int, transport: str) -> Iterator[tuple[list[Master], Postgres]]:
    with contextlib.closing(Postgres(settings={})) as database:  # Its defaults, so every commit is synced.
        ours = {"database": database.start().url()}
        yield [Master(TMASTER, transport, id=f"m{number}", tmaster=ours) for number in range(count)], database


@contextlib.asynccontextmanager
async def spread_fleet(masters: Sequence[Master], size: int) -> AsyncIterator[Fleet]:
    """The operator is on the first master, and the minions are on each in turn."""
    first, *others = masters
    fleet = Fleet(first, size, light_transport(first.transport))
    for number, key in enumerate(fleet._key_of):
        fleet.minions[number] = Minion(fleet, masters[number % len(masters)], number, key)
    async with contextlib.AsyncExitStack() as running:
        await running.enter_async_context(fleet.running())
        for master in others:
            await running.enter_async_context(master.running())
        await fleet.join()
        yield fleet


async def _drive(name: str, setup: _Setup, fleet: Fleet, function: str) -> dict[str, Any]:
    fleet.return_seconds = PATIENCE_SECONDS
    before, began, count = await _cpu_seconds(*setup), monotonic(), 0
    for _ in range(FUNCTIONS[function] if fleet.master.kind == TMASTER else 1):
        count += len(await fleet.operator.run("*", function, fleet.ids))
    rate = count / (monotonic() - began)
    after = await _cpu_seconds(*setup)
    equal(dict(fleet.failed_returns), {}, "the count of failed returns")
    parts = {part: 1000 * (after[part] - before[part]) / count for part in after}
    figures = {"cpu_ms": sum(parts.values()), "parts_ms": parts, "per_second": rate}
    print(f"  {name:<25}{_describe(function, figures)}")
    return figures


def _describe(function: str, figures: dict[str, Any]) -> str:
    shares = ", ".join(f"{part} {ms:.3f}" for part, ms in figures["parts_ms"].items())
    return f"{function} {figures['cpu_ms']:.3f} ms of CPU ({shares}), {figures['per_second']:,.0f} a second"


async def _cpu_seconds(masters: Sequence[Master], database: Postgres | None) -> dict[str, float]:
    """Once all have gone quiet, so that work which was put off counts too."""
    for master in masters:
        await master.settle(journal=master.kind == TMASTER)
    parts = {f"master {number}": master.cpu_seconds() for number, master in enumerate(masters, 1)}
    return parts | ({"database": usage.cpu_seconds(database.process.pid)} if database else {})
