"""Whether cost and memory for each minion stay level as the fleet grows, and whether all can authenticate at once."""

import argparse
from time import monotonic
from typing import Any

from tests.waiting import sleep
from tmaster.app.daemon.plugin import TRIM_SECONDS

from .fleet import Fleet, Minion, light_transport
from .master import TMASTER, Master
from .operations import OPERATIONS, SIGN_IN, Figures, describe, measure, stocked_master, warm_up
from .pacing import each
from .usage import pss_mb

LEVEL = 1.2
_MEASURED = ("ping", "pillar", "small-file")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    names = [operation.name for operation in OPERATIONS if operation is not SIGN_IN]
    parser.add_argument("--sizes", type=int, nargs="+", default=[500, 5000], help="each is judged against the first")
    parser.add_argument("--transport", choices=("zeromq", "tcp"), default="zeromq")
    parser.add_argument("--operations", nargs="*", choices=names, default=_MEASURED)


async def main(options: argparse.Namespace) -> dict[str, Any]:
    storm, empty_mb = await _storm(options.transport, max(options.sizes)), await _empty_mb(options.transport)
    runs = {size: await _drive(options, size, empty_mb) for size in options.sizes}
    first, *others = (_costs(figures) for figures in runs.values())
    print("\n| | " + " | ".join(f"{size:,} minions" for size in runs) + " |\n" + "|---" * (len(runs) + 1) + "|")
    for name, base in first.items():
        cells = [f"{base:.2f}", *(f"{other[name]:.2f} ({other[name] / base - 1:+.0%})" for other in others)]
        print(f"| {name} | " + " | ".join(cells) + " |")
    is_level = all(other[name] <= LEVEL * first[name] for other in others for name in first)
    return {"passed": is_level, "storm": storm, "runs": runs}


def _costs(figures: Figures) -> dict[str, float]:
    costs = {f"{one.title}, ms": figures[one.name]["cpu_ms"] for one in OPERATIONS if one.name in figures}
    return {**costs, "Memory for each minion, KB": figures["kb_each"]}


def _fleet(transport: str, size: int) -> Fleet:
    return Fleet(stocked_master(TMASTER, transport), size, light_transport(transport))


async def _storm(transport: str, size: int) -> Figures:
    """Every minion asks at the same moment, as soon as the master listens, and repeats as a stock one does."""
    async with _fleet(transport, size).running() as fleet:
        began, before = monotonic(), fleet.master.cpu_seconds()
        await each(fleet, Minion.join, size)
        seconds, cpu = monotonic() - began, fleet.master.cpu_seconds() - before
        await fleet.roll_call()
    print(f"{size:,} minions authenticated at once on {transport}, in {seconds:.1f} s with {cpu:.1f} s of CPU")
    return {"minions": size, "seconds": seconds, "cpu_seconds": cpu}


async def _drive(options: argparse.Namespace, size: int, empty_mb: float) -> Figures:
    print(f"tmaster on {options.transport}, {size:,} minions")
    async with _fleet(options.transport, size).running() as fleet:
        master, figures = fleet.master, {SIGN_IN.name: await measure(fleet, SIGN_IN)}
        print(describe(SIGN_IN.name, figures[SIGN_IN.name]))
        await fleet.roll_call()
        await warm_up(fleet)
        for operation in OPERATIONS:
            if operation.name in options.operations:
                figures[operation.name] = await measure(fleet, operation)
                print(describe(operation.name, figures[operation.name]))
        idle, own_mb = await _rest(master)
    print(f"  at rest    {100 * idle:.1f}% of a core, {own_mb:.0f} MB of PSS without workers")
    return {**figures, "idle_cores": idle, "pss_mb": own_mb, "kb_each": 1024 * (own_mb - empty_mb) / size}


async def _rest(master: Master) -> tuple[float, float]:
    """Its share of a core, and its memory once it has given back what it does not need."""
    before = master.cpu_seconds()
    await sleep(TRIM_SECONDS)
    return (master.cpu_seconds() - before) / TRIM_SECONDS, pss_mb(master.pid)


async def _empty_mb(transport: str) -> float:
    """The same master with one minion, which has loaded the same code."""
    async with _fleet(transport, 1).running() as fleet:
        await fleet.join()
        await fleet.minions[0].check_pillar()
        return pss_mb(fleet.master.pid)
