"""Salt's ways of merging two maps."""

import copy
import marshal
from collections.abc import Mapping
from typing import Any, TypeVar

T = TypeVar("T")
Data = dict[Any, Any]


class _Aggregated(Data):
    """The result of an `aggregate` merge. Two of them merge again where they meet; plain maps replace each other."""


def clone(value: T) -> T:
    """A deep copy in which YAML's aliases stay shared. marshal makes one thirty times faster, for plain types."""
    try:
        copied: T = marshal.loads(marshal.dumps(value))  # type: ignore[arg-type]
    except ValueError:
        return copy.deepcopy(value)
    return copied


def update(dest: Any, upd: Any, recursive_update: bool = True, merge_lists: bool = False) -> Any:
    """Changes `dest`: maps merge, and anything else replaces. Templates call this by Salt's argument names."""
    if not isinstance(dest, dict) or not isinstance(upd, dict | Mapping):
        raise TypeError("only maps can be merged")
    if not recursive_update or dest.keys().isdisjoint(upd):
        dest.update(upd)
        return dest
    for key, new in list(upd.items()):
        old = dest.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            update(old, new, True, merge_lists)
        elif merge_lists and isinstance(old, list) and isinstance(new, list):
            dest[key] = clone(old) + [item for item in new if item not in old]
        else:
            dest[key] = new
    return dest


def merge(obj_a: Any, obj_b: Any, strategy: str = "smart", renderer: str = "yaml", merge_lists: bool = False) -> Any:
    """A new map, which shares values with `obj_b`. As in Salt, `overwrite` also replaces the keys of `obj_a` itself."""
    strategy = _resolved(strategy, renderer)
    if strategy == "list":
        return {key: [value, obj_b[key]] if key in obj_b else value for key, value in obj_a.items()}
    if strategy == "aggregate":
        return _aggregate(_Aggregated(obj_a), _Aggregated(obj_b))
    if strategy == "overwrite":
        obj_a.update({key: value for key, value in obj_b.items() if key in obj_a})
    return update(clone(obj_a), obj_b, True, merge_lists and strategy in ("recurse", "overwrite"))


def _resolved(strategy: str, renderer: str) -> str:
    if strategy != "smart":
        return strategy
    return "aggregate" if renderer.endswith("yamlex") or renderer.startswith("yamlex_") else "recurse"


def _aggregate(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    merged = copy.copy(old if isinstance(old, _Aggregated) and isinstance(new, _Aggregated) else new)
    merged.update({key: _aggregate(old.get(key), value) for key, value in new.items()})
    return merged


class Merger:
    """The configured way."""

    def __init__(self, strategy: str, renderer: str, merge_lists: bool) -> None:
        self._strategy = _resolved(strategy, renderer)
        self._merge_lists = merge_lists and strategy != "none"
        self._is_deep = self._strategy in ("recurse", "none")
        self.merged_types: tuple[type, ...] = ((dict, list) if self._merge_lists else (dict,)) if self._is_deep else ()

    def merge(self, first: Data, second: Data) -> Data:
        merged: Data = merge(first, second, self._strategy, merge_lists=self._merge_lists)
        return merged

    def absorb(self, owned: Data, addition: Data) -> Data:
        """The same result, if nothing else refers to any part of `owned`. It copies the addition, not all so far."""
        if self._is_deep:
            update(owned, clone(addition), True, self._merge_lists)
            return owned
        return self.merge(owned, clone(addition))
