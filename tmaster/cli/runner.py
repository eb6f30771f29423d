"""`tmaster runner`"""

import argparse
from typing import Any

from tmaster.arguments import parse_arguments
from tmaster.client import CallFailed

from . import exits
from .output.printer import ReturnPrinter, print_value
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
    if not printer.is_data and (states := _orchestration(value)):
        for name, result in states.items():
            printer.print(name, result, "highstate", failed=failed)
    else:
        print_value(terminal, value, args.out, failed=failed)
    return exits.FAILED if failed else exits.OK


def _orchestration(value: Any) -> dict[str, Any] | None:
    data = value.get("data") if isinstance(value, dict) and value.get("outputter") == "highstate" else None
    return {name: result for name, result in data.items() if name != "retcode"} if isinstance(data, dict) else None
