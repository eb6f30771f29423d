"""`tmaster minions`"""

import argparse
from typing import Any

from tmaster.client import Client, NoMinions

from . import exits
from .output.printer import print_value
from .output.summaries import ago, print_jobs, print_run, run_cell
from .output.text import Cell, natural_order, plural, print_table
from .parser import UsageError, duration, refuse_flags
from .session import add_common_flags, connect
from .targets import add_target_flags, preview
from .terminal import Terminal, clean

Minion = dict[str, Any]

_CONDITIONS = ("failed", "drifted", "unseen", "blocked")
_OBSTACLES = {"pending": "key pending", "denied": "key denied", "rejected": "key rejected", "pillar": "pillar fails"}
_SHOWN_JOBS = 15
_EXAMPLES = """examples:
  tmaster minions --failed
  tmaster minions 'web*' --drifted
  tmaster minions --unseen 7d
  tmaster minions show web1"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [FLAGS] [TARGET | show ID]"
    parser.epilog = _EXAMPLES
    add = parser.add_argument
    add("target", metavar="TARGET", nargs="?", help="all minions if absent")
    add("id", nargs="?", help=argparse.SUPPRESS)
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--connected", action="store_true", help="only those that are connected")
    only.add_argument("--away", action="store_true", help="only those that are not")
    add("--failed", action="store_true", help="only those whose last state run failed")
    add("--drifted", action="store_true", help="only those that their last dry run would change")
    add("--unseen", type=duration, metavar="TIME", help="only those that have been away for so long: 7d")
    add("--blocked", action="store_true", help="only those whose key is not accepted, or whose pillar fails")
    add_target_flags(parser)
    add_common_flags(parser)


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    if args.id is not None:
        if args.target != "show" or args.kind != "glob":
            raise UsageError("give one target, in quotes if the shell would expand it; or `show ID`")
        refuse_flags(args, ("connected", "away", *_CONDITIONS), "does not go with show")
        return _show(connect(args, terminal), args, terminal)
    if args.target is None and args.kind != "glob":
        raise UsageError("that flag needs a target")
    client = connect(args, terminal)
    conditions = [name for name in _CONDITIONS if getattr(args, name) is not None and getattr(args, name) is not False]
    everyone: dict[str, Minion] = (
        client.runner("record.minions", conditions, int(args.unseen or 0))
        if conditions
        else client.runner("master.minions")
    )
    targeted = everyone.keys() if args.target is None else set(preview(client, args)["minions"])
    minions = {
        name: everyone[name]
        for name in sorted(everyone.keys() & targeted, key=natural_order)
        if not (args.away if everyone[name]["connected"] else args.connected)
    }
    if args.out:
        print_value(terminal, minions, args.out)
    else:
        if minions and conditions:
            headings = ("id", "state", "last seen", "address", "last run", "last dry run")
            print_table(terminal, headings, (_health_row(*minion) for minion in minions.items()))
        elif minions:
            rows = ([name, _state(minion), minion["address"] or "-"] for name, minion in minions.items())
            print_table(terminal, ("id", "state", "address"), rows)
        connected = sum(bool(minion["connected"]) for minion in minions.values())
        terminal.note(f"{plural(len(minions), 'minion')}, {connected:,} connected")
    return exits.NO_MATCH if args.target is not None and not targeted else exits.OK


def _show(client: Client, args: argparse.Namespace, terminal: Terminal) -> int:
    if (minion := client.runner("record.minion", id=args.id)) is None:
        raise NoMinions(f"no minion {args.id!r} has a key here")
    if args.out:
        print_value(terminal, minion, args.out)
        return exits.OK
    terminal.print(f"{terminal.paint(clean(args.id), 'bold')}  {terminal.paint(*_state(minion))}")
    facts = {"Last seen": _last_seen(minion), "Address": minion["last_address"], "Salt": minion["version"]}
    terminal.print("\n".join(f"  {name:<14}{clean(fact or '-')}" for name, fact in facts.items()))
    print_run(terminal, "Last run", minion["last_run"], is_dry=False)
    if minion["last_highstate"] not in (None, minion["last_run"]):
        print_run(terminal, "Highstate", minion["last_highstate"], is_dry=False)
    print_run(terminal, "Last dry run", minion["last_dry_run"], is_dry=True)
    if minion["jobs"]:
        terminal.print("")
        print_jobs(terminal, minion["jobs"][:_SHOWN_JOBS][::-1])
    return exits.OK


def _state(minion: Minion) -> tuple[str, str]:
    if obstacle := minion.get("obstacle"):
        return _OBSTACLES[obstacle], "red"
    return ("connected", "green") if minion["connected"] else ("away", "yellow")


def _last_seen(minion: Minion) -> str:
    return "now" if minion["connected"] else ago(minion["last_seen"]) if minion["last_seen"] else "never"


def _health_row(name: str, minion: Minion) -> list[Cell]:
    last = minion["last_run"]
    shown = minion["last_highstate"] if minion["has_failed"] and last["verdict"] != "failed" else last
    runs = run_cell(shown, is_dry=False), run_cell(minion["last_dry_run"], is_dry=True)
    return [name, _state(minion), _last_seen(minion), minion["last_address"] or "-", *runs]
