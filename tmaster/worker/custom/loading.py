"""Runs a site's module as Salt's loader would: with its dunders, under the name that `__virtual__` gives."""

import contextlib
import logging
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from tmaster.worker.context import WorkerError

from .finding import MODULE_PREFIX, ModuleSource

_log = logging.getLogger(__name__)

Function = Callable[..., Any]


@dataclass(frozen=True)
class Loaded:
    names: Sequence[str] = ()  # Empty if it declined to load.
    functions: Mapping[str, Function] = field(default_factory=dict)
    reason: str = ""  # Why it declined.


def load(source: ModuleSource, kind: str, dunders: Mapping[str, Any], utils: Sequence[str]) -> Loaded:
    """Raises ImportError for a library that this interpreter lacks, and WorkerError for any other fault."""
    module = ModuleType(f"{MODULE_PREFIX}{kind}_{source.stem}")
    folder = os.path.dirname(source.path)
    module.__file__ = source.path
    if source.path.endswith("/__init__.py"):
        module.__path__, module.__package__, folder = [folder], module.__name__, os.path.dirname(folder)
    vars(module).update(dunders)
    sys.modules[module.__name__] = module
    try:
        with _importing_from([*utils, folder]):
            exec(source.code, vars(module))
            return _introduce(module, source.stem, dunders)
    except (ImportError, MemoryError):
        raise
    except (Exception, SystemExit) as error:  # noqa: BLE001 (it is the site's code)
        _log.exception("%s cannot be loaded", source.path)
        raise WorkerError(f"{source.path} cannot be loaded: {type(error).__name__}: {error}") from None


@contextlib.contextmanager
def _importing_from(folders: Sequence[str]) -> Iterator[None]:
    path, without_bytecode = sys.path[:], sys.dont_write_bytecode
    # Bytecode is judged by the second, so it could hide an edit.
    sys.path[:], sys.dont_write_bytecode = [*path, *folders], True
    try:
        yield
    finally:
        sys.path[:] = [entry for entry in sys.path if entry in path or entry not in folders]
        sys.dont_write_bytecode = without_bytecode


def _introduce(module: ModuleType, stem: str, dunders: Mapping[str, Any]) -> Loaded:
    space = vars(module)
    own_opts = space["__opts__"]
    space.update(dunders)  # Modules assign placeholders to these, for their linters' sake.
    if own_opts is not dunders["__opts__"] and own_opts:
        space["__opts__"] = {**own_opts, **dunders["__opts__"]}
    if callable(space.get("__init__")):
        space["__init__"](space["__opts__"])
    name = stem
    if "__virtual__" in space:
        verdict, reason = space["__virtual__"](), "its __virtual__ returned False"
        if isinstance(verdict, tuple):
            verdict, reason = verdict[0], verdict[1] if len(verdict) > 1 else reason
        if not verdict:
            return Loaded(reason=str(reason))
        name = verdict if isinstance(verdict, str) else space.get("__virtualname__", stem)
    aliases = space.get("__func_alias__", {})
    functions = {
        aliases.get(attribute, attribute): space[attribute]
        for attribute in space.get("__load__", space)
        if not attribute.startswith("_") and _is_function(space[attribute])
    }
    return Loaded([name, *space.get("__virtual_aliases__", ())], functions)


def _is_function(value: Any) -> bool:
    """What a module has merely imported is not on offer: `from subprocess import call` must not make a runner."""
    defined_in = getattr(getattr(value, "func", value), "__module__", None) or ""
    return callable(value) and not isinstance(value, type) and defined_in.startswith(MODULE_PREFIX)
