"""Runs the interop suite against a Salt master. See ../README.md, or `--help`."""

import argparse
import importlib
import pkgutil
import runpy
import signal
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from suites.harness.lab import Options
from suites.harness.master import TMASTER
from suites.harness.orphans import adopt_orphans
from suites.harness.runner import STOP_SIGNALS, Runner
from suites.harness.stock import LINES, install_salt
from suites.harness.suite import Group

STOCK = "salt-master"


def main() -> int:
    parser = _parser()
    args = parser.parse_intermixed_args()
    groups = _load_groups(args.scenarios)
    known = {group.name for group in groups} | {scenario.name for group in groups for scenario in group.scenarios}
    if unknown := sorted(set(args.names) - known):
        parser.error(f"no such group or scenario: {', '.join(unknown)} (see --list)")
    plan = [(group, scenarios) for group in groups if (scenarios := group.select(args.names))]
    if args.list:
        for _, scenarios in plan:
            for scenario in scenarios:
                print(scenario.name + (f"  (stock Salt fails: {scenario.stock_fails})" if scenario.stock_fails else ""))
        return 0

    master = None if args.master == STOCK else args.master
    runner = Runner(Options(install_salt(), master, args.line, args.transport, args.patience, args.keep))
    adopt_orphans()
    for number in STOP_SIGNALS:
        signal.signal(number, lambda number, _frame: sys.exit(128 + number))
    for group, scenarios in plan:
        runner.play(group, scenarios)
    return runner.finish()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Operates a Salt master through stock minions and stock tools.")
    add = parser.add_argument
    add("names", nargs="*", metavar="GROUP[.scenario]", help="what to run (default: everything)")
    add(
        "--master",
        metavar="COMMAND",
        default=TMASTER,
        help="runs the master in the foreground; {config} is its config file, {dir} that file's folder. "
        f"`{STOCK}` stands for stock Salt's (default: %(default)s)",
    )
    add("--line", choices=LINES, default=LINES[-1], help="the release line of the stock tools and of salt-master")
    add("--transport", choices=("zeromq", "tcp"), default="zeromq")
    add("--list", action="store_true", help="print the scenarios' names and run nothing")
    add("--keep", action="store_true", help="keep the temporary folders, with every command's output")
    add("--scenarios", type=Path, action="append", default=[], metavar="FILE", help="a file with further groups")
    add("--patience", type=float, default=90, metavar="SECONDS", help="the longest wait for one thing (default: 90)")
    return parser


def _load_groups(extra_files: Sequence[Path]) -> list[Group[Any]]:
    modules = pkgutil.iter_modules([str(Path(__file__).with_name("groups"))], prefix="suites.interop.groups.")
    namespaces: list[Mapping[str, Any]] = [vars(importlib.import_module(module.name)) for module in modules]
    for path in extra_files:
        if not path.is_file():
            sys.exit(f"no such file: {path}")
        namespaces.append(runpy.run_path(str(path)))
    found = (value for namespace in namespaces for value in namespace.values() if isinstance(value, Group))
    return list({id(group): group for group in found}.values())


if __name__ == "__main__":
    sys.exit(main())
