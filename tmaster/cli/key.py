"""`tmaster key`"""

import argparse
from collections import Counter
from fnmatch import fnmatchcase

from tmaster.client import MasterDown
from tmaster.errors import TmasterError

from . import exits
from .keyring import FOLDERS, FileKeyring, Keyring, ListedKey, MasterKeyring
from .output.printer import print_value
from .output.text import Cell, local_time, natural_order, plural, print_table
from .parser import UsageError, refuse_flags
from .session import add_common_flags, connect
from .terminal import Terminal, clean

_COLORS = {"pending": "yellow", "denied": "red", "rejected": "blue", "accepted": "green"}
_DONE = {"accept": "accepted", "reject": "rejected", "delete": "deleted"}
_SHORT_FINGERPRINT = 23  # Eight bytes: enough to tell keys apart, but not to trust one.

_EXAMPLES = """examples:
  tmaster key list --state pending
  tmaster key accept web1 --fingerprint 3f:9a:...     # as `salt-call --local key.finger` prints it on web1
  tmaster key reject db2 --state accepted
  tmaster key delete 'old-*' --yes"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [list|accept|reject|delete|finger] [ID ...] [FLAGS]"
    parser.epilog = _EXAMPLES
    add = parser.add_argument
    add(
        "action", nargs="?", default="list", choices=("list", *_DONE, "finger"), metavar="ACTION", help="list if absent"
    )
    add("ids", metavar="ID", nargs="*", help="ids or globs")
    add("-A", "--all", action="store_true", help="the same as '*'")
    add(
        "--state",
        action="append",
        choices=tuple(FOLDERS),
        metavar="STATE",
        help="only pending, accepted, rejected or denied keys; accept and reject take pending ones unless told",
    )
    add("--fingerprint", metavar="HEX", help="only a key with this fingerprint, in full; no question is asked")
    add("-y", "--yes", action="store_true", help="do not ask")
    add("--master", action="store_true", help="with finger: the master's own key, for master_finger")
    add_common_flags(parser)


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    _check_flags(args)
    client = connect(args, terminal)
    try:
        return _act(MasterKeyring(client), args, terminal)
    except MasterDown:
        ours = client.settings.opts.get("tmaster")
        if args.auth or (isinstance(ours, dict) and ours.get("database")):
            raise  # The files know no logins, and are not where a database keeps its keys.
    keyring = FileKeyring(client.settings)
    terminal.note(terminal.paint_note(f"The master is not running; using {clean(client.settings.pki_dir)}.", "dim"))
    return _act(keyring, args, terminal)


def _check_flags(args: argparse.Namespace) -> None:
    if args.action != "finger":
        refuse_flags(args, ["master"], "goes with finger")
    if args.master and (args.ids or args.all or args.state or args.fingerprint):
        raise UsageError("--master selects no minions' keys")
    if args.ids:
        refuse_flags(args, ["all"], "does not go with ids")
    if args.action not in _DONE:
        refuse_flags(args, ["yes"], "goes with accept, reject and delete")
    elif not (args.ids or args.all or args.fingerprint):
        raise UsageError(f"name the keys to {args.action}, or say --all")
    elif _DONE[args.action] in (args.state or ()):
        raise UsageError(f"those keys are {_DONE[args.action]} already")
    if args.fingerprint is not None and not _digits(args.fingerprint):
        raise UsageError("--fingerprint is empty")


def _act(keyring: Keyring, args: argparse.Namespace, terminal: Terminal) -> int:
    if args.master:
        print_value(terminal, keyring.master_fingerprints(), args.out)
        return exits.OK
    keys = sorted(
        keyring.list_keys(args.ids or ["*"]), key=lambda key: (list(FOLDERS).index(key.state), natural_order(key.id))
    )
    if args.action in _DONE:
        chosen = _select_for_change(keys, args)
        ids = {key.id for key in chosen} if args.action == "accept" else set()
        for other in (key for key in set(keys).difference(chosen) if key.id in ids and key.state != "denied"):
            terminal.note(f"This replaces the {other.state} key of {clean(other.id)}.")
        return _change(keyring, chosen, args, terminal)
    chosen = _select(keys, args, args.state or list(FOLDERS))
    if args.out:
        print_value(terminal, [key._asdict() for key in chosen], args.out)
    elif chosen and args.action == "finger":
        _print_fingerprints(terminal, chosen)
    elif chosen:
        _print_keys(terminal, chosen)
    if not args.out:
        states = Counter(key.state for key in chosen)
        terminal.note(", ".join(f"{number:,} {state}" for state, number in states.items()) or "No keys.")
    return exits.FAILED if not chosen and (args.ids or args.fingerprint) else exits.OK


def _matches(key: ListedKey, pattern: str) -> bool:
    return key.id == pattern or fnmatchcase(key.id, pattern)


def _select(keys: list[ListedKey], args: argparse.Namespace, states: list[str]) -> list[ListedKey]:
    return [
        key
        for key in keys
        if key.state in states
        and any(_matches(key, pattern) for pattern in args.ids or ["*"])
        and (args.fingerprint is None or _digits(args.fingerprint) == _digits(key.fingerprint))
    ]


def _select_for_change(keys: list[ListedKey], args: argparse.Namespace) -> list[ListedKey]:
    """Every id has to match, so that a typing mistake does not go unnoticed."""
    states = args.state or (list(FOLDERS) if args.action == "delete" else ["pending"])
    chosen = _select(keys, args, states)
    for pattern in args.ids or ["*"] * (args.fingerprint is not None):
        if not any(_matches(key, pattern) for key in chosen):
            raise TmasterError(_why_none([key for key in keys if _matches(key, pattern)], pattern, states, args.action))
    if args.action != "delete":
        for minion, number in Counter(key.id for key in chosen).items():
            if number > 1:
                raise TmasterError(f"{minion!r} has {number} such keys; choose one with --state or --fingerprint")
    return chosen


def _why_none(namesakes: list[ListedKey], pattern: str, states: list[str], action: str) -> str:
    if any(key.state in states for key in namesakes):
        return f"no key of {pattern!r} has that fingerprint; nothing was changed"
    if not namesakes:
        return f"no key matches {pattern!r}; nothing was changed"
    others = list(dict.fromkeys(key.state for key in namesakes))
    hint = "".join(f"; --state {state} would {action} it" for state in others if state != _DONE[action])
    return f"no {' or '.join(states)} key matches {pattern!r}: it is {' and '.join(others)}{hint}"


def _change(keyring: Keyring, keys: list[ListedKey], args: argparse.Namespace, terminal: Terminal) -> int:
    intended = keys
    if keys and not (args.yes or args.fingerprint):
        _print_fingerprints(terminal, keys)
        answer = terminal.ask(f"{args.action.capitalize()} {plural(len(keys), 'key')}? [y/N] ", "--yes")
        if answer.strip().lower() not in ("y", "yes"):
            terminal.note("Nothing was changed.")
            return exits.FAILED
        # What the operator agreed to is the keys shown, not whatever has come to stand under their ids.
        current = {key[:3] for key in keyring.list_keys([key.id for key in keys])}
        keys = [key for key in keys if key[:3] in current]
    changed = keyring.change(args.action, keys) if keys else []
    if args.out:
        print_value(terminal, {_DONE[args.action]: [key.id for key in changed]}, args.out)
    elif intended:
        for key in changed:
            terminal.print(f"{_DONE[args.action].capitalize()} {clean(key.id)}")
    else:
        terminal.note(f"No keys to {args.action}.")
    for key in sorted(set(intended).difference(changed), key=lambda key: key.id):
        terminal.error(f"the key of {key.id!r} changed meanwhile, and was not {_DONE[args.action]}")
    return exits.OK if len(changed) == len(intended) else exits.FAILED


def _print_keys(terminal: Terminal, keys: list[ListedKey]) -> None:
    def row(key: ListedKey, fingerprint: str) -> list[Cell]:
        return [key.id, (key.state, _COLORS[key.state]), key.address or "-", local_time(key.first_seen), fingerprint]

    needed = max(len(key.id) + len(key.address or "") + len(key.fingerprint) for key in keys) + 38
    fits = terminal.width is None or needed <= terminal.width
    rows = (row(key, key.fingerprint if fits else key.fingerprint[:_SHORT_FINGERPRINT] + "...") for key in keys)
    print_table(terminal, ("id", "state", "address", "first seen", "fingerprint"), rows, cut=True)


def _print_fingerprints(terminal: Terminal, keys: list[ListedKey]) -> None:
    for key in keys:
        origin = f" from {clean(key.address)}" if key.address else ""
        state = terminal.paint(key.state, _COLORS[key.state])
        terminal.print(
            f"{terminal.paint(clean(key.id), 'bold')}  {state}, first seen {local_time(key.first_seen)}{origin}\n"
            f"  {clean(key.fingerprint)}"
        )


def _digits(fingerprint: str) -> str:
    return "".join(fingerprint.lower().replace(":", "").split())
