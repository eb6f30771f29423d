"""argparse, with flags allowed anywhere among the arguments, as `salt` allows them."""

import argparse
import os
import re
from collections.abc import Iterable
from typing import Any, NoReturn

_SHIELD = "\0"  # No argument of a process can hold it.
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


class UsageError(Exception):
    """The command line makes no sense."""


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def __init__(self, prog: str) -> None:
        # argparse would import shutil, and with it three compression libraries, to learn the width.
        width = os.get_terminal_size(1).columns if os.isatty(1) else 0
        super().__init__(prog, max_help_position=30, width=min(width or 100, 100) - 2)


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**{"formatter_class": _Formatter, "allow_abbrev": False, **options})

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message.replace(_SHIELD, '')}; see `{self.prog} --help`")

    def parse_words(self, words: list[str]) -> argparse.Namespace:
        if "--" in words:  # `parse_intermixed_args` loses sight of it.
            cut = words.index("--")
            words = words[:cut] + [_SHIELD * word.startswith("-") + word for word in words[cut + 1 :]]
        args = self.parse_intermixed_args(words)
        return argparse.Namespace(**{name: _unshield(value) for name, value in vars(args).items()})

    @property
    def actions(self) -> list[argparse.Action]:
        return self._actions


def _unshield(value: object) -> object:
    if isinstance(value, list):
        return [_unshield(item) for item in value]
    return value.removeprefix(_SHIELD) if isinstance(value, str) else value


def duration(text: str) -> float:
    if not (found := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)([smhd]?)", text)):
        raise argparse.ArgumentTypeError(f"expected seconds, or a time such as 90s, 15m, 2h or 1d; found {text!r}")
    return float(found[1]) * _UNITS[found[2]]


def count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text) or not int(text):
        raise argparse.ArgumentTypeError(f"expected a whole number above zero, found {text!r}")
    return int(text)


def refuse_flags(args: argparse.Namespace, names: Iterable[str], reason: str) -> None:
    """A flag that would have no effect is an error. `names` are attributes whose default is None or False."""
    for name in names:
        if getattr(args, name) is not None and getattr(args, name) is not False:
            raise UsageError(f"--{name.strip('_').replace('_', '-')} {reason}")
