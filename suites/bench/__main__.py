"""python -m suites.bench [COMMAND]. The exit status is 1 if an answer was wrong or a target was missed."""

import argparse
import gc
import importlib
import json
import os
import resource
import sys
from pathlib import Path

from twisted.internet.task import react

from suites.harness import Failure

# Each is a module with `add_arguments(parser)` and `async main(options)`, whose result has the key "passed".
COMMANDS = (
    "compare",
    "waves",
    "sites",
    "record",
    "pillar_diff",
    "scale",
    "latency",
    "caches",
    "churn",
    "soak",
    "cluster",
    "cluster_churn",
)


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m suites.bench", description=__doc__)
    commands = parser.add_subparsers(required=True)
    for name in COMMANDS:
        module = importlib.import_module(f"suites.bench.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.add_argument("--json", type=Path, metavar="FILE", help="save the figures")
        command.set_defaults(main=module.main)
        module.add_arguments(command)
    is_named = arguments and arguments[0] in (*COMMANDS, "-h", "--help")
    return parser.parse_args(arguments if is_named else [COMMANDS[0], *arguments])


async def run(options: argparse.Namespace) -> None:
    try:
        results = await options.main(options)
    except Failure as error:
        print(f"FAILED: {error}")
        raise SystemExit(1) from None
    print(f"The machine's load average over the last five minutes was {os.getloadavg()[1]:.1f}.")
    if options.json:
        options.json.write_text(json.dumps(results, indent=1) + "\n")
    print("PASSED" if results["passed"] else "FAILED")
    raise SystemExit(not results["passed"])


if __name__ == "__main__":
    chosen = parse(sys.argv[1:])
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    gc.set_threshold(50_000)  # The generator's own pauses would count as the master's latency.
    react(lambda _: run(chosen))
