"""`tmaster check`"""

import argparse

from .session import add_config_flag
from .terminal import Terminal


def configure(parser: argparse.ArgumentParser) -> None:
    add_config_flag(parser)


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    from tmaster.cli.checks import run as check

    return check(args.config, terminal.out)
