"""The SLS files of one environment, with their includes.

Sites depend on Salt's results here, oddities and all, and each of Salt 3006 to 3008 has these:

- A plain include is merged twice. The second time, as at every reuse of a file, it lacks its own includes.
- `.x` also includes a top-level `x`.
- `defaults` stay in force for later plain entries of the same list.
- The errors of the last file that was rendered are repeated for each reuse after it.
"""

import logging
from collections import OrderedDict
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from .errors import RenderError
from .pipeline import Rendering, render
from .places import mistake
from .scope import RenderScope
from .sources import SourceFile
from .top import Report

MAX_INCLUDE_DEPTH = 100

_log = logging.getLogger(__name__)


class Part(NamedTuple):
    """What one file itself added, for `tmaster pillar show --explain`."""

    path: str
    data: Any


class Rendered(NamedTuple):
    data: Any
    errors: list[str]
    parts: list[Part]  # In the order of merging.


class SlsFiles:
    def __init__(self, scope: RenderScope, env: str, optional: Collection[str], report: Report) -> None:
        self._scope = scope
        self._env = env
        self._files = scope.files(env)
        self._optional = optional
        self._report = report
        self._done: dict[str, Part] = {}

    def render(self, sls: str, defaults: Mapping[str, Any], depth: int = 0) -> Rendered:
        try:
            source = self._files.read_sls(sls)
            if source is None:
                return Rendered(None, self._missing(sls), [])
            if depth > MAX_INCLUDE_DEPTH:
                raise RenderError(f"includes are nested more than {MAX_INCLUDE_DEPTH} deep", file=source.path)
            data = render(self._scope, source, Rendering(self._files.read, self._env, sls, defaults))
        except RenderError as error:
            self._done[sls] = Part(error.file, None)
            return Rendered(None, [self._report(f"Rendering SLS '{sls}'", error)], [])
        own = self._done[sls] = Part(source.path, data)
        if not isinstance(data, dict):
            fault = f"SLS '{sls}' does not render to a dictionary"
            return Rendered(data, [_logged(mistake(fault, source))] if data else [], [])
        if data.get("include", ...) is None:  # Every line under it is commented out. Salt fails the whole pillar.
            del data["include"]
        if "include" not in data:
            return Rendered(data, [], [own])
        if where := bad_include(data["include"]):
            fault = f"Include Declaration in SLS '{sls}' is not formed as a list"
            return Rendered(data, [_logged(mistake(fault, source, *where))], [own])
        included = self._included(sls, source, data.pop("include"), defaults, depth)
        return self._combined(Rendered(data, [], [own]), included)

    def _missing(self, sls: str) -> list[str]:
        if sls in self._optional or not self._files.trees:
            return []
        self._done[sls] = Part("", None)
        fault = f"Specified SLS '{sls}' in environment '{self._env}' is not available on the salt master"
        return [_logged(RenderError(fault))]

    def _included(
        self, sls: str, source: SourceFile, entries: list[Any], defaults: Mapping[str, Any], depth: int
    ) -> list[Rendered]:
        results = []
        errors: list[str] = []
        for entry in entries:
            pattern, key = entry, None
            if isinstance(entry, dict):
                pattern, settings = next(iter(entry.items()))
                defaults, key = _ordered((settings or {}).get("defaults") or {}), (settings or {}).get("key")
            for name in self._names(sls, source, pattern):
                if name in self._done:
                    data, parts = self._done[name].data, [self._done[name]]
                else:
                    data, errors, parts = self.render(name, defaults, depth + 1)
                if key and data:
                    data, parts = _under(key, data), [Part(part.path, _under(key, part.data)) for part in parts]
                results.append(Rendered(data, errors, parts))
        return results

    def _names(self, sls: str, source: SourceFile, pattern: str) -> list[str]:
        names = self._files.matching(pattern.lstrip(".").replace("/", "."))
        if pattern.startswith("."):
            package = sls if source.path.endswith(f"/{sls.replace('.', '/')}/init.sls") else sls.rpartition(".")[0]
            pattern = package + pattern if package else pattern[1:]
        return names + self._files.matching(pattern) or [pattern]

    def _combined(self, own: Rendered, included: list[Rendered]) -> Rendered:
        engine = self._scope.engine
        usable = [each for each in included if each.data and isinstance(each.data, dict)]
        first, *rest = [own, *usable] if engine.config.pillar_includes_override_sls else [*usable, own]
        data = first.data
        for each in rest:
            data = engine.merger.merge(data, each.data)
        errors = [error for each in included for error in each.errors]
        return Rendered(data, errors, [part for each in (first, *rest) for part in each.parts])


def bad_include(entries: Any) -> tuple[Any, ...] | None:
    if not isinstance(entries, list):
        return ("include",)
    return next((("include", position) for position, entry in enumerate(entries) if not _is_include(entry)), None)


def _is_include(entry: Any) -> bool:
    if not isinstance(entry, dict) or not entry:
        return isinstance(entry, str)
    name, settings = next(iter(entry.items()))
    return isinstance(name, str) and isinstance(settings, dict | None) and _has_usable_defaults(settings or {})


def _has_usable_defaults(settings: dict[Any, Any]) -> bool:
    return isinstance(settings.get("defaults"), dict | None)


def _under(key: Any, data: Any) -> Any:
    for step in reversed(str(key).split(":")):
        data = {step: data}
    return data


def _ordered(value: Any) -> Any:
    """Salt's `yaml` renderer makes ordered maps, whose keys the `yaml` filter does not sort."""
    if isinstance(value, dict):
        return OrderedDict((key, _ordered(item)) for key, item in value.items())
    return [_ordered(item) for item in value] if isinstance(value, list) else value


def _logged(error: RenderError) -> str:
    """The minion gets Salt's words alone."""
    _log.error("%r", str(error))
    return error.cause
