"""Stand-ins for functions that run in the Salt helper.

In salt-master such a function shares memory with its caller: an external pillar removes a key from the pillar that it
is given, and a module fills a template's map. The helper works on copies. So it sends back each of the arguments,
`__grains__`, `__pillar__` and `__context__` that the call changed, even if the call then failed, and the same changes
are made here in place.
"""

import json
from collections.abc import Callable, Mapping
from typing import Any

from tmaster.sansio.wire.codec import pack, unpack
from tmaster.worker.context import Context, NeedsSalt, WorkerError

from .loading import Function

# Of `__opts__`, those that differ from one minion's render to the next.
_MINION_OPTS = ("id", "minion_id", "saltenv", "pillarenv", "environment", "pillar_roots")


class RaisedInSalt(WorkerError):
    """The function ran and raised. Any other error means that it may not have run, or not to its end."""


def needs_salt(kind: str, name: str, why_absent: str, cause: str = "tmaster has no such function") -> NeedsSalt:
    label = {"module": "function", "pillar": "external pillar", "top": "master top"}.get(kind, kind)
    return NeedsSalt(f"the {label} {name!r} needs Salt ({cause}), but {why_absent}")


def is_salts(function: Function) -> bool:
    """Whether it stands for one in the helper, whose parameters are not known here."""
    return function.__module__ == __name__


class HelperFunctions:
    def __init__(self, context: Context, why_absent: str, dunders: Callable[[], Mapping[str, Any]]) -> None:
        self.why_absent = why_absent  # Empty if there is a helper.
        self._context = context
        self._dunders = dunders

    def has(self, kind: str, name: str) -> bool:
        return not self.why_absent and bool(self._context.ask("salt.has", self._order(kind, name)))

    def proxy(self, kind: str, name: str, cause: str = "tmaster has no such function") -> Function:
        """Calling it raises NeedsSalt without a helper, and NoSuchFunction if Salt lacks the function."""

        def call(*args: Any, **kwargs: Any) -> Any:
            if self.why_absent:
                raise needs_salt(kind, name, self.why_absent, cause)
            context = self._dunders()["__context__"]
            order = {**self._order(kind, name), "args": list(args), "kwargs": kwargs}
            order["context"] = context if _survives_copying(context) else {}
            try:
                reply = self._context.ask("salt.call", order)
            except TypeError as error:
                raise TypeError(f"the arguments of {name} must be plain data: {error}") from None
            before = unpack(pack({part: order[part] for part in reply["changed"]}))
            for part, after in reply["changed"].items():
                repeat_changes(order[part], before[part], after)
            if "error" in reply:
                raise RaisedInSalt(reply["error"])
            return reply["value"]

        call.__name__ = name
        return call

    def _order(self, kind: str, name: str) -> dict[str, Any]:
        dunders = self._dunders()
        if "minion_id" not in dunders["__opts__"]:
            return {"kind": kind, "name": name}
        opts = {key: dunders["__opts__"][key] for key in _MINION_OPTS if key in dunders["__opts__"]}
        data = {"grains": dunders["__grains__"], "pillar": dunders["__pillar__"]}
        return {"kind": kind, "name": name, "minion_opts": opts, **data}


def _survives_copying(context: dict[str, Any]) -> bool:
    """All of it or none: a module that finds its flag there also expects its connection."""
    try:
        return bool(json.loads(json.dumps(context)) == context)
    except (TypeError, ValueError):
        return False


def repeat_changes(target: Any, before: Any, after: Any) -> Any:
    """Makes in `target` the changes that lead from `before` to `after`, and returns what now stands in its place.

    What did not change is not written. Two keys may share one map through a YAML alias, and the copy that the helper
    left alone must not put back what it removed from the other.
    """
    if pack(before) == pack(after):
        return target
    if isinstance(target, dict) and isinstance(after, dict):
        for key in before.keys() - after.keys():
            target.pop(key, None)
        for key, value in after.items():
            if key not in before:
                target[key] = value
            elif key in target:
                target[key] = repeat_changes(target[key], before[key], value)
        return target
    if isinstance(target, list) and isinstance(after, list):
        in_step = len(target) == len(before) == len(after)
        target[:] = list(map(repeat_changes, target, before, after)) if in_step else after
        return target
    return after
