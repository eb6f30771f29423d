"""`tmaster check`"""

import argparse

from .parser import UsageError, refuse_flags
from .session import add_config_flag
from .targets import add_target_flags
from .terminal import Terminal


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--strict] [--compare [TARGET]] [FLAGS]"
    parser.epilog = "--compare exits with 0 if all are equal, 1 for a difference, and 2 if it cannot tell."
    add_config_flag(parser)
    parser.add_argument("--strict", action="store_true", help="also fail on whatever is broken or not supported")
    parser.add_argument(
        "--compare", action="store_true", help="compile each minion's pillar and tops with tmaster and with Salt"
    )
    parser.add_argument("target", metavar="TARGET", nargs="?", help="the minions to compare (all with cached grains)")
    parser.add_argument("--pillarenv", metavar="ENV", help="compare as for minions with this pillarenv")
    parser.add_argument("--saltenv", metavar="ENV", help="compare as for minions with this saltenv")
    add_target_flags(parser)


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    from tmaster.cli.checks import run as check

    if not args.compare:
        refuse_flags(args, ("pillarenv", "saltenv"), "needs --compare")
        if args.target is not None or args.kind != "glob":
            raise UsageError("a target needs --compare")
        return check(args.config, terminal.out, strict=args.strict)

    from tmaster.cli.checks.compare import compare

    return (args.strict and check(args.config, terminal.out, strict=True)) or compare(args, terminal)
