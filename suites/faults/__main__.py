"""python -m suites.faults [--short] [NAME...]. The exit status is 1 if the master did not hold."""

import argparse
import os
import sys
from collections.abc import Callable, Coroutine
from time import monotonic
from typing import Any

from twisted.internet.task import react

from suites.harness.process import run
from suites.harness.stock import LINES, stock_program

from . import corruption, disks, kills, peers, process, returns, rollouts, slow_pillars
from .rig import REFUSALS, Plan

Fault = Callable[[Plan], Coroutine[Any, Any, str]]

FAULTS: dict[str, Fault] = {
    "full_disk": disks.full_disk,
    "read_only_cache": disks.read_only_cache,
    "corrupt_while_running": corruption.while_running,
    "corrupt_at_start": corruption.at_start,
    "descriptors": process.descriptors,
    "killed_worker": process.killed_worker,
    "clock": process.clock,
    "silent_link": peers.silent_link,
    "outage": peers.outage,
    "deaf_listener": peers.deaf_listener,
    "large_returns": returns.large_returns,
    "slow_pillars": slow_pillars.slow_pillars,
    "rollout": rollouts.rollout,
    "waiting_runs": rollouts.waiting_runs,
    "kills": kills.kills,
}
ON_BOTH_TRANSPORTS = ("descriptors", "silent_link", "outage", "large_returns")
_INSIDE = "TMASTER_FAULTS_ISOLATED"


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m suites.faults", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(FAULTS)}; all by default")
    parser.add_argument("--short", action="store_true", help="5 kills, no stock tools, and one transport for most")
    parser.add_argument("--transport", choices=("zeromq", "tcp"), help="this one alone")
    parser.add_argument("--kills", type=int, metavar="N", help="200 by default")
    parser.add_argument("--seed", type=int, default=1, help="for the moments of the kills")
    options = parser.parse_args()
    if unknown := set(options.names) - FAULTS.keys():
        parser.error(f"no such fault: {', '.join(sorted(unknown))}")
    options.names = options.names or list(FAULTS)
    options.kills = options.kills or (5 if options.short else 200)
    options.lines = () if options.short or "kills" not in options.names else LINES
    return options


def transports(name: str, options: argparse.Namespace) -> tuple[str, ...]:
    if options.transport:
        return (options.transport,)
    is_one_enough = name in ("kills", "rollout", "waiting_runs") or (options.short and name not in ON_BOTH_TRANSPORTS)
    return ("zeromq",) if is_one_enough else ("zeromq", "tcp")


def isolate(options: argparse.Namespace) -> None:
    """Goes on in mount and network namespaces of its own, so that no mount or route outlives it or touches another."""
    if os.environ.get(_INSIDE) == str(os.getpid()):
        run("ip", "link", "set", "lo", "up").expect()
        return
    for line in options.lines:
        stock_program(line, "salt-run")  # While there is a network to install it from.
    user = ["--user", "--map-root-user"] if os.geteuid() else []
    environment = os.environ | {_INSIDE: str(os.getpid()), "PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}
    command = ["unshare", *user, "--mount", "--net", sys.executable, "-m", "suites.faults", *sys.argv[1:]]
    os.execvpe(command[0], command, environment)


async def inflict(options: argparse.Namespace) -> None:
    failed = 0
    for name in options.names:
        for transport in transports(name, options):
            plan = Plan(transport, options.short, options.kills, options.seed, options.lines)
            began = monotonic()
            try:
                verdict, remark = "ok", await FAULTS[name](plan)
            except (*REFUSALS, OSError) as error:
                verdict, remark = "FAIL", str(error) or repr(error)
                failed += 1
            print(f"{verdict:4} {name}.{transport} ({monotonic() - began:.0f} s): {remark}", flush=True)
    raise SystemExit(bool(failed))


if __name__ == "__main__":
    chosen = parse()
    isolate(chosen)
    react(lambda _: inflict(chosen))
