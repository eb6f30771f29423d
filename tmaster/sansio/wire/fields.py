"""Typed reads from a peer's map. An absent or nil field takes the default; a wrong type is a BadMessage."""

from collections.abc import Mapping
from typing import Any, TypeVar

from tmaster.errors import BadMessage

T = TypeVar("T")
D = TypeVar("D")

Load = dict[str, Any]


def required(load: Mapping[str, Any], name: str, kind: type[T]) -> T:
    value = load.get(name)
    if not isinstance(value, kind) or (kind is int and isinstance(value, bool)):
        raise BadMessage(f"field {name!r} must be {kind.__name__}, not {type(value).__name__}")
    return value


def unambiguous(load: Load) -> Load:
    """For a map that is passed on. Salt reads a key in bytes as text, which would replace a field that was checked."""
    if bytes in map(type, load) and any(isinstance(key, bytes) and key.isascii() for key in list[object](load)):
        raise BadMessage("the name of a field must be text")
    return load


def optional(load: Mapping[str, Any], name: str, kind: type[T], default: D) -> T | D:
    value = load.get(name)
    if type(value) is kind:
        return value
    return default if value is None else required(load, name, kind)
