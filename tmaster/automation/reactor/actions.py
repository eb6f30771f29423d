"""From what a reaction file renders to, to the calls that it asks for."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tmaster.errors import TmasterError

_KINDS = {"local": "local", "cmd": "local", "runner": "runner", "wheel": "wheel", "caller": "caller"}


class BadReaction(TmasterError):
    """A reaction file does not have the form that Salt describes."""


@dataclass(frozen=True)
class Action:
    file: str
    id: str
    kind: str
    fun: str
    args: list[Any]
    kwargs: dict[str, Any]
    options: dict[str, Any]  # Of a `local` action: the target and what goes with it.
    name: Any  # What Salt would give a parameter called `name`, or None.
    order: Any

    @property
    def rank(self) -> tuple[int, float, str]:
        """Salt goes by `order`, and then by the alphabet rather than by the file."""
        if self.order in ("first", "last"):
            place = (0, 0.0) if self.order == "first" else (3, 0.0)
        elif isinstance(self.order, int | float):
            place = (0 if self.order >= 0 else 3, self.order)
        else:
            place = (1, 0.0)
        return (*place, f"{self.kind}{self.id}{self.fun}")


def actions_of(file: str, id: str, body: Any) -> list[Action]:
    if id.startswith("__"):
        return []
    if isinstance(body, str):
        body = {body: []}
    if not isinstance(body, Mapping):
        raise BadReaction("expected a map such as `local.test.ping: [...]`")
    return [
        _action(file, id, kind, fun, fields)
        for key, items in body.items()
        if not str(key).startswith("__")
        for kind, fun, shared in [_declaration(str(key), items)]
        for fields in _for_each_name(shared)
    ]


def _declaration(key: str, items: Any) -> tuple[str, str, dict[str, Any]]:
    kind, _, fun = key.partition(".")
    if kind not in _KINDS:
        raise BadReaction(f"{key[:100]!r} does not start with local, runner, wheel or caller")
    if not isinstance(items or [], list):
        raise BadReaction(f"what follows {key[:100]!r} must be a list")
    fields: dict[str, Any] = {}
    for item in items or []:
        if isinstance(item, Mapping):
            fields.update(item)
        elif isinstance(item, str) and not fun:
            fun = item
        else:
            raise BadReaction(f"each item under {key[:100]!r} must be `name: value`")
    if not fun:
        raise BadReaction(f"{kind!r} names no function")
    return _KINDS[kind], fun, fields


def _for_each_name(fields: dict[str, Any]) -> list[dict[str, Any]]:
    names = _list(fields.pop("names", None))
    entries = [next(iter(name.items())) if name and isinstance(name, Mapping) else (name, []) for name in names]
    return [{**fields, "name": name, **_keywords(more, "names")} for name, more in entries] or [fields]


def _action(file: str, id: str, kind: str, fun: str, fields: dict[str, Any]) -> Action:
    order, name = _order(fields.pop("order", None)), None
    if "args" in fields:
        given = fields.pop("args")
        positional = kind == "caller" and isinstance(given, list) and not _is_map_list(given)
        args, kwargs = (given, {}) if positional else ([], _keywords(given, "args"))
    elif kind in ("runner", "wheel") and "kwarg" not in fields:
        # The oldest style: each field is a keyword argument.
        args, kwargs, name = _list(fields.pop("arg", None)), _keywords(fields, "a reaction"), id
    else:
        args, kwargs = _list(fields.get("arg")), _keywords(fields.pop("kwarg", None), "kwarg")
        if kind in ("runner", "wheel") and "arg" not in fields:
            kwargs = {**_keywords(fields, "a reaction"), **kwargs}
    return Action(file, id, kind, fun, args, kwargs, fields, name, order)


def _order(value: Any) -> Any:
    return int(value) if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,18}", value) else value


def _list(value: Any) -> list[Any]:
    return [] if value is None else value if isinstance(value, list) else [value]


def _is_map_list(value: list[Any]) -> bool:
    return all(isinstance(item, Mapping) and len(item) == 1 for item in value)


def _keywords(value: Any, where: str) -> dict[str, Any]:
    if isinstance(value, list) and all(isinstance(item, Mapping) for item in value):
        value = {key: entry for item in value for key, entry in item.items()}
    if not isinstance(value or {}, Mapping) or not all(isinstance(key, str) for key in value or {}):
        raise BadReaction(f"{where} must hold `name: value` pairs")
    return dict(value or {})
