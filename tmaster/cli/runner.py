"""`tmaster runner`"""

import argparse

from tmaster.client import CallFailed
from tmaster.sansio.arguments import parse_arguments
from tmaster.sansio.verdict import retcode_of

from . import exits
from .output.printer import ReturnPrinter
from .parser import UsageError
from .runs import follow, print_jid
from .session import ALL_FORMATS, add_common_flags, connect
from .signals import interruptible
from .terminal import Terminal, clean


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [FLAGS] FUNCTION [ARG ...] [KEY=VALUE ...]"
    parser.add_argument("function", metavar="FUNCTION", help="such as manage.status or fileserver.update")
    parser.add_argument("words", metavar="ARG", nargs="*", help="read as YAML")
    parser.add_argument("--wheel", action="store_true", help="call a wheel function instead")
    parser.add_argument("--async", dest="async_", action="store_true", help="print the job's id, and do not wait")
    add_common_flags(parser, ALL_FORMATS)


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    positional, keywords = parse_arguments(args.words)
    if args.wheel and args.async_:
        raise UsageError("--async is for runners")
    client = connect(args, terminal)
    if args.async_:
        print_jid(terminal, client.start_runner(args.function, *positional, **keywords), args.out)
        return exits.OK
    printer = ReturnPrinter(args, client.settings.opts, terminal)
    success, jid = True, ""
    try:
        with interruptible(at_once=True):
            if args.wheel:
                value = client.wheel(args.function, *positional, **keywords)
            else:
                jid, value = client.begin_runner(args.function, *positional, **keywords)
    except CallFailed as error:
        if error.value is None or isinstance(error.value, str):
            raise
        value, success = error.value, False
    except KeyboardInterrupt:
        terminal.note("\nThe call goes on in the master. `tmaster jobs --all` will list it.")
        raise
    if jid:
        terminal.note(f"Orchestration {clean(jid)}")
        follow(client, jid, terminal)
        view = client.plan(jid)
        value, success = view["result"], view["status"] == "succeeded"
    fun = f"{'wheel' if args.wheel else 'runner'}.{args.function}"
    failed = bool(retcode_of({"fun": fun, "return": value, "success": success}))
    printer.print_call(value, failed=failed)
    return exits.FAILED if failed else exits.OK
