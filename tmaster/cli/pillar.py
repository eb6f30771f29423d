"""`tmaster pillar show` and `diff`"""

import argparse
import os
from typing import Any

from tmaster.client import CallFailed, NoMinions

from . import exits
from .output.pillar_changes import as_markdown, as_text, one_line
from .output.printer import print_value
from .parser import UsageError, refuse_flags
from .session import FORMATS, add_common_flags, connect
from .targets import add_target_flags, target_of
from .terminal import Terminal, clean

CHANGES, CANNOT_TELL, WOULD_BREAK = 1, 2, 3

_COLORS = {"set": "green", "merged": "green", "overrode": "yellow", "removed": "red"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s show ID [FLAGS]\n       %(prog)s diff [TARGET] (--root DIR | --ref BRANCH) [FLAGS]"
    parser.epilog = (
        "diff exits with 0 for no change, 1 for changes, 2 if it cannot tell, and 3 if a pillar would break."
    )
    parser.add_argument(
        "action",
        choices=["show", "diff"],
        help="show compiles a minion's pillar and prints it; diff tells what a change would do; both mask secrets",
    )
    parser.add_argument("target", metavar="TARGET", nargs="?", help="for show an id; for diff any target (all)")
    parser.add_argument("--explain", metavar="KEY", help="show which top entries and files set a key such as app:port")
    parser.add_argument("--root", metavar="DIR", help="diff with this folder in place of the pillar root")
    parser.add_argument("--instead-of", metavar="DIR", help="the root, or the folder of roots, that --root replaces")
    parser.add_argument("--ref", metavar="BRANCH", help="diff with this branch, tag or commit of git pillar")
    parser.add_argument("--pillarenv", metavar="ENV", help="as for a minion with this pillarenv")
    parser.add_argument("--saltenv", metavar="ENV", help="as for a minion with this saltenv")
    add_target_flags(parser)
    add_common_flags(parser, (*FORMATS, "markdown"))


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    return show(args, terminal) if args.action == "show" else diff(args, terminal)


def show(args: argparse.Namespace, terminal: Terminal) -> int:
    refuse_flags(args, ("root", "instead_of", "ref"), "is for `pillar diff`")
    if args.target is None or args.kind != "glob" or args.out == "markdown":
        raise UsageError("`pillar show` takes one minion's id, and has no Markdown form")
    options = {name: getattr(args, name) for name in ("explain", "pillarenv", "saltenv")}
    result = connect(args, terminal).runner("pillar.show", minion=args.target, **options)
    if args.explain and not args.out:
        print_explanation(terminal, result)
    else:
        print_value(terminal, result, args.out or "nested")
    failed = result["errors"] or "value" not in result if args.explain else "_errors" in result
    return exits.FAILED if failed else exits.OK


def diff(args: argparse.Namespace, terminal: Terminal) -> int:
    refuse_flags(args, ("explain",), "is for `pillar show`")
    if not args.root:
        refuse_flags(args, ("instead_of",), "needs --root")
        if not args.ref:
            raise UsageError("`pillar diff` needs --root DIR or --ref BRANCH")
    options = {name: getattr(args, name) for name in ("ref", "pillarenv", "saltenv", "delimiter")}
    options |= {name: os.path.abspath(path) for name in ("root", "instead_of") if (path := getattr(args, name))}
    if args.target is not None:
        options |= {"tgt": target_of(args), "tgt_type": args.kind}
    try:
        report = connect(args, terminal).runner("pillar.diff", **options)
    except CallFailed as error:  # The usual status for this would read as "there are changes".
        terminal.error(str(error).replace("instead_of", "--instead-of"))
        return CANNOT_TELL
    if not any(report[kind] for kind in ("changed", "broken", "unknown", "unchanged")):
        raise NoMinions("no minion that matches the target has cached grains")
    if args.out in FORMATS:
        print_value(terminal, report, args.out)
    else:
        terminal.print("\n".join(as_markdown(report) if args.out else as_text(report, terminal.paint)))
    statuses = {"broken": WOULD_BREAK, "unknown": CANNOT_TELL, "changed": CHANGES}
    return next((status for kind, status in statuses.items() if report[kind]), exits.OK)


def print_explanation(terminal: Terminal, report: dict[str, Any]) -> None:
    key = clean(report["key"])
    terminal.print(f"{key} = {one_line(report['value'], None)}" if "value" in report else f"{key} is not set")
    for step in report["steps"]:
        effect = terminal.paint(f"{step['effect']:<8}", _COLORS[step["effect"]])
        value = f": {one_line(step['value'], None)}" if "value" in step else ""
        terminal.print(f"  {effect}  {clean(step['source'])}{value}")
        if top := step.get("top"):
            entry = f"{top['environment']}: {top['target']!r} ({top['match']}) in {top['file']}"
            terminal.print(f"{'':12}by {clean(entry)}")
    for error in report["errors"]:
        terminal.error(clean(error))
