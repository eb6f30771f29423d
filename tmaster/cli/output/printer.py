"""Prints values in the format that `--out` asks for."""

import argparse
from collections.abc import Mapping
from typing import Any

from tmaster.cli.parser import UsageError
from tmaster.cli.terminal import Terminal, clean, clean_lines
from tmaster.client.settings import read_option
from tmaster.config import schema

from .data import as_json, as_yaml
from .nested import nested


def print_value(terminal: Terminal, value: Any, out: str | None, *, failed: bool = False) -> None:
    if out == "json":
        terminal.print(as_json(value))
    elif out == "yaml":
        terminal.print(as_yaml(value))
    elif out == "txt":
        terminal.print("\n".join(_as_txt(value)))
    elif lines := nested(value, terminal.paint, failed=failed):
        terminal.print("\n".join(lines))


def _as_txt(value: Any) -> list[str]:
    """Each line starts with its minion, for grep."""
    if not isinstance(value, dict):
        return clean_lines(value)
    return [f"{clean(name)}: {line}" for name, item in value.items() for line in clean_lines(item)]


class ReturnPrinter:
    """For what minions return: without `--out`, a minion's hint picks the layout."""

    def __init__(self, args: argparse.Namespace, opts: Mapping[str, Any], terminal: Terminal) -> None:
        self._terminal = terminal
        self.out: str | None = args.out
        self._state_output = args.state_output or read_option(opts, "state_output", "full", schema.text)
        self._state_verbose = read_option(opts, "state_verbose", True, schema.flag)
        if args.state_verbose is not None:
            try:
                self._state_verbose = schema.flag(args.state_verbose)
            except schema.BadValue:
                raise UsageError(f"--state-verbose takes true or false, not {args.state_verbose!r}") from None

    @property
    def is_data(self) -> bool:
        return self.out in ("json", "yaml")

    def print(self, minion: str, value: Any, hint: str | None, *, failed: bool) -> None:
        from .highstate import StateStyle, highstate, is_states, print_profile

        if self.out == "profile" and is_states(value):
            print_profile(self._terminal, minion, value)
            return
        if (self.out or hint) != "highstate":
            print_value(self._terminal, {minion: value}, self.out, failed=failed)
            return
        style = StateStyle(self._state_output.lower().removesuffix("_id"), self._state_verbose)
        self._terminal.print("\n".join(highstate(minion, value, self._terminal.paint, style, failed=failed)))

    def print_call(self, value: Any, *, failed: bool) -> None:
        """A runner may wrap its result with the name of an outputter. JSON and YAML keep that, as in `salt-run`."""
        hint = None
        if not self.is_data and isinstance(value, dict) and {"outputter", "data"} <= value.keys():
            hint, value = value["outputter"], value["data"]
        if (self.out or hint) in ("highstate", "profile") and isinstance(value, dict):
            for name, states in value.items():
                if name != "retcode":
                    self.print(name, states, hint, failed=failed)
        else:
            self.print_data(value, failed=failed)

    def print_data(self, value: Any, *, failed: bool = False) -> None:
        print_value(self._terminal, value, self.out, failed=failed)
