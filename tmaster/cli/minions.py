"""`tmaster minions`"""

import argparse
from typing import Any

from . import exits
from .output.printer import print_value
from .output.text import Cell, natural_order, plural, print_table
from .parser import UsageError
from .session import add_common_flags, connect
from .targets import add_target_flags, preview
from .terminal import Terminal


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [FLAGS] [TARGET]"
    parser.add_argument("target", metavar="TARGET", nargs="?", help="all minions if absent")
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--connected", action="store_true", default=None, help="only those that are connected")
    only.add_argument("--away", dest="connected", action="store_false", default=None, help="only those that are not")
    add_target_flags(parser)
    add_common_flags(parser)


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    if args.target is None and args.kind != "glob":
        raise UsageError("that flag needs a target")
    client = connect(args, terminal)
    everyone: dict[str, dict[str, Any]] = client.runner("master.minions")
    names = everyone.keys() if args.target is None else everyone.keys() & preview(client, args)["minions"]
    minions = {
        name: everyone[name]
        for name in sorted(names, key=natural_order)
        if args.connected in (None, bool(everyone[name]["connected"]))
    }
    if args.out:
        print_value(terminal, minions, args.out)
    else:
        if minions:
            print_table(terminal, ("id", "state", "address"), (_row(*minion) for minion in minions.items()))
        connected = sum(bool(minion["connected"]) for minion in minions.values())
        terminal.note(f"{plural(len(minions), 'minion')}, {connected:,} connected")
    return exits.NO_MATCH if args.target is not None and not names else exits.OK


def _row(name: str, minion: dict[str, Any]) -> list[Cell]:
    return [name, ("connected", "green") if minion["connected"] else ("away", "yellow"), minion["address"] or "-"]
