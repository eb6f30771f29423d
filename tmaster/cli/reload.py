"""`tmaster reload`"""

import argparse

from tmaster.client import CallFailed, MasterDown
from tmaster.errors import ConfigError

from . import exits
from .output.printer import print_value
from .session import add_common_flags, connect
from .terminal import Terminal, clean

_MOVED = "If `interface` or `ret_port` has changed, that needs a restart. SIGHUP applies the rest."


def configure(parser: argparse.ArgumentParser) -> None:
    add_common_flags(parser)


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    try:
        outcome = connect(args, terminal).runner("master.reload")
    except CallFailed as error:
        _, is_refusal, problems = str(error).partition(": ConfigError: ")
        if not is_refusal:
            raise
        return _refused(terminal, problems)
    except ConfigError as error:  # The command reads the same files, to find the master.
        return _refused(terminal, str(error))
    except MasterDown as error:
        raise MasterDown(f"{error}\n{_MOVED}") from None
    if args.out:
        print_value(terminal, outcome, args.out)
        return exits.OK
    for field, label, color in (("applied", "Applied", "green"), ("needs_restart", "Needs a restart", "yellow")):
        if outcome[field]:
            terminal.print(f"{terminal.paint(label, color)}: {', '.join(map(clean, outcome[field]))}")
    if not outcome["applied"] and not outcome["needs_restart"]:
        terminal.print("No option has changed.")
    return exits.OK


def _refused(terminal: Terminal, problems: str) -> int:
    terminal.error(f"the master keeps its old configuration:\n{problems}")
    return exits.BAD_CONFIG
