"""How long `tmaster pillar diff` takes when every minion's pillar changes, and what a minion feels of it."""

import argparse
import os
import shutil
import sys
from pathlib import Path
from time import monotonic
from typing import Any

from suites.harness import equal
from suites.harness.process import Process
from tests.waiting import sleep

from .fleet import Fleet, Minion, light_transport
from .master import TMASTER
from .operations import FEW, stocked_master
from .pacing import each, percentile

MOST_SECONDS = 60
PAUSE_SECONDS = 0.1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--minions", type=int, default=5000)


async def main(options: argparse.Namespace) -> dict[str, Any]:
    master = stocked_master(TMASTER, "tcp")
    proposed = shutil.copytree(master.pillars, master.root / "proposed")
    (proposed / "service0.sls").write_text((proposed / "service0.sls").read_text().replace("* 2", "* 3"))
    async with Fleet(master, options.minions, light_transport("tcp")).running() as fleet:
        await each(fleet, Minion.sign_in, 50)
        await each(fleet, Minion.check_pillar, FEW)
        await master.settle()
        idle = [await _one_pillar(fleet) for _ in range(50)]
        command = [Path(sys.executable).with_name("tmaster"), "-c", master.config_dir, "pillar", "diff"]
        began, busy = monotonic(), []
        diff = Process([*command, "--root", proposed, "--out=json"], master.root / "diff", dict(os.environ), None)
        while diff.status is None:
            busy.append(await _one_pillar(fleet))
        seconds = monotonic() - began
        groups = diff.finish(1).expect(1).json()["changed"]
    equal((len(groups), sum(len(group["minions"]) for group in groups)), (4, options.minions), "groups and minions")
    waits = {name: 1000 * percentile(found, 0.5) for name, found in (("idle_ms", idle), ("meanwhile_ms", busy))}
    print(
        f"{seconds:.1f} s. A minion's pillar took {waits['meanwhile_ms']:.0f} ms meanwhile, not {waits['idle_ms']:.0f}."
    )
    return {"seconds": seconds, **waits, "passed": seconds < MOST_SECONDS}


async def _one_pillar(fleet: Fleet) -> float:
    await sleep(PAUSE_SECONDS)
    [seconds] = await each(fleet.minions[:1], Minion.check_pillar, 1)
    return seconds
