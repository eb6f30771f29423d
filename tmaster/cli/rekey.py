"""`tmaster rekey`"""

import argparse
from typing import Any

from . import exits
from .output.printer import print_value
from .output.text import fold_names, plural
from .parser import UsageError, refuse_flags
from .session import add_common_flags, connect
from .terminal import Terminal, clean

_FLAGS = {"status": (), "begin": (), "move": ("restart",), "finish": ("anyway",), "abandon": ("restart", "anyway")}
_GROUPS = (
    ("new", "Trust the new key"),
    ("moving", "Were sent a key, and have yet to use it"),
    ("old", "Trust the old"),
)

_EXAMPLES = """examples:
  tmaster rekey begin
  tmaster rekey move web1
  tmaster rekey move --restart 'systemd-run systemctl restart salt-minion'
  tmaster rekey finish"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    parser.add_argument("action", nargs="?", choices=tuple(_FLAGS), default="status", help="status by default")
    parser.add_argument("minions", metavar="ID", nargs="*", help="for move: only these minions")
    parser.add_argument("--restart", metavar="COMMAND", help="how a minion with master_finger restarts itself")
    parser.add_argument("--anyway", action="store_true", help="end the rekey although that shuts minions out")
    add_common_flags(parser)


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    taken = _FLAGS[args.action]
    refuse_flags(args, [flag for flag in ("restart", "anyway") if flag not in taken], f"does not go with {args.action}")
    if args.minions and args.action != "move":
        raise UsageError("only move takes minions")
    given = {name: value for name in (*taken, "minions") if (value := getattr(args, name))}
    status = connect(args, terminal).runner(f"rekey.{args.action}", **given)
    if args.out:
        print_value(terminal, status, args.out)
    else:
        _show(status, args.action, terminal)
    is_incomplete = status["next"] and (args.action == "abandon" or (args.action == "move" and status["left"]))
    return exits.FAILED if is_incomplete else exits.OK


def _show(status: dict[str, Any], action: str, terminal: Terminal) -> None:
    terminal.print(f"The master's key: {status['fingerprint']}")
    if not status["next"]:
        terminal.note(
            "The old key is gone. Take a new backup, and give new minions this master_finger."
            if action == "finish"
            else "No rekey is under way. `tmaster rekey begin` makes a new key, and changes no minion."
        )
        return
    terminal.print(f"The new key:      {status['next']} ({clean(status['next_file'])})")
    for group, label in _GROUPS:
        if minions := status[group]:
            terminal.print(f"{label}, {plural(len(minions), 'minion')}: {', '.join(fold_names(minions))}")
    by_cause: dict[str, list[str]] = {}
    for minion, cause in status["left"].items():
        by_cause.setdefault(cause, []).append(minion)
    for cause, minions in by_cause.items():
        terminal.print(f"Not moved, since {clean(cause)}: {', '.join(fold_names(minions))}")
    step = "abandon" if action == "abandon" else "move" if status["old"] or status["moving"] else "finish"
    terminal.note(f"The master serves both keys. Next: `tmaster rekey {step}`.")
