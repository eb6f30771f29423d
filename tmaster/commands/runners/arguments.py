"""Arguments as operators give them: from a shell, where YAML makes a jid a number, or from a web form, as text."""

from typing import Any, TypeVar

from tmaster.access import low
from tmaster.access.functions import BadArguments
from tmaster.config import schema

T = TypeVar("T")


def parsed(name: str, parse: schema.Parser[T], value: Any) -> T:
    try:
        return parse(value)
    except schema.BadValue as error:
        raise BadArguments(f"Argument {name!r}: {error.message}.") from None


def text(name: str, value: Any) -> str:
    return parsed(name, schema.text, value)


def maybe_text(name: str, value: Any) -> str | None:
    return parsed(name, schema.maybe(schema.text), value)


def flag(name: str, value: Any) -> bool:
    return value not in (None, "") and parsed(name, schema.flag, value)


def seconds(name: str, value: Any) -> float | None:
    """None stands for the configured default, and so does 0."""
    return parsed(name, schema.maybe(low.seconds), value or None) or None


def mapping(name: str, value: Any) -> dict[Any, Any]:
    if value and not isinstance(value, dict):
        raise BadArguments(f"Argument {name!r}: expected a map, found {schema.describe(value)}.")
    return value or {}


def names(name: str, value: Any) -> list[str]:
    """A list, or text with commas."""
    if isinstance(value, str):
        return [part for part in map(str.strip, value.split(",")) if part]
    return list(parsed(name, schema.list_of(schema.text), value))
