"""`key:key:pattern` against grains or pillar, with the results of Salt's matcher.

Any delimiter may be the one that ends the keys and begins the pattern. Keys are compared exactly, values as lower-case
text. A list matches if an item does, and a map if one of its keys does. A first key of `*` stands for any key.
"""

import enum
import re
from collections.abc import Mapping
from functools import cached_property
from itertools import repeat
from typing import Any, Final

from .limits import MAX_KEY_PARTS, CpuBudget, limit
from .patterns import Glob, Literal, Pattern, Regex, has_wildcard

ABSENT: Final = object()

_WORDS: dict[str, bool | None] = {
    **dict.fromkeys(("true", "True", "TRUE", "yes", "Yes", "YES", "on", "On", "ON"), True),
    **dict.fromkeys(("false", "False", "FALSE", "no", "No", "NO", "off", "Off", "OFF"), False),
    **dict.fromkeys(("null", "Null", "NULL", "None", "~"), None),
}


class Style(enum.Enum):
    GLOB = "glob"
    REGEX = "regex"
    EXACT = "exact"


def spellings(key: str) -> tuple[object, ...]:
    """The key, and then what YAML would have made of it: `ports:80` also finds the number 80."""
    if key in _WORDS:
        return key, _WORDS[key]
    if re.fullmatch(r"[-+]?[0-9]{1,30}", key):
        return key, int(key)
    if re.fullmatch(r"[-+]?[0-9]+\.[0-9]*|\.[0-9]+", key):
        return key, float(key)
    return (key,)


def entry(data: Mapping[Any, Any], key: str) -> Any:
    if key in data:
        return data[key]
    return next((data[other] for other in spellings(key) if other in data), ABSENT)


class NestedMatch:
    """`field` is the one top-level key that decides the result, or None if any may."""

    def __init__(self, expression: str, delimiter: str, style: Style) -> None:
        limit("delimiters in a key", expression.count(delimiter), MAX_KEY_PARTS)
        self._expression = expression
        self._delimiter = delimiter
        self._style = style
        self._patterns: dict[str, Pattern] = {}
        first, found, self._rest = expression.partition(delimiter)
        self._complete = bool(found)
        self._one_key = self._complete and delimiter not in self._rest
        self.field = None if first == "*" else first

    @cached_property
    def _rest_pattern(self) -> Pattern:
        return self._pattern(self._rest)

    def test(self, value: Any, budget: CpuBudget) -> object:
        """`value` is what stands under `field`, or all of the data if that is None."""
        if type(value) is str:
            return self._complete and self._rest_pattern(value.lower(), budget)
        if type(value) is tuple:
            if self._one_key:
                return any(map(self._rest_pattern, map(str.lower, map(str, value)), repeat(budget)))
            value = list(value)
        data = value if self.field is None else {self.field: value}
        return self._complete and self._search(data, self._expression, self._delimiter, budget)

    def _search(self, data: Mapping[Any, Any], expression: str, delimiter: str, budget: CpuBudget) -> bool:
        parts = expression.split(delimiter)
        if len(parts) > 1 and parts[0] == "*" and data and self._in_map(data, expression, budget):
            return True
        found: Any = data
        for depth, key in enumerate(parts[:-1], 1):
            if (found := descend(found, key)) is ABSENT:
                return False
            if (depth > 1 or key != "*") and self._in_value(found, delimiter.join(parts[depth:]), budget):
                return True
        return False

    def _in_value(self, value: Any, pattern: str, budget: CpuBudget) -> bool:
        if isinstance(value, dict):
            return bool(value) and self._in_map(value, pattern, budget)
        if isinstance(value, list | tuple):
            return any(
                (isinstance(item, dict) and self._in_map(item, pattern, budget)) or self._is(item, pattern, budget)
                for item in value
            )
        return self._is(value, pattern, budget)

    def _in_map(self, data: Mapping[Any, Any], pattern: str, budget: CpuBudget) -> bool:
        # From here down Salt knows only the colon, whatever delimiter the target chose.
        budget.check()
        any_key = pattern.startswith("*:")
        pattern = pattern.removeprefix("*:")
        return (
            pattern == "*"
            or pattern in data
            or any(self._is(key, pattern, budget) for key in data)
            or self._search(data, pattern, ":", budget)
            or (any_key and any(self._under_any_key(value, pattern, budget) for value in data.values()))
        )

    def _under_any_key(self, value: Any, pattern: str, budget: CpuBudget) -> bool:
        if isinstance(value, dict):
            return self._in_map(value, pattern, budget)
        return any(self._is(item, pattern, budget) for item in (value if isinstance(value, list) else (value,)))

    def _is(self, value: Any, pattern: str, budget: CpuBudget) -> bool:
        budget.check()
        return bool(self._pattern(pattern)(str(value).lower(), budget))

    def _pattern(self, text: str) -> Pattern:
        pattern = self._patterns.get(text)
        if pattern is None:
            pattern = self._patterns[text] = _compile(text.lower(), self._style)
        return pattern


def _compile(text: str, style: Style) -> Pattern:
    if style is Style.REGEX:
        # No error for an invalid one: a valid expression that holds the delimiter is also tried in pieces.
        regex = Regex(text)
        return (lambda text, budget: False) if regex.mistake else regex
    return Glob(text) if style is Style.GLOB and has_wildcard(text) else Literal(text)


def descend(value: Any, key: str) -> Any:
    if isinstance(value, dict):
        return entry(value, key)
    if not isinstance(value, list):
        return ABSENT
    try:
        wanted: str | int = int(key)
    except ValueError:
        wanted = key
    for item in value:
        if isinstance(item, dict) and wanted in item:
            return item[wanted]
    return value[wanted] if isinstance(wanted, int) and -len(value) <= wanted < len(value) else ABSENT
