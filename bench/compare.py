"""Drives tmaster and stock salt-master in turn, and compares their CPU, memory and start-up time."""

import argparse
import os
import platform
import subprocess
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from time import monotonic
from typing import Any

from twisted.internet.task import LoopingCall

from .chart import Row, write_chart
from .fleet import Fleet, light_transport
from .floor import measure_floors
from .master import TMASTER, Master, stock_program
from .operations import OPERATIONS, PILLAR, SIGN_IN, Figures, Operation, describe, measure, stocked_master, warm_up

BEST_STOCK, NEWEST_STOCK = "3006", "3008"
BEST_OPTIONS = {"worker_threads": 2, "auth_events": False}
STOCK_PILLAR_MINIONS = 200  # It would take minutes with the whole fleet.
TRANSPORTS = ("zeromq", "tcp")
STARTS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    names = [operation.name for operation in OPERATIONS]
    parser.add_argument("--minions", type=int, default=1000)
    parser.add_argument("--operations", nargs="+", choices=[*names, "start"], default=[*names, "start"])
    parser.add_argument("--transports", nargs="+", choices=TRANSPORTS, default=TRANSPORTS, help="for tmaster")
    parser.add_argument("--no-stock", action="store_true", help="measure tmaster alone, and judge nothing")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="write an SVG chart")


async def main(options: argparse.Namespace) -> dict[str, Any]:
    chosen = [operation for operation in OPERATIONS if operation.name in options.operations]
    results: dict[str, Any] = {"machine": machine(), "minions": options.minions, "floor": measure_floors()}
    print(results["machine"])
    print("floor: " + ", ".join(f"{name} {ms:.3f} ms" for name, ms in results["floor"].items()))
    for transport in options.transports:
        results[transport] = await _drive(stocked_master(TMASTER, transport), options.minions, chosen)
        if "start" in options.operations:
            results[transport]["start_seconds"] = await _time_start(TMASTER, transport, options.minions)
    if options.no_stock:
        return {**results, "passed": True}
    results["stock"] = await _drive_stock(options, chosen)
    rows = _rows(results, chosen, options.transports)
    _print_table(rows, options.transports)
    if options.chart:
        write_chart(options.chart, rows, f"{options.minions:,} minions. {results['machine']}")
    return {**results, "passed": all(row.is_met for row in rows)}


def machine() -> str:
    model = Path("/proc/cpuinfo").read_text().partition("model name")[2].partition("\n")[0].strip(": \t")
    return f"{len(os.sched_getaffinity(0))} cores of {model or platform.machine()}, Python {platform.python_version()}"


async def _drive_stock(options: argparse.Namespace, chosen: Sequence[Operation]) -> Figures:
    others = [operation for operation in chosen if operation is not PILLAR]
    figures = await _drive(stocked_master(BEST_STOCK, "zeromq", **BEST_OPTIONS), options.minions, others)
    if PILLAR in chosen:
        size = min(options.minions, STOCK_PILLAR_MINIONS)
        figures[PILLAR.name] = (await _drive(stocked_master(BEST_STOCK, "zeromq"), size, [PILLAR]))[PILLAR.name]
    if "start" in options.operations:
        figures["start_seconds"] = await _time_start(NEWEST_STOCK, "zeromq", options.minions)
    return figures


async def _drive(master: Master, size: int, chosen: Sequence[Operation]) -> Figures:
    print(f"{_name_of(master.kind)} on {master.transport}, {size:,} minions")
    figures: Figures = {"peak_mb": 0}

    def watch_memory() -> None:
        figures["peak_mb"] = max(figures["peak_mb"], master.footprint().pss_mb)

    async with Fleet(master, size, light_transport(master.transport)).running() as fleet:
        watching = LoopingCall(watch_memory)
        watching.start(1)
        try:
            figures[SIGN_IN.name] = await measure(fleet, SIGN_IN)
            print(describe(SIGN_IN.name, figures[SIGN_IN.name]))
            await fleet.roll_call()
            await master.settle()
            figures["connected_mb"] = master.footprint().pss_mb
            await warm_up(fleet)
            for operation in chosen:
                if operation is not SIGN_IN:
                    figures[operation.name] = await measure(fleet, operation)
                    print(describe(operation.name, figures[operation.name]))
        finally:
            watching.stop()
    print(f"  memory     {figures['connected_mb']:.0f} MB of PSS when connected, {figures['peak_mb']:.0f} MB at most")
    return figures


async def _time_start(kind: str, transport: str, size: int) -> float:
    """From the command to the first answer, with the fleet's keys accepted."""
    seconds = []
    for _ in range(STARTS):
        fleet = Fleet(Master(kind, transport), size)
        async with fleet.master.running():
            await fleet.operator.ask({"cmd": "ping"})
            seconds.append(monotonic() - fleet.master.started_at)
            await fleet.close()
    print(f"{_name_of(kind)} on {transport} first answers after " + ", ".join(f"{one:.2f} s" for one in seconds))
    return median(seconds)


def _name_of(kind: str) -> str:
    if kind == TMASTER:
        return kind
    return subprocess.check_output([stock_program(kind, "salt-master"), "--version"], text=True).strip()


def _rows(results: dict[str, Any], chosen: Sequence[Operation], transports: Sequence[str]) -> list[Row]:
    stock, rows = results["stock"], []
    for operation in chosen:
        ours = {name: results[name][operation.name]["cpu_ms"] for name in transports}
        floor = results["floor"][operation.name]
        rows.append(Row(operation.title, "ms", stock[operation.name]["cpu_ms"], ours, operation.target, floor))
    for title, unit, key in (("Memory, connected", "MB", "connected_mb"), ("First answer", "s", "start_seconds")):
        if key in stock:
            rows.append(Row(title, unit, stock[key], {name: results[name][key] for name in transports}, 2))
    return rows


def _print_table(rows: Sequence[Row], transports: Sequence[str]) -> None:
    print("\n| | Stock | " + " | ".join(f"tmaster, {name}" for name in transports) + " | Floor | Target |")
    print("|---" * (len(transports) + 4) + "|")
    for row in rows:
        ours = " | ".join(f"{row.show(value)} ({row.stock / value:.1f}x less)" for value in row.ours.values())
        verdict = f"{row.target:g}x: {'met' if row.is_met else 'MISSED'}"
        print(f"| {row.title} | {row.show(row.stock)} | {ours} | {row.show(row.floor)} | {verdict} |")
