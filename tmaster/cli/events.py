"""`tmaster events`"""

import argparse
import itertools
import time

from tmaster.client import Client, Event

from . import exits
from .output.data import as_json, as_yaml
from .output.printer import print_value
from .output.text import shorten
from .parser import count
from .session import add_config_flag, add_output_flags
from .terminal import Terminal, clean

_FAMILIES = {"salt/job/": "cyan", "salt/auth": "yellow", "salt/key": "yellow", "salt/minion/": "green"}
_SAID_BY_THE_TAG = ("_stamp", "cmd", "jid", "tag", "ts", "pub")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("patterns", metavar="TAG", nargs="*", help="globs such as 'salt/job/*/ret/*'; none means all")
    parser.add_argument("-n", "--count", type=count, metavar="N", help="stop after N events")
    add_config_flag(parser)
    add_output_flags(parser)


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    with Client(args.config).events(*args.patterns) as events:
        terminal.note(terminal.paint_note("Listening for events.", "dim"))
        for event in itertools.islice(events, args.count):
            _print(event, args.out, terminal)
    return exits.OK


def _print(event: Event, out: str | None, terminal: Terminal) -> None:
    if out == "json":
        terminal.print(as_json(event._asdict(), one_line=True))
    elif out == "yaml":
        terminal.print("---\n" + as_yaml(event._asdict()))
    elif out == "nested":
        print_value(terminal, {event.tag: event.data}, out)
    elif terminal.width is None:
        terminal.print(f"{clean(event.tag)}\t{as_json(event.data, one_line=True)}")
    else:
        tag, now = clean(event.tag), time.strftime("%H:%M:%S")
        color = next((color for start, color in _FAMILIES.items() if tag.startswith(start)), "blue")
        fields = " ".join(f"{name}={value}" for name, value in event.data.items() if name not in _SAID_BY_THE_TAG)
        gist = shorten(clean(fields[: terminal.width]), max(terminal.width - len(tag) - len(now) - 4, 30))
        terminal.print(f"{terminal.paint(now, 'dim')} {terminal.paint(tag, color)}  {gist}")
