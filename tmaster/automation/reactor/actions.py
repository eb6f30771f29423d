"""From what a reactor file renders to, to the calls that it asks for and their order.

A reactor file has the form of a state file. Salt has collected three ways to give an action's arguments:

    args: [{name: value}]          keywords; for `caller` also a plain list of positional arguments
    arg: [...], kwarg: {...}       as a client would send them
    name: value                    for `runner` and `wheel`: each loose field is a keyword

No text is read as `name=value` here. A minion does that for the `arg` of a `local` action.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from tmaster.errors import TmasterError
from tmaster.sansio.arguments import listed
from tmaster.sansio.salt_yaml import YamlError, load_yaml

# Fields of the state language. A runner gets one only if it takes it.
STATE_FIELDS = ("name", "key", "state", "__id__", "__sls__")
_REQUISITES = re.compile(r"(require|watch|onchanges|onfail)(_any|_all)?")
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
    fields: dict[str, Any]  # Of a `local` action: the target and what goes with it.
    is_loose: bool  # Whether its keywords were loose fields.
    name: str
    order: Any
    requisites: list[Any]

    @property
    def rank(self) -> tuple[int, float, str]:
        """Salt goes by `order`, and then by the alphabet rather than by the file."""
        if self.order in ("first", "last"):
            place = (0, 0.0) if self.order == "first" else (3, 0.0)
        elif isinstance(self.order, int | float):
            place = (0 if self.order >= 0 else 3, self.order)
        else:
            return (1, 0.0, f"{self.kind}{self.name}{self.fun}")
        return (*place, f"{self.kind}{self.id}{self.fun}")

    def follows(self, other: "Action") -> bool:
        return other is not self and any(_names(requisite, other) for requisite in self.requisites)


def in_order(actions: list[Action]) -> list[Action]:
    """By rank, but each after its requisites, as in 3008. They only order. A circle goes by rank, as before 3008."""
    waiting, ordered = sorted(actions, key=lambda action: action.rank), []
    while any(action.requisites for action in waiting):
        free = (place for place, action in enumerate(waiting) if not any(map(action.follows, waiting)))
        ordered.append(waiting.pop(next(free, 0)))
    return ordered + waiting


def _names(requisite: Any, action: Action) -> bool:
    kind, pattern = next(iter(requisite.items())) if requisite and isinstance(requisite, Mapping) else ("id", requisite)
    if kind == "sls":
        return fnmatchcase(action.file, str(pattern))
    is_kind = kind == "id" or _KINDS.get(str(kind).partition(".")[0]) == action.kind
    return is_kind and any(fnmatchcase(name, str(pattern)) for name in (action.id, action.name))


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
    names = listed(fields.pop("names", None))
    entries = [next(iter(name.items())) if name and isinstance(name, Mapping) else (name, []) for name in names]
    return [{**fields, "name": name, **_keywords(more, "names")} for name, more in entries] or [fields]


def _action(file: str, id: str, kind: str, fun: str, fields: dict[str, Any]) -> Action:
    order, name = _order(fields.pop("order", None)), str(fields.get("name", id))
    requisites = [each for key in list(fields) if _REQUISITES.fullmatch(str(key)) for each in listed(fields.pop(key))]
    is_loose = kind in ("runner", "wheel") and "args" not in fields and not {"arg", "kwarg"} <= fields.keys()
    args, kwargs = listed(fields.pop("arg", None)), fields.pop("kwarg", None)
    if "args" in fields:
        given = fields.pop("args")
        positional = kind == "caller" and isinstance(given, list) and not _is_map_list(given)
        args, kwargs = (given, {}) if positional else ([], _keywords(given, "args"))
    elif is_loose:
        implied = {} if args or kwargs is not None else {"name": id, "__id__": id, "__sls__": file}
        kwargs = implied | _keywords(fields, "a reaction") | _keywords(kwargs, "kwarg")
    return Action(file, id, kind, fun, args, _keywords(kwargs, "kwarg"), fields, is_loose, name, order, requisites)


def _order(value: Any) -> Any:
    return int(value) if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,18}", value) else value


def _is_map_list(value: list[Any]) -> bool:
    return all(isinstance(item, Mapping) and len(item) == 1 for item in value)


def _keywords(value: Any, where: str) -> dict[str, Any]:
    if isinstance(value, str):
        try:
            value = load_yaml(value)
        except YamlError as error:
            raise BadReaction(f"{where} is text, and not YAML: {error}") from None
    if isinstance(value, list) and all(isinstance(item, Mapping) for item in value):
        value = {key: entry for item in value for key, entry in item.items()}
    if not isinstance(value or {}, Mapping) or not all(isinstance(key, str) for key in value or {}):
        raise BadReaction(f"{where} must hold `name: value` pairs")
    return dict(value or {})
