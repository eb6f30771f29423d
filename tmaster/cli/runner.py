"""`tmaster runner`"""

import argparse

from tmaster.client import CallFailed
from tmaster.sansio.arguments import parse_arguments
from tmaster.sansio.verdict import retcode_of

from . import exits
from .output.printer import ReturnPrinter
from .session import ALL_FORMATS, add_common_flags, connect
from .signals import interruptible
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
    success = True
    try:
        with interruptible(at_once=True):
            value = (client.wheel if args.wheel else client.runner)(args.function, *positional, **keywords)
    except CallFailed as error:
        if error.value is None or isinstance(error.value, str):
            raise
        value, success = error.value, False
    except KeyboardInterrupt:
        terminal.note("\nThe call goes on in the master. `tmaster jobs --all` will list it.")
        raise
    fun = f"{'wheel' if args.wheel else 'runner'}.{args.function}"
    failed = bool(retcode_of({"fun": fun, "return": value, "success": success}))
    printer.print_call(value, failed=failed)
    return exits.FAILED if failed else exits.OK
