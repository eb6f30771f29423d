"""`tmaster runner`"""

import argparse
from typing import Any

from tmaster.client import CallFailed
from tmaster.sansio.arguments import parse_arguments

from . import exits
from .output.printer import ReturnPrinter
from .session import ALL_FORMATS, add_common_flags, connect
from .terminal import Terminal


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [FLAGS] FUNCTION [ARG ...] [KEY=VALUE ...]"
    parser.add_argument("function", metavar="FUNCTION", help="such as manage.status or fileserver.update")
    parser.add_argument("words", metavar="ARG", nargs="*", help="read as YAML")
    parser.add_argument("--wheel", action="store_true", help="call a wheel function instead")
    add_common_flags(parser, ALL_FORMATS)


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    positional, keywords = parse_arguments(args.words)
    client = connect(args, terminal)
    printer = ReturnPrinter(args, client.settings.opts, terminal)
    failed = False
    try:
        value = (client.wheel if args.wheel else client.runner)(args.function, *positional, **keywords)
    except CallFailed as error:
        if error.value is None or isinstance(error.value, str):
            raise
        value, failed = error.value, True
    except KeyboardInterrupt:
        terminal.note("\nThe call goes on in the master. `tmaster jobs --all` will list it.")
        raise
    failed = failed or (isinstance(value, dict) and bool(value.get("retcode")))
    _print(value, printer, failed=failed)
    return exits.FAILED if failed else exits.OK


def _print(value: Any, printer: ReturnPrinter, *, failed: bool) -> None:
    """A runner may wrap its result with the name of an outputter. JSON and YAML keep that, as in `salt-run`."""
    hint = None
    if not printer.is_data and isinstance(value, dict) and {"outputter", "data"} <= value.keys():
        hint, value = value["outputter"], value["data"]
    if (printer.out or hint) == "highstate" and isinstance(value, dict):
        for name, states in value.items():
            if name != "retcode":
                printer.print(name, states, hint, failed=failed)
    else:
        printer.print_data(value, failed=failed)
