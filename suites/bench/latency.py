"""How long a ping to one minion takes while the whole fleet refreshes its pillar."""

import argparse
from typing import Any

from tests.waiting import sleep

from .fleet import Fleet, Minion, light_transport
from .master import TMASTER
from .operations import stocked_master
from .pacing import each, percentile
from .probe import Probe

IDLE_SECONDS = 5
LONGEST_STALL_MS = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--minions", type=int, default=1000)
    parser.add_argument("--transports", nargs="+", choices=("zeromq", "tcp"), default=["zeromq", "tcp"])


async def main(options: argparse.Namespace) -> dict[str, Any]:
    results = {transport: await _drive(transport, options.minions) for transport in options.transports}
    return {**results, "passed": all(map(_is_met, results.values()))}


def summary(name: str, samples: dict[str, list[float]]) -> dict[str, float]:
    pings, echoes = samples["ping"], samples["echo"]
    found = {"p50_ms": percentile(pings, 0.5), "p99_ms": percentile(pings, 0.99), "stall_ms": max(echoes)}
    ping = "p50 {p50_ms:.1f} ms, p99 {p99_ms:.1f} ms".format(**found)
    print(f"  {name}: {len(pings)} pings, {ping}; the slowest of {len(echoes)} echoes took {max(echoes):.1f} ms")
    return found


def _is_met(figures: dict[str, dict[str, float]]) -> bool:
    idle, busy = figures["idle"], figures["refresh"]
    return busy["p99_ms"] <= max(5 * idle["p99_ms"], 100) and busy["stall_ms"] <= LONGEST_STALL_MS


async def _drive(transport: str, size: int) -> dict[str, dict[str, float]]:
    print(f"tmaster on {transport}, {size:,} minions")
    master = stocked_master(TMASTER, transport)
    fleet = Fleet(master, size, light_transport(transport))
    probe = Probe(master)
    async with fleet.running():
        await fleet.join()
        for minion in fleet:
            minion.ignore_jobs()
        async with probe:
            return {
                "idle": summary("idle", await probe.during(sleep(IDLE_SECONDS))),
                "refresh": summary("refresh", await probe.during(each(fleet, Minion.check_pillar, size))),
            }
