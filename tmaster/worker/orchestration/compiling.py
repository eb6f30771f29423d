"""Renders an orchestration. The master acts as a minion with its own id, grains and pillar."""

import dataclasses
import fnmatch
import itertools
from collections.abc import Mapping
from typing import Any

from tmaster.errors import TmasterError
from tmaster.sansio.runs.highdata import ONLY_IN_SALT, BadStates, High, chunks, declarations, merge, states_of
from tmaster.sansio.runs.ordering import ordered_steps

from ..context import Context
from ..custom.master_grains import MasterGrains
from ..render.compiler import Compiler
from ..render.engine import RenderEngine
from ..render.errors import RenderError
from ..render.functions import SaltFunctions
from ..render.functions.rendering import served
from ..render.merge import merge as merge_pillars
from ..render.pipeline import Rendering, render
from ..render.scope import RenderScope
from ..render.settings import Subject

MAX_INCLUDE_DEPTH = 100
_FIRST_ORDER = 10_000


def master_scope(context: Context, order: Mapping[str, Any], pillar: dict[Any, Any]) -> RenderScope:
    engine, grains = context.kept(RenderEngine), MasterGrains(context)
    environments = {"saltenv": order["saltenv"], "pillarenv": order["pillarenv"]}
    opts = engine.fresh_opts() | environments | {"grains": grains, "test": order["test"], "pillar": pillar}
    subject = Subject(engine.master_id, grains, **environments)
    # With `minion_id`, a function in the Salt helper is given this pillar too.
    scope = RenderScope(engine, subject, SaltFunctions, opts=opts | {"minion_id": engine.master_id})
    scope.pillar.update(pillar)
    return scope


def compile_orchestration(context: Context, order: dict[str, Any]) -> dict[str, Any]:
    """`errors`, or else the `pillar` and the `steps`. With `only_high`, the merged files. `needs_salt` names a keyword
    that only Salt's own engine knows.
    """
    try:
        scope = master_scope(context, order, pillar := _pillar(context, order))
        files = _Files(context, scope)
        high = files.given(order["high"]) if "high" in order else files.render(order["mods"], order["saltenv"])
        if order.get("only_high"):
            return {"high": high | ({"__extend__": files.extensions} if files.extensions else {})}
        lows = chunks(high, files.extensions, [*files.excluded, *order["exclude"]])
        if keyword := next((keyword for low in lows for keyword in ONLY_IN_SALT if keyword in low), None):
            return {"needs_salt": keyword}
        return {"pillar": pillar, "steps": [[step.low, step.needs] for step in ordered_steps(lows)]}
    except BadStates as error:
        return {"errors": list(error.args)}


def _pillar(context: Context, order: Mapping[str, Any]) -> dict[Any, Any]:
    engine = context.kept(RenderEngine)
    subject = Subject(engine.master_id, MasterGrains(context), order["saltenv"], order["pillarenv"])
    scope, given = RenderScope(engine, subject, SaltFunctions), order["pillar"]
    if order["pillar_enc"]:
        try:
            given = Compiler(scope).decrypted(given, order["pillar_enc"])
        except TmasterError as error:
            raise BadStates(f"Failed to decrypt pillar override: {error}") from None
    scope.subject = dataclasses.replace(subject, override=given)
    pillar = Compiler(scope, for_operator=True).compile()
    if errors := pillar.get("_errors"):
        raise BadStates("Pillar failed to render with the following messages:", *map(str, errors))
    return dict(merge_pillars(pillar, given, merge_lists=False))


class _Files:
    def __init__(self, context: Context, scope: RenderScope) -> None:
        self._context = context
        self._scope = scope
        self._orders = itertools.count(_FIRST_ORDER) if scope.opts.get("state_auto_order", True) else None
        self._done: set[tuple[str, str]] = set()
        self._errors: list[str] = []
        self.extensions: list[High] = []
        self.excluded: list[Any] = []

    def render(self, mods: list[str], env: str) -> High:
        high: High = {}
        for pattern in mods:
            for sls in self._matching(pattern, env):
                if (own := self._file(sls, env, 0)) is None:
                    self._errors.append(f"No matching sls found for '{pattern}' in env '{env}'")
                merge(high, own or {}, self._errors)
        return self._unless_errors(high)

    def given(self, data: dict[Any, Any]) -> High:
        """Salt orders these by name, and gives them no SLS."""
        high = declarations(data, "", str(self._scope.subject.saltenv), self._errors)
        return self._unless_errors({id: body | {"__sls__": body["__sls__"] or None} for id, body in high.items()})

    def _unless_errors(self, high: High) -> High:
        if self._errors:
            raise BadStates(*self._errors)
        return high

    def _matching(self, pattern: str, env: str) -> list[str]:
        is_glob = any(mark in pattern for mark in "*?[")
        return (is_glob and fnmatch.filter(self._context.ask("sls_names", env), pattern)) or [pattern]

    def _file(self, sls: str, env: str, depth: int) -> High | None:
        """With those that it includes. None if there is no such file."""
        if (env, sls) in self._done:
            return {}
        read, path = served(self._scope, env), sls.replace(".", "/")
        try:
            if (source := read(f"{path}.sls") or read(f"{path}/init.sls")) is None:
                return None
            self._done.add((env, sls))
            if depth > MAX_INCLUDE_DEPTH:
                raise RenderError(f"includes are nested more than {MAX_INCLUDE_DEPTH} deep", file=source.path)
            data = render(self._scope, source, Rendering(read, env, sls)) or {}
        except RenderError as error:
            self._errors.append(f"Rendering SLS '{env}:{sls}' failed: {error}")
            return {}
        if not isinstance(data, dict):
            self._errors.append(f"SLS {sls} does not render to a dictionary")
            self._errors += [f"Error when rendering state with contents: {data}"] if isinstance(data, list) else []
            return {}
        own = {key: value for key, value in data.items() if key not in ("include", "extend", "exclude")}
        high = declarations(own, sls, env, self._errors)
        package = sls.split(".") if source.path.endswith("/init.sls") else sls.split(".")[:-1]
        for included in self._included(self._listed(data, "include", sls), package, sls, env, depth):
            for body in included.values():
                body.setdefault("__sls_included_from__", []).append(sls)
            merge(high, included, self._errors)
        self.excluded += self._listed(data, "exclude", sls)
        if isinstance(extension := data.get("extend") or {}, dict):
            self.extensions += filter(None, [declarations(extension, sls, env, self._errors)])
        else:
            self._errors.append(f"Extension value in SLS '{sls}' is not a dictionary")
        for arguments in (each for body in high.values() for _, each in states_of(body) if isinstance(each, list)):
            if self._orders and not any(isinstance(each, dict) and "order" in each for each in arguments):
                arguments.append({"order": next(self._orders)})
        return high

    def _listed(self, data: dict[Any, Any], key: str, sls: str) -> list[Any]:
        if isinstance(given := data.get(key) or [], list):
            return given
        self._errors.append(f"{key.title()} Declaration in SLS {sls} is not formed as a list")
        return []

    def _included(self, entries: list[Any], package: list[str], sls: str, env: str, depth: int) -> list[High]:
        found = []
        for entry in entries:
            its_env, name = map(str, next(iter(entry.items())) if isinstance(entry, dict) and entry else (env, entry))
            if (dots := len(name) - len(name.lstrip("."))) > len(package) + 1:
                where = f"'{name}' within SLS '{env}:{sls}'"
                self._errors.append(f"Attempted relative include of {where} goes beyond top level package ")
                continue
            whole = ".".join([*package[: len(package) + 1 - dots], name[dots:]]) if dots else name
            for each in self._matching(whole, its_env):
                if (high := self._file(each, its_env, depth + 1)) is None:
                    self._errors.append(
                        f"Specified SLS {each} in saltenv {its_env} is not available on the salt master "
                        "or through a configured fileserver"
                    )
                found.append(high or {})
        return found
