"""`config.get`, and the options as an operator may see them."""

import dataclasses
from collections.abc import Callable, Mapping, Set
from typing import Any

from tmaster.access.functions import FunctionCall, Functions
from tmaster.access.masking import masked
from tmaster.config.model import Config
from tmaster.config.schema import options_of
from tmaster.sansio.secrecy import HIDDEN, is_secret_name
from tmaster.sansio.targeting.nested import ABSENT, descend

from . import arguments


class ConfigRunners:
    def __init__(self, current: Callable[[], Config]) -> None:
        self._current = current

    def register(self, functions: Functions) -> None:
        functions.add_runner("config.get", self.get)
        functions.add_runner("test.get_opts", lambda: visible_options(self._current()))

    def get(self, call: FunctionCall, key: Any, default: Any = "", delimiter: Any = ":") -> Any:
        """A template's call has no job, so nothing of it is recorded, and the template has `opts` anyway."""
        found: Any = visible_options(self._current()) if call.jid else self._current().opts
        for part in arguments.text("key", key).split(arguments.text("delimiter", delimiter) or ":"):
            if found == HIDDEN:
                break
            found = descend(found, part)
        return default if found is ABSENT else found


def visible_options(config: Config) -> dict[str, Any]:
    """Without what is declared secret, what has a secret's name, and the credentials in addresses."""
    sections = (type(section) for section in vars(config).values() if dataclasses.is_dataclass(section))
    declared = {option.path for section in sections for _, option in options_of(section) if option.secret}
    visible: dict[str, Any] = _hide(config.opts, (), declared)
    return visible


def _hide(value: Any, path: tuple[object, ...], declared: Set[tuple[object, ...]]) -> Any:
    if isinstance(value, bool) or value in (None, "", [], {}):
        return value
    if path in declared or (path and is_secret_name(path[-1])):
        return HIDDEN
    if isinstance(value, Mapping):
        return {key: _hide(item, (*path, key), declared) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_hide(item, path, declared) for item in value]
    return masked(value)
