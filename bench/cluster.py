"""CPU per return on PostgreSQL, the database's included: one master against the file store, and two against one."""

import argparse
import contextlib
from collections.abc import AsyncIterator, Iterator, Sequence
from time import monotonic
from typing import Any

from tests.cluster.postgres import Postgres

from . import usage
from .compare import BEST_OPTIONS, BEST_STOCK, machine
from .fleet import Fleet, Minion, light_transport
from .master import TMASTER, Master
from .operator import PATIENCE_SECONDS
from .waiting import expect

TARGET = 4  # Times less CPU than the best stock master.
FUNCTIONS = {"test.ping": 10, "state.highstate": 3}  # And how often each is run.
ON_DATABASE = {"1 master on PostgreSQL": 1, "2 masters on PostgreSQL": 2}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--minions", type=int, default=1000)
    parser.add_argument("--transport", choices=("zeromq", "tcp"), default="zeromq")
    parser.add_argument("--no-stock", action="store_true", help="measure tmaster alone, and judge nothing")


async def main(options: argparse.Namespace) -> dict[str, Any]:
    print(f"{machine()}; {options.minions:,} minions on {options.transport}")
    results: dict[str, Any] = {"passed": True}
    results["files"] = await _drive("1 master on files", [Master(TMASTER, options.transport)], None, options)
    for name, count in ON_DATABASE.items():
        with on_database(count, options.transport) as (masters, database):
            results[name] = await _drive(name, masters, database, options)
    if not options.no_stock:
        stock = results["stock"] = await _drive("Salt", [Master(BEST_STOCK, **BEST_OPTIONS)], None, options)
        for name in ON_DATABASE:
            ratios = {each: stock[each]["cpu_ms"] / results[name][each]["cpu_ms"] for each in FUNCTIONS}
            print(f"{name}: " + ", ".join(f"{each} {ratio:.1f} times less CPU" for each, ratio in ratios.items()))
            results["passed"] &= min(ratios.values()) >= TARGET
    return results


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


async def _drive(
    name: str, masters: Sequence[Master], database: Postgres | None, options: argparse.Namespace
) -> dict[str, Any]:
    print(name)
    async with spread_fleet(masters, options.minions) as fleet:
        fleet.return_seconds = PATIENCE_SECONDS
        figures, before = {}, await _cpu_seconds(masters, database)
        for function, runs in FUNCTIONS.items():
            began, count = monotonic(), 0
            for _ in range(runs if fleet.master.kind == TMASTER else 1):
                count += len(await fleet.operator.run("*", function, fleet.ids))
            rate = count / (monotonic() - began)
            after = await _cpu_seconds(masters, database)
            expect(dict(fleet.failed_returns), {}, "the count of failed returns")
            parts, before = {part: 1000 * (after[part] - before[part]) / count for part in after}, after
            shares = ", ".join(f"{part} {ms:.3f}" for part, ms in parts.items())
            print(f"  {function:<16}{sum(parts.values()):7.3f} ms of CPU ({shares}); {rate:,.0f} a second")
            figures[function] = {"cpu_ms": sum(parts.values()), "parts_ms": parts, "per_second": rate}
        return figures


async def _cpu_seconds(masters: Sequence[Master], database: Postgres | None) -> dict[str, float]:
    """Once all have gone quiet, so that work which was put off counts too."""
    for master in masters:
        await master.settle(journal=master.kind == TMASTER)
    parts = {f"master {number}": master.cpu_seconds() for number, master in enumerate(masters, 1)}
    return parts | ({"database": usage.cpu_seconds(database.process.pid)} if database else {})
