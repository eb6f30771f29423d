"""`tmaster status`"""

import argparse

from . import exits
from .output.printer import print_value
from .session import add_common_flags, connect
from .terminal import Terminal


def configure(parser: argparse.ArgumentParser) -> None:
    add_common_flags(parser)


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    print_value(terminal, connect(args, terminal).runner("master.status"), args.out)
    return exits.OK
