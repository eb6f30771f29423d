"""`salt[...]` for templates and custom modules. A site's own module comes first, then ours, then an installed Salt's.

Templates pass arguments by Salt's names, so those are kept.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import MethodType
from typing import Any

from .. import vault
from ..errors import LeftToSalt
from ..scope import RenderScope
from . import data, host, matching, network, rendering

Function = Callable[..., Any]

PLAIN: Mapping[str, Function] = {**data.PLAIN, **host.PLAIN, **network.PLAIN}
SCOPED: Mapping[str, Function] = {
    **data.SCOPED,
    **host.SCOPED,
    **matching.SCOPED,
    **network.SCOPED,
    **rendering.SCOPED,
    **vault.SCOPED,
}
_SECRET_STORES = ("vault.", "sdb.")

FUNCTIONS = tuple(sorted({**PLAIN, **SCOPED}))


class SaltFunctions(Mapping[str, Function]):
    """Answers to both `salt['a.b']` and `salt.a.b`. Without Salt, an unknown function fails only when called."""

    def __init__(self, scope: RenderScope) -> None:
        self._scope = scope
        self._found: dict[str, Function | None] = {}

    def __getitem__(self, name: str) -> Function:
        if not isinstance(name, str) or "." not in name:
            raise KeyError(name)
        if function := self._own(name):
            return function
        salt = self._scope.engine.modules.helper
        if not salt.why_absent and name not in self:
            raise KeyError(name)
        return self._foreign(name, salt.proxy("module", name))

    def __getattr__(self, module: str) -> "_Module":
        if module.startswith("_") or "." in module:
            raise AttributeError(module)
        return _Module(self, module)

    def __contains__(self, name: object) -> bool:
        if not isinstance(name, str) or "." not in name:
            return False
        with self._scope.dunders():
            return self._own(name) is not None or self._scope.engine.modules.helper.has("module", name)

    def __iter__(self) -> Iterator[str]:
        return iter(FUNCTIONS)

    def __len__(self) -> int:
        return len(FUNCTIONS)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401 (without Salt, every dotted name can be looked up)

    def _own(self, name: str) -> Function | None:
        if name not in self._found:
            with self._scope.dunders():
                function = self._scope.engine.modules.function(name)
            if function is not None:
                self._found[name] = self._foreign(name, function)
            else:
                native = MethodType(SCOPED[name], self._scope) if name in SCOPED else PLAIN.get(name)
                self._found[name] = native and self._or_salts(name, native)
        return self._found[name]

    def _or_salts(self, name: str, native: Function) -> Function:
        """A call with an argument that only Salt's version takes goes to that."""

        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                return native(*args, **kwargs)
            except TypeError:
                if not (cause := _why_unfit(native, args, kwargs)):
                    raise
            except LeftToSalt as error:
                cause = str(error)
            return self._foreign(name, self._scope.engine.modules.helper.proxy("module", name, cause))(*args, **kwargs)

        return call

    def _foreign(self, name: str, function: Function) -> Function:
        bound = self._scope.bound(function)
        if name.startswith(_SECRET_STORES):
            return lambda *args, **kwargs: self._scope.keep_secret(bound(*args, **kwargs))
        return bound


def _why_unfit(function: Function, args: Iterable[Any], kwargs: Mapping[str, Any]) -> str:
    try:
        inspect.signature(function).bind_partial(*args, **kwargs)
    except TypeError as error:
        return f"tmaster's version: {error}"
    return ""


class _Module:
    def __init__(self, functions: SaltFunctions, name: str) -> None:
        self._functions = functions
        self._name = name

    def __getattr__(self, function: str) -> Function:
        if function.startswith("_"):
            raise AttributeError(function)
        try:
            return self._functions[f"{self._name}.{function}"]
        except KeyError:
            raise AttributeError(function) from None
