"""`match.*`, against the minion whose pillar it is. Salt 3006 and 3007 do so too, and 3008 tests the master's id.

In all three a target on pillar data matches nothing here, even where a top file's would.
"""

from collections.abc import Callable
from typing import Any

from ..merge import clone, update
from ..scope import RenderScope


def _matches(scope: RenderScope, target: Any, kind: str, minion_id: Any) -> bool:
    return scope.matches(target, kind.rstrip("_"), minion_id=str(minion_id or ""), by_pillar=False)


def _by_id(kind: str) -> Callable[..., bool]:
    return lambda scope, tgt, minion_id=None: _matches(scope, tgt, kind, minion_id)


def _by_data(kind: str) -> Callable[..., bool]:
    return lambda scope, tgt, delimiter=":": scope.matches(tgt, kind, delimiter, by_pillar=False)


def _filter_by(
    scope: RenderScope,
    lookup: Any,
    tgt_type: str = "compound",
    minion_id: Any = None,
    merge: Any = None,
    merge_lists: bool = False,
    default: Any = "default",
) -> Any:
    for target, entry in lookup.items():
        if _matches(scope, target, tgt_type, minion_id):
            return _with_merged(entry, merge, merge_lists)
    return lookup.get(default)


def _search_by(scope: RenderScope, lookup: Any, tgt_type: str = "compound", minion_id: Any = None) -> list[Any] | None:
    found = [key for key, targets in lookup.items() for tgt in targets if _matches(scope, tgt, tgt_type, minion_id)]
    return found or None


def _ifelse(
    scope: RenderScope,
    *args: Any,
    tgt_type: str = "compound",
    minion_id: Any = None,
    merge: Any = None,
    merge_lists: bool = False,
) -> Any:
    """Pairs of a target or a boolean and a value, and then the value for no match."""
    if len(args) % 2 == 0:
        raise TypeError("ifelse takes an odd number of arguments")
    for test, value in zip(args[:-1:2], args[1::2], strict=True):
        if test is True or (test is not False and _matches(scope, test, tgt_type, minion_id)):
            return _with_merged(value, merge, merge_lists)
    return args[-1]


def _with_merged(entry: Any, merge: Any, merge_lists: bool) -> Any:
    if not merge:
        return entry
    return merge if entry is None else update(entry, clone(merge), True, merge_lists)


SCOPED: dict[str, Callable[..., Any]] = {
    **{f"match.{kind}": _by_id(kind) for kind in ("compound", "glob", "list", "pcre")},
    **{f"match.{kind}": _by_data(kind) for kind in ("grain", "grain_pcre", "pillar", "pillar_pcre")},
    # In Salt 3006 to 3008 it never matches: it calls `data.getval`, which they no longer have.
    "match.data": lambda scope, tgt: False,
    "match.filter_by": _filter_by,
    "match.ifelse": _ifelse,
    "match.ipcidr": lambda scope, tgt: scope.matches(tgt, "ipcidr"),
    "match.search_by": _search_by,
}
