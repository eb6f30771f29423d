"""`tmaster pillar show`"""

import argparse
import json
from typing import Any

from . import exits
from .output.printer import print_value
from .session import add_common_flags, connect
from .terminal import Terminal, clean

_COLORS = {"set": "green", "merged": "green", "overrode": "yellow", "removed": "red"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=["show"], help="compile the pillar now and print it, with secrets masked")
    parser.add_argument("minion", metavar="ID", help="the minion's id")
    parser.add_argument("--explain", metavar="KEY", help="tell which top entries and files set a key such as app:port")
    parser.add_argument("--pillarenv", metavar="ENV", help="as for a minion with this pillarenv")
    parser.add_argument("--saltenv", metavar="ENV", help="as for a minion with this saltenv")
    add_common_flags(parser)


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    options = {name: getattr(args, name) for name in ("minion", "explain", "pillarenv", "saltenv")}
    result = connect(args, terminal).runner("pillar.show", **options)
    if args.explain and not args.out:
        print_explanation(terminal, result)
    else:
        print_value(terminal, result, args.out or "nested")
    failed = result["errors"] or "value" not in result if args.explain else "_errors" in result
    return exits.FAILED if failed else exits.OK


def print_explanation(terminal: Terminal, report: dict[str, Any]) -> None:
    key = clean(report["key"])
    terminal.print(f"{key} = {_shown(report['value'])}" if "value" in report else f"{key} is not set")
    for step in report["steps"]:
        effect = terminal.paint(f"{step['effect']:<8}", _COLORS[step["effect"]])
        terminal.print(
            f"  {effect}  {clean(step['source'])}" + (f": {_shown(step['value'])}" if "value" in step else "")
        )
        if top := step.get("top"):
            entry = f"{top['environment']}: {top['target']!r} ({top['match']}) in {top['file']}"
            terminal.print(f"{'':12}by {clean(entry)}")
    for error in report["errors"]:
        terminal.error(clean(error))


def _shown(value: Any) -> str:
    return clean(json.dumps(value, ensure_ascii=False, default=str, skipkeys=True))
