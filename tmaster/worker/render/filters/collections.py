"""Filters on lists and maps."""

import itertools
import operator
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from ..lookup import traverse


def is_list(value: Any) -> bool:
    return isinstance(value, list)


def _is_iter(thing: Any, ignore: Any = (str,)) -> bool:
    return isinstance(thing, Iterable) and not isinstance(thing, ignore or ())


def _unique(values: Any) -> Any:
    """Salt gives a set for whatever can be hashed, such as a tuple or the output of `map`."""
    if isinstance(values, Hashable):
        return set(values)  # type: ignore[call-overload]
    kept: list[Any] = []
    kept.extend(value for value in values if value not in kept)
    return kept


def _set_filter(on_sets: Callable[[Any, Any], Any], keeps: Callable[[bool, bool], bool]) -> Callable[[Any, Any], Any]:
    """`keeps` is told whether an item is in the first list, and whether in the second."""

    def combine(lst1: Any, lst2: Any) -> Any:
        if all(isinstance(each, Hashable) for each in (lst1, lst2)):
            return on_sets(set(lst1), set(lst2))
        first = list(lst1)
        return _unique([item for item in (*first, *lst2) if keeps(item in first, item in lst2)])

    return combine


def _flatten(data: Any, levels: int | None = None, preserve_nulls: bool = False) -> list[Any]:
    flat = []
    for item in data:
        if _is_iter(item) and (levels is None or levels > 0):
            flat += _flatten(item, None if levels is None else levels - 1, preserve_nulls)
        elif preserve_nulls or item not in (None, "None", "null"):
            flat.append(item)
    return flat


def _compare_dicts(old: Any, new: Any = None) -> dict[Any, Any]:
    changed = [key for key in {**old, **new} if key not in old or key not in new or old[key] != new[key]]
    return {
        key: {"old": old.get(key, ""), "new": new[key]} if key in new else {"new": "", "old": old[key]}
        for key in changed
    }


def _compare_lists(old: Any, new: Any = None) -> dict[str, Any]:
    sides = {"new": [item for item in new if item not in old], "old": [item for item in old if item not in new]}
    return {side: items for side, items in sides.items() if items}


def _exactly(iterable: Any, amount: int = 1) -> bool:
    return sum(map(bool, iterable)) == amount


def _json_query(data: Any, expr: str) -> Any:
    import jmespath

    return jmespath.search(expr, data)


def _to_entries(data: Any) -> list[dict[str, Any]]:
    return [{"key": key, "value": value} for key, value in (enumerate(data) if is_list(data) else data.items())]


def _from_entries(entries: Any) -> dict[Any, Any]:
    lowered = ({name.lower(): value for name, value in entry.items()} for entry in entries)
    return {key: entry.get("value") for entry in lowered if (key := entry.get("key") or entry.get("name"))}


def _at_key(action: str, empty: Callable[[], Any] | None) -> Callable[..., Any]:
    """Makes the maps that lead to `a:b:c`, then sets the value there or calls a method of it."""

    def change(in_dict: Any, keys: str, value: Any, delimiter: str = ":", ordered_dict: bool = False) -> Any:
        *steps, last = keys.split(delimiter)
        node = in_dict
        for step in steps:
            if not isinstance(node.get(step), dict):
                node[step] = OrderedDict() if ordered_dict else {}
            node = node[step]
        if empty is None:
            node[last] = value
        else:
            if node.get(last) is None:
                node[last] = OrderedDict() if ordered_dict and empty is dict else empty()
            getattr(node[last], action)(value)
        return in_dict

    return change


FILTERS: dict[str, Callable[..., Any]] = {
    "append_dict_key_value": _at_key("append", list),
    "avg": lambda values: sum(values) / len(values) if is_list(values) else float(values),
    "combinations": itertools.combinations,
    "combinations_with_replacement": itertools.combinations_with_replacement,
    "compare_dicts": _compare_dicts,
    "compare_lists": _compare_lists,
    "compress": itertools.compress,
    "difference": _set_filter(operator.sub, lambda first, second: first and not second),
    "exactly_n_true": _exactly,
    "exactly_one_true": lambda iterable: _exactly(iterable),
    "extend_dict_key_value": _at_key("extend", list),
    "flatten": _flatten,
    "from_entries": _from_entries,
    "intersect": _set_filter(operator.and_, operator.and_),
    "is_iter": _is_iter,
    "is_list": is_list,
    "json_query": _json_query,
    "max": lambda obj: max(obj),
    "min": lambda obj: min(obj),
    "permutations": itertools.permutations,
    "product": itertools.product,
    "sequence": lambda data: data if isinstance(data, list | tuple | set | dict) else [data],
    "set_dict_key_value": _at_key("set", None),
    "sorted_ignorecase": lambda to_sort: sorted(to_sort, key=str.lower),
    "substring_in_list": lambda wanted, list_to_search: any(wanted in text for text in list_to_search),
    "symmetric_difference": _set_filter(operator.xor, operator.xor),
    "to_entries": _to_entries,
    "traverse": traverse,
    "union": _set_filter(operator.or_, operator.or_),
    "unique": _unique,
    "update_dict_key_value": _at_key("update", dict),
    "zip": zip,
    "zip_longest": itertools.zip_longest,
}
