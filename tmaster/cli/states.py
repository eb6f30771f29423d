"""`tmaster states`"""

import argparse

from . import exits
from .output.printer import print_value
from .output.text import Cell, print_table
from .parser import count, duration
from .session import add_common_flags, connect
from .terminal import Terminal

_ORDERS = {
    "failed": "that fail most",
    "changed": "that change on every run",
    "slow": "that take longest",
}
_HEADINGS = ("runs", "failed", "changed", "mean", "longest", "sls", "function", "id")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--failed | --changed | --slow] [FLAGS]"
    for order, meaning in _ORDERS.items():
        parser.add_argument(f"--{order}", action="store_true", help=f"those {meaning}")
    parser.add_argument("--since", type=duration, default=7 * 86400, metavar="TIME", help="in whole days of UTC (7d)")
    parser.add_argument("-n", "--count", type=count, default=10, metavar="N", help="of each kind (10)")
    add_common_flags(parser)


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    client, orders = connect(args, terminal), [order for order in _ORDERS if getattr(args, order)] or list(_ORDERS)
    found = {order: client.runner("record.states", order, int(args.since), args.count) for order in orders}
    if args.out:
        print_value(terminal, found, args.out)
        return exits.OK
    for order, states in found.items():
        terminal.print("\n" * (order != orders[0]) + terminal.paint(f"States {_ORDERS[order]}", "bold"))
        rows: list[list[Cell]] = [
            [
                *(f"{state[name]:,}" for name in ("runs", "failed", "changed")),
                *(f"{state[name]:,.0f} ms" for name in ("mean_ms", "longest_ms")),
                *(state[name] or "-" for name in ("sls", "function", "id")),
            ]
            for state in states
        ]
        print_table(terminal, _HEADINGS, rows, cut=True) if rows else terminal.print("None.")
    return exits.OK
