"""Whether cost and memory for each minion stay level as the fleet grows, after all of it has signed in at once."""

import argparse
from dataclasses import replace
from time import monotonic
from typing import Any

from .fleet import Fleet, Minion, light_transport
from .master import TMASTER
from .operations import OPERATIONS, SIGN_IN, Figures, describe, measure, stocked_master, warm_up
from .usage import pss_mb
from .waiting import each

LEVEL = 1.2
_MEASURED = ("ping", "pillar", "small-file")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    names = [operation.name for operation in OPERATIONS if operation is not SIGN_IN]
    parser.add_argument("--sizes", type=int, nargs="+", default=[500, 5000], help="each is judged against the first")
    parser.add_argument("--transport", choices=("zeromq", "tcp"), default="zeromq")
    parser.add_argument("--operations", nargs="*", choices=names, default=_MEASURED)


async def main(options: argparse.Namespace) -> dict[str, Any]:
    runs = {size: await _drive(options, size) for size in options.sizes}
    first, *others = (_costs(figures) for figures in runs.values())
    print("\n| | " + " | ".join(f"{size:,} minions" for size in runs) + " |\n" + "|---" * (len(runs) + 1) + "|")
    for name, base in first.items():
        cells = [f"{base:.2f}", *(f"{other[name]:.2f} ({other[name] / base - 1:+.0%})" for other in others)]
        print(f"| {name} | " + " | ".join(cells) + " |")
    return {"passed": all(other[name] <= LEVEL * first[name] for other in others for name in first), "runs": runs}


def _costs(figures: Figures) -> dict[str, float]:
    costs = {f"{one.title}, ms": figures[one.name]["cpu_ms"] for one in OPERATIONS if one.name in figures}
    return {**costs, "Memory for each minion, KB": figures["kb_each"]}


async def _storm(fleet: Fleet) -> list[float]:
    began = monotonic()
    seconds = await each(fleet, Minion.join, len(fleet))
    print(f"  all signed in within {monotonic() - began:.1f} s")
    return seconds


async def _drive(options: argparse.Namespace, size: int) -> Figures:
    print(f"tmaster on {options.transport}, {size:,} minions")
    master = stocked_master(TMASTER, options.transport)
    async with Fleet(master, size, light_transport(options.transport)).running() as fleet:
        figures = {SIGN_IN.name: await measure(fleet, replace(SIGN_IN, run=_storm))}
        print(describe(SIGN_IN.name, figures[SIGN_IN.name]))
        await fleet.roll_call()
        await warm_up(fleet)
        for operation in OPERATIONS:
            if operation.name in options.operations:
                figures[operation.name] = await measure(fleet, operation)
                print(describe(operation.name, figures[operation.name]))
        now, own_mb = master.footprint(), pss_mb(master.pid)
    kb_each = 1024 * (own_mb - await _empty_mb(options.transport)) / size
    print(f"  memory     {now.pss_mb:.0f} MB, of which {own_mb:.0f} without workers; {now.descriptors:,} descriptors")
    return {**figures, "pss_mb": now.pss_mb, "kb_each": kb_each}


async def _empty_mb(transport: str) -> float:
    """The same master with ten minions, which has loaded the same code."""
    async with Fleet(stocked_master(TMASTER, transport), 10).running() as fleet:
        await fleet.join()
        await warm_up(fleet)
        return pss_mb(fleet.master.pid)
