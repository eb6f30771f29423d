"""A branch `1.10` is 1.1 to YAML, and a password `007` is 7. Salt agrees, so this only earns a warning."""

from collections.abc import Mapping
from copy import copy
from itertools import islice
from typing import Any

from tmaster.sansio.salt_yaml import Where

from .schema import BadValue, Option
from .sources import Sources, find

MAX_CHECKED = 100  # Each parses its option twice.


def check_digits(sources: Sources, declared: Mapping[Where, Option]) -> None:
    for values, where, written in islice(sources.respelt(), MAX_CHECKED):
        option = next((declared[where[:end]] for end in range(1, len(where) + 1) if where[:end] in declared), None)
        if option and (written is None or _matters(option, values, where, written)):
            message = "YAML reads a number here, and changes its digits; put it in quotes if they matter"
            sources.warn(message, option.path if option.secret else where)


def _matters(option: Option, values: Mapping[Any, Any], where: Where, written: str) -> bool:
    try:
        quoted = _replaced(values, where, written)
        return bool(option.parse(find(values, option.path)) != option.parse(find(quoted, option.path)))
    except (BadValue, LookupError, TypeError):  # Only a number will do, or the value is part of a merged map.
        return False


def _replaced(value: Any, where: Where, new: str) -> Any:
    if not where:
        return new
    changed = copy(value)
    changed[where[0]] = _replaced(value[where[0]], where[1:], new)
    return changed
