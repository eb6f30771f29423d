"""Drives tmaster and stock salt-master in turn, and compares their CPU, memory and start-up time."""

import argparse
import os
import platform
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from time import monotonic
from typing import Any

from suites.harness.process import run
from suites.harness.stock import stock_program
from tests.waiting import sleep

from . import highstate
from .chart import Row, write_chart
from .fleet import Fleet, light_transport
from .master import TMASTER, Master
from .operations import OPERATIONS, SIGN_IN, Figures, Operation, Scene, describe, measure, stocked_master, warm_up

BEST_STOCK, NEWEST_STOCK = "3006", "3008"
BEST_OPTIONS = {"worker_threads": 2, "auth_events": False}
REST_SECONDS = 15
TRANSPORTS = ("zeromq", "tcp")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    names = [*(operation.name for operation in OPERATIONS), "memory", "start"]
    parser.add_argument("--minions", type=int, default=1000)
    parser.add_argument("--operations", nargs="+", choices=names, default=names)
    parser.add_argument("--transports", nargs="+", choices=TRANSPORTS, default=TRANSPORTS, help="for tmaster")
    parser.add_argument("--rounds", type=int, default=3, help="each figure is the median of this many")
    parser.add_argument("--no-stock", action="store_true", help="measure tmaster alone, and judge nothing")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="write an SVG chart")


async def main(options: argparse.Namespace) -> dict[str, Any]:
    chosen = [operation for operation in OPERATIONS if operation.name in options.operations]
    results: dict[str, Any] = {"machine": machine(), "minions": options.minions}
    print(results["machine"])
    rivals = [_Rival(transport, TMASTER, transport, options.minions) for transport in options.transports]
    stock = [] if options.no_stock else [_Rival("stock", BEST_STOCK, "zeromq", options.minions, BEST_OPTIONS)]
    rounds = _Rounds(options.rounds)
    if {"warm", "cold", "large-roots"} & set(options.operations):
        await highstate.tape("warm")
    for scene in dict.fromkeys(operation.scene for operation in chosen):
        cast = [one.in_scene(scene) for one in (*rivals, *stock)]
        operations = [operation for operation in chosen if operation.scene == scene]
        await (rounds.afresh(cast, *operations) if scene.is_fresh else rounds.operate(cast, operations))
    if "memory" in options.operations:
        await rounds.memory([*rivals, *stock])
    if "start" in options.operations:
        await rounds.start([*rivals, *(replace(one, kind=NEWEST_STOCK, options={}) for one in stock)])
    results |= rounds.medians() | {"rounds": rounds.figures}
    if options.no_stock:
        return {**results, "passed": True}
    rows = _rows(results, chosen, options.transports)
    _print_table(rows, options.transports)
    if options.chart:
        write_chart(options.chart, rows, f"{options.minions:,} minions. {results['machine']}")
    return {**results, "passed": all(row.is_met for row in rows)}


def machine() -> str:
    model = Path("/proc/cpuinfo").read_text().partition("model name")[2].partition("\n")[0].strip(": \t")
    return f"{len(os.sched_getaffinity(0))} cores of {model or platform.machine()}, Python {platform.python_version()}"


@dataclass(frozen=True)
class _Rival:
    name: str
    kind: str
    transport: str
    size: int
    options: Mapping[str, Any] = field(default_factory=dict)
    other_files: int = 0

    def in_scene(self, scene: Scene) -> "_Rival":
        options = self.options if scene.tunes_stock else {}
        return replace(self, size=scene.minions or self.size, options=options, other_files=scene.other_files)

    def fleet(self) -> Fleet:
        master = stocked_master(self.kind, self.transport, self.other_files, **self.options)
        return Fleet(master, self.size, light_transport(self.transport))


class _Rounds:
    """The masters take turns at each operation, so that a machine whose speed drifts treats them alike."""

    def __init__(self, count: int) -> None:
        self._count = count
        self.figures: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))

    def medians(self) -> dict[str, Figures]:
        return {
            name: {what: middle(rounds) for what, rounds in figures.items()} for name, figures in self.figures.items()
        }

    async def afresh(self, rivals: Sequence[_Rival], operation: Operation) -> None:
        self._announce(rivals)
        for rival in list(rivals) * self._count:
            async with rival.fleet().running() as fleet:
                if operation is not SIGN_IN:
                    await fleet.join()
                await self._measure(rival, fleet, operation)

    async def memory(self, rivals: Sequence[_Rival]) -> None:
        """After a round of everyday work and a rest. Each runs alone, since PSS shares out what is common."""
        self._announce(rivals)
        for rival in rivals:
            async with rival.fleet().running() as fleet:
                await fleet.join()
                for operation in reversed(OPERATIONS):  # The recorded returns would fail the check of the others.
                    if operation.name in ("warm", "pillar", "ping", "highstate"):
                        await operation.run(fleet)
                await sleep(REST_SECONDS)
                self.figures[rival.name]["steady_mb"].append(megabytes := fleet.master.footprint().pss_mb)
                print(f"{rival.name:<7}  memory     {megabytes:8.0f} MB of PSS")

    async def operate(self, rivals: Sequence[_Rival], operations: Sequence[Operation]) -> None:
        self._announce(rivals)
        async with AsyncExitStack() as running:
            fleets = [await running.enter_async_context(rival.fleet().running()) for rival in rivals]
            for fleet in fleets:
                await fleet.join()
                await warm_up(fleet)
            for operation in operations:
                for rival, fleet in list(zip(rivals, fleets, strict=True)) * self._count:
                    await self._measure(rival, fleet, operation)

    async def start(self, rivals: Sequence[_Rival]) -> None:
        """From the command to the first answer, with the fleet's keys accepted."""
        self._announce(rivals)
        for rival in list(rivals) * self._count:
            fleet = Fleet(Master(rival.kind, rival.transport), rival.size)
            async with fleet.master.running():
                await fleet.operator.ask({"cmd": "ping"})
                self.figures[rival.name]["start_seconds"].append(seconds := monotonic() - fleet.master.started_at)
                await fleet.close()
            print(f"{rival.name:<7}  first answer after {seconds:.2f} s")

    async def _measure(self, rival: _Rival, fleet: Fleet, operation: Operation) -> None:
        self.figures[rival.name][operation.name].append(found := await measure(fleet, operation))
        print(f"{rival.name:<7}{describe(operation.name, found)}")

    def _announce(self, rivals: Sequence[_Rival]) -> None:
        print("; ".join(f"{one.name}: {_name_of(one.kind)}, {one.size:,} minions" for one in rivals))


def middle(rounds: list[Any]) -> Any:
    return sorted(rounds, key=lambda one: one["cpu_ms"] if isinstance(one, dict) else one)[len(rounds) // 2]


def _name_of(kind: str) -> str:
    if kind == TMASTER:
        return kind
    return run(stock_program(kind, "salt-master"), "--version").expect().stdout.strip()


def _rows(results: dict[str, Any], chosen: Sequence[Operation], transports: Sequence[str]) -> list[Row]:
    stock, rows = results["stock"], []
    for operation in chosen:
        ours = {name: results[name][operation.name]["cpu_ms"] for name in transports}
        rows.append(Row(operation.title, "ms", stock[operation.name]["cpu_ms"], ours, operation.target))
    for title, unit, key in (
        ("Memory, in the steady state", "MB", "steady_mb"),
        ("First answer", "s", "start_seconds"),
    ):
        if key in stock:
            rows.append(Row(title, unit, stock[key], {name: results[name][key] for name in transports}, 2))
    return rows


def _print_table(rows: Sequence[Row], transports: Sequence[str]) -> None:
    print("\n| | Stock | " + " | ".join(f"tmaster, {name}" for name in transports) + " | Target |")
    print("|---" * (len(transports) + 3) + "|")
    for row in rows:
        ours = " | ".join(f"{row.show(value)} ({row.stock / value:.1f}x less)" for value in row.ours.values())
        verdict = f"{row.target:g}x: {'met' if row.is_met else 'MISSED'}"
        print(f"| {row.title} | {row.show(row.stock)} | {ours} | {verdict} |")
