"""Finding values in nested data by `a:b:c`."""

import fnmatch
from collections.abc import Mapping
from typing import Any

from tmaster.sansio.salt_yaml import YamlError, load_yaml

from .merge import clone, update

MISSING: Any = object()


def traverse(data: Any, key: Any, default: Any = None, delimiter: str = ":") -> Any:
    for step in key.split(delimiter) if isinstance(key, str) else [key] if isinstance(key, int) else key:
        data = _in_list(data, step) if isinstance(data, list) else _in_map(data, step)
        if data is MISSING:
            return default
    return data


def _in_list(items: list[Any], step: Any) -> Any:
    """A map in the list that has the key comes before the position."""
    try:
        key = int(step)
    except ValueError:
        key = step
    for item in items:
        if isinstance(item, dict) and key in item:
            return item[key]
    return items[key] if isinstance(key, int) and -len(items) <= key < len(items) else MISSING


def _in_map(data: Any, step: Any) -> Any:
    if not isinstance(data, dict | Mapping):
        return data[step] if isinstance(data, str | tuple) and isinstance(step, int) and step < len(data) else MISSING
    found = data.get(step, MISSING)
    if found is not MISSING or not isinstance(step, str) or all(type(key) is str for key in data):
        return found
    try:
        return data.get(load_yaml(step), MISSING)  # `ports:80` finds the number 80.
    except (YamlError, TypeError):
        return MISSING


def filter_by(table: Mapping[Any, Any], value: Any, merge: Any, default: Any, base: Any) -> Any:
    """The entry whose key, a glob, matches `value` or one of its items; laid over `base` and under `merge`."""
    chosen = _first_match(table, value if isinstance(value, list) else [value])
    if chosen is None:
        chosen = table.get(default)
    if base and base in table:
        if chosen is None:
            chosen = table[base]
        elif isinstance(table[base], Mapping):
            chosen = update(clone(table[base]), chosen)
    if not merge:
        return chosen
    if not isinstance(merge, Mapping):
        raise TypeError("filter_by can only merge a map")
    return merge if chosen is None else update(chosen, clone(merge))


def _first_match(table: Mapping[Any, Any], values: list[Any]) -> Any:
    for value in values:
        for pattern, entry in table.items():
            if fnmatch.fnmatchcase(str(value), str(pattern)):
                if entry is not None:
                    return entry
                break
    return None
