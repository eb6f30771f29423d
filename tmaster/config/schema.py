"""How an option is declared: once, with its default, its parser and its line in the manual.

A section is a frozen dataclass whose fields are made by `option`. A parser takes the value as YAML gave it and
returns the typed value, or raises BadValue.
"""

import dataclasses
import functools
import ipaddress
import math
import os
import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

T = TypeVar("T")
Parser = Callable[[Any], T]
Network = ipaddress.IPv4Network | ipaddress.IPv6Network

MIB = 1024 * 1024


class BadValue(Exception):
    """`where` leads from the option down to the mistake. From a section's `__post_init__` it starts at the top."""

    def __init__(self, message: str, *where: str | int) -> None:
        super().__init__(message)
        self.message = message
        self.where = where


class Option(NamedTuple):
    path: tuple[str, ...]  # Empty for the field's own name.
    default: Any  # As it would be written in YAML.
    parse: Parser[Any]
    doc: str
    live: bool  # A reload applies it.
    secret: bool


def option(default: Any, parse: Parser[T], doc: str, *, name: str = "", live: bool = False, secret: bool = False) -> T:
    """`name` is needed where it differs from the field's. Ours are nested: `tmaster.limits.request_bytes`."""
    path = tuple(name.split(".")) if name.startswith("tmaster.") else (name,) if name else ()
    declared: T = dataclasses.field(
        metadata={"option": Option(path, default, parse, doc, live, secret)}, repr=not secret
    )
    return declared


def options_of(section: type[Any]) -> tuple[tuple[str, Option], ...]:
    return _options_of(cast(Hashable, section))


@functools.cache
def _options_of(section: Any) -> tuple[tuple[str, Option], ...]:
    declared = ((field.name, field.metadata["option"]) for field in dataclasses.fields(section))
    return tuple((name, own if own.path else own._replace(path=(name,))) for name, own in declared)


def describe(value: object) -> str:
    """The kind of a value, never the value: it may be a secret."""
    kinds = {bool: "a boolean", int: "a number", float: "a number", str: "text", list: "a list", dict: "a map"}
    return "nothing" if value is None else kinds.get(type(value), type(value).__name__)


def suggestion(name: object, known: Iterable[str], likeness: float = 0.7) -> str:
    """The end of a message that names the nearest known name, if any is near."""
    import difflib

    spelt = {each.lower(): each for each in known}
    nearest = difflib.get_close_matches(str(name)[:100].lower(), sorted(spelt), 1, likeness)
    return f"; did you mean {spelt[nearest[0]]}?" if nearest else ""


def takes_null(parse: Parser[Any]) -> bool:
    try:
        return parse(None) is None
    except BadValue:
        return False


def is_unset(parse: Parser[Any], value: Any) -> bool:
    """A setting that was left empty, where that means nothing to its parser. It then takes its default."""
    if value is None:
        try:
            parse(None)
        except BadValue:
            return True
    return False


def anything(value: Any) -> Any:
    return value


def text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise BadValue(f"expected text, found {describe(value)}")
    return str(value)


def path(value: Any) -> Path:
    if not text(value) or "\0" in str(value):
        raise BadValue("expected a path")
    try:
        os.fsencode(str(value))
    except UnicodeError:
        raise BadValue("this path cannot be written in the locale's encoding; set PYTHONUTF8=1") from None
    return Path(str(value))


def ip_network(value: Any) -> Network:
    try:
        return ipaddress.ip_network(text(value), strict=False)
    except ValueError:
        raise BadValue(f"expected an address or a network such as 10.0.0.0/8, found {value!r}") from None


def regex(value: Any) -> re.Pattern[str]:
    try:
        return re.compile(text(value))
    except re.error as error:
        raise BadValue(f"{value!r} is not a regular expression: {error}") from None


def flag(value: Any) -> bool:
    words = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
    if isinstance(value, str | int) and (word := str(value).strip().lower()) in words:
        return words[word]
    raise BadValue(f"expected true or false, found {describe(value)}")


def number(lowest: float = 0, highest: float = math.inf) -> Parser[float]:
    def parse(value: Any) -> float:
        try:
            parsed = float(text(value))
        except (BadValue, ValueError):
            raise BadValue(f"expected a number, found {describe(value)}") from None
        if not (lowest <= parsed <= highest and math.isfinite(parsed)):
            bounds = f"at least {lowest}" if highest == math.inf else f"from {lowest} to {highest}"
            raise BadValue(f"expected a number {bounds}, found {value}")
        return parsed

    return parse


def integer(lowest: int = 0, highest: float = math.inf) -> Parser[int]:
    def parse(value: Any) -> int:
        parsed = number(lowest, highest)(value)
        if not parsed.is_integer():
            raise BadValue(f"expected a whole number, found {value}")
        return int(parsed)

    return parse


def one_of(*choices: str) -> Parser[str]:
    def parse(value: Any) -> str:
        if (chosen := text(value)) not in choices:
            raise BadValue(f"expected one of {', '.join(choices)}; found {chosen!r}{suggestion(chosen, choices)}")
        return chosen

    return parse


def maybe(parse: Parser[T]) -> Parser[T | None]:
    """Salt's configs switch a thing off with null, empty text or false."""
    off = ("",) if parse is text else ("", "false", "False")  # Free text may be that very word.
    return lambda value: None if value is None or value is False or value in off else parse(value)


def within(parse: Parser[T], value: Any, *where: str | int) -> T:
    """Parses a part of a larger value, so that a mistake is reported at that part's line."""
    try:
        return parse(value)
    except BadValue as error:
        raise BadValue(error.message, *where, *error.where) from None


def list_of(parse: Parser[T]) -> Parser[tuple[T, ...]]:
    """A lone item stands for a list of one."""

    def parse_list(value: Any) -> tuple[T, ...]:
        if value is None or value == "":
            return ()
        if not isinstance(value, list | tuple):
            return (parse(value),)
        return tuple(within(parse, item, index) for index, item in enumerate(value))

    return parse_list


def map_of(parse: Parser[T]) -> Parser[Mapping[str, T]]:
    def parse_map(value: Any) -> Mapping[str, T]:
        if value is None:
            return {}
        if not isinstance(value, Mapping):
            raise BadValue(f"expected a map, found {describe(value)}")
        return {within(text, key, key): within(parse, item, key) for key, item in value.items()}

    return parse_map


def settings_of(parsers: Mapping[str, Parser[Any]]) -> Parser[dict[str, Any]]:
    """A map with known names, each with a parser of its own."""
    return lambda value: {
        name: within(parsers[name], item, name)
        for name, item in map_of(anything)(value).items()
        if not is_unset(parsers[within(one_of(*parsers), name, name)], item)
    }


port = integer(0, 65535)
