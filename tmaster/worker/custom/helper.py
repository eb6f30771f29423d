"""Functions that run in the Salt helper, as a worker sees them."""

from collections.abc import Callable, Mapping
from typing import Any

from tmaster.worker.context import Context, NeedsSalt

from .loading import Function

# Of `__opts__`, those that differ from one minion's render to the next.
_MINION_OPTS = ("id", "minion_id", "saltenv", "pillarenv", "environment")


def needs_salt(kind: str, name: str, why_absent: str, cause: str = "tmaster has no such function") -> NeedsSalt:
    label = {"module": "function", "pillar": "external pillar", "top": "master top"}.get(kind, kind)
    return NeedsSalt(f"the {label} {name!r} needs Salt ({cause}), but {why_absent}")


def is_salts(function: Function) -> bool:
    """Whether it stands for one in the helper, whose parameters are not known here."""
    return function.__module__ == __name__


class HelperFunctions:
    """Each method gives a callable, which raises NeedsSalt without a helper and NoSuchFunction if Salt lacks it."""

    def __init__(self, context: Context, why_absent: str, dunders: Callable[[], Mapping[str, Any]]) -> None:
        self.why_absent = why_absent  # Empty if there is a helper.
        self._context = context
        self._dunders = dunders

    def function(self, name: str) -> Function:
        return self.proxy("module", name)

    def ext_pillar(self, name: str) -> Function:
        return self.proxy("pillar", f"{name}.ext_pillar")

    def top(self, name: str) -> Function:
        return self.proxy("top", f"{name}.top")

    def renderer(self, name: str) -> Function:
        return self.proxy("renderer", f"{name}.render")

    def filter(self, name: str) -> Function:
        return self.proxy("filter", name, "tmaster has no such filter")

    def has(self, kind: str, name: str) -> bool:
        entry = {"pillar": ".ext_pillar", "top": ".top", "renderer": ".render"}.get(kind, "")
        return not self.why_absent and bool(self._context.ask("salt.has", self._order(kind, name + entry)))

    def proxy(self, kind: str, name: str, cause: str = "tmaster has no such function") -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            if self.why_absent:
                raise needs_salt(kind, name, self.why_absent, cause)
            order = {**self._order(kind, name), "args": args, "kwargs": kwargs}
            try:
                return self._context.ask("salt.call", order)
            except TypeError as error:
                raise TypeError(f"the arguments of {name} must be plain data: {error}") from None

        call.__name__ = name
        return call

    def _order(self, kind: str, name: str) -> dict[str, Any]:
        dunders = self._dunders()
        if "minion_id" not in dunders["__opts__"]:
            return {"kind": kind, "name": name}
        opts = {key: dunders["__opts__"][key] for key in _MINION_OPTS if key in dunders["__opts__"]}
        minion = {"opts": opts, "grains": dict(dunders["__grains__"]), "pillar": dict(dunders["__pillar__"])}
        return {"kind": kind, "name": name, "minion": minion}
