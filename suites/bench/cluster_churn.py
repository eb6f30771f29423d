"""Pings a fleet on three masters without a pause while some of it is redeployed, and counts missed and doubled jobs."""

import argparse
from typing import Any

from .churn import _Churn
from .cluster import on_database, spread_fleet

FAULTS = ("jobs missed", "jobs run twice", "returns missing", "returns doubled", "returns wrong")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--minions", type=int, default=300)
    parser.add_argument("--seconds", type=float, default=40)
    parser.add_argument("--ping-every", type=float, default=1, metavar="SECONDS")
    parser.add_argument("--redeploy-every", type=float, default=4, metavar="SECONDS", help="1%% of the fleet each time")
    parser.add_argument("--transport", choices=("zeromq", "tcp"), default="zeromq")


async def main(options: argparse.Namespace) -> dict[str, Any]:
    with on_database(3, options.transport) as (masters, _):
        async with spread_fleet(masters, options.minions) as fleet:
            found = await _Churn(fleet).run(options)
    print(", ".join(f"{count:,} {name}" for name, count in found.items()))
    return {**found, "passed": not any(found[name] for name in FAULTS)}
