"""Top files: which SLS files a minion gets."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tmaster.config.schema import suggestion
from tmaster.sansio.targeting import KINDS

from .errors import RenderError
from .pipeline import Rendering, render
from .places import mistake
from .scope import RenderScope
from .sources import SourceFile

_MALFORMED = "Error encountered while rendering pillar top file."
_GRAIN_TERM = re.compile(r"(?:^|[\s(])[GP]@([^:\s]+)")
_SETTINGS = ("match", "order", "ignore_missing")
_RUN_ON = tuple(f"{name}:" for name in _SETTINGS)

Report = Callable[[str, RenderError], str]  # Logs a failure, and words it for the minion.


class Entry(NamedTuple):
    file: str
    target: Any
    kind: str
    order: int
    names: list[str]


@dataclass
class Top:
    entries: dict[Any, dict[Any, Entry]] = field(default_factory=dict)  # By environment and target.
    optional: dict[Any, set[str]] = field(default_factory=dict)  # The names under `ignore_missing`.
    errors: list[str] = field(default_factory=list)

    def add(self, source: SourceFile, content: dict[Any, Any], warn: Callable[[RenderError], None]) -> None:
        for env, targets in content.items():
            if env != "include":
                self._add_section(source, env, targets, warn)

    def _add_section(self, source: SourceFile, env: Any, targets: Any, warn: Callable[[RenderError], None]) -> None:
        if not isinstance(targets, dict | None):
            raise mistake(f"the environment {env!r} must hold a map of targets", source, env)
        for target, items in (targets or {}).items():
            if not isinstance(items, list | None):
                raise mistake(f"the target {target!r} must hold a list", source, env, target)
            names, settings = [], {}
            for position, item in enumerate(items or ()):
                if doubt := _doubt(item):
                    warn(mistake(doubt, source, env, target, position))
                if isinstance(item, str):
                    names.append(item)
                elif isinstance(item, dict):
                    settings.update(item)
            kind = settings.get("match", "compound")
            if kind not in KINDS:
                hint = suggestion(kind, KINDS)
                raise mistake(f"the target {target!r} has the unknown matcher {kind!r}{hint}", source, env, target)
            if settings.get("ignore_missing"):
                self.optional.setdefault(env, set()).update(names)
            order = _order(settings.get("order", 0))
            self.entries.setdefault(env, {})[target] = Entry(source.path, target, kind, order, names)


def read_top(scope: RenderScope, report: Report, *, for_operator: bool) -> Top:
    top = Top()
    try:
        for source, content in _top_files(scope, top.errors, report):
            top.add(source, content, lambda doubt: scope.engine.warn_once(str(doubt)))
    except RenderError as error:
        reported = report("Reading the top file", error)
        return Top(errors=[*top.errors, reported if for_operator else _MALFORMED])
    return top


def assigned(scope: RenderScope, top: Top) -> dict[Any, dict[str, Entry]]:
    """For each environment, the names in order, each with the first entry that gave it."""
    subject = scope.subject
    found: dict[Any, dict[str, Entry]] = {}
    for env, entries in top.entries.items():
        if (subject.pillarenv and env != subject.pillarenv) or not subject.may_read(str(env)):
            continue
        for entry in sorted(entries.values(), key=lambda entry: entry.order):
            # In Salt an unquoted number matches nothing as a compound target, which is the default.
            if (isinstance(entry.target, str) or entry.kind != "compound") and scope.matches(entry.target, entry.kind):
                _warn_of_grains(scope, entry)
                names = found.setdefault(env, {})
                names.update({name: entry for name in entry.names if name not in names})
    first = {env: found[env] for env in scope.engine.settings.env_order if env in found}
    return first | found


def _environments(scope: RenderScope) -> list[str]:
    subject = scope.subject
    if subject.pillarenv:
        return [subject.pillarenv]
    if scope.engine.config.pillar_source_merging_strategy == "none":
        return [subject.saltenv or "base"]
    return list(dict.fromkeys(["base", *scope.roots]))


def _top_files(scope: RenderScope, errors: list[str], report: Report) -> list[tuple[SourceFile, dict[Any, Any]]]:
    name = scope.engine.config.state_top.removeprefix("salt://").removeprefix("/")
    primary = {}
    try:
        for env in _environments(scope):
            if source := scope.files(env).read(name):
                primary[env] = (source, _render(scope, source, env))
    except RenderError as error:
        errors.append(report("Rendering Primary Top file", error))
    files = []
    for env, (source, content) in primary.items():
        files.append((source, content))
        for sls in top_includes(source, content):
            try:
                if included := scope.files(env).read_sls(sls):
                    files.append((included, _render(scope, included, env)))
            except RenderError as error:
                errors.append(report(f"Rendering Top file {sls}", error))
    return files


def _render(scope: RenderScope, source: SourceFile, env: str) -> dict[Any, Any]:
    return as_top(source, render(scope, source, Rendering(scope.files(env).read, env)))


def as_top(source: SourceFile, content: Any) -> dict[Any, Any]:
    if not isinstance(content, dict):
        raise mistake("a top file must be a map of environments", source)
    return content


def top_includes(source: SourceFile, content: dict[Any, Any]) -> list[str]:
    includes = content.get("include") or []
    if not isinstance(includes, list):
        raise mistake("`include` must be a list", source, "include")
    return list(dict.fromkeys(map(str, includes)))


def _doubt(item: Any) -> str:
    """What Salt passes over in silence, though the minion then lacks its pillar."""
    if isinstance(item, dict):
        unknown = [key for key in item if key not in _SETTINGS]
        return f"{unknown[0]!r:.80} is ignored, as it is none of {', '.join(_SETTINGS)}" if unknown else ""
    if isinstance(item, str):
        return (
            f"{item!r:.80} is taken for a name: put a plain space after the colon" if item.startswith(_RUN_ON) else ""
        )
    return "" if item is None else f"{item!r:.80} is ignored: a name needs quotes unless it reads as text"


def _order(value: Any) -> int:
    try:
        return int(value)
    except (TypeError, ValueError, OverflowError):
        return 0


def _warn_of_grains(scope: RenderScope, entry: Entry) -> None:
    target = str(entry.target)
    if entry.kind in ("grain", "grain_pcre"):
        grains = [target.partition(":")[0]]
    else:
        grains = _GRAIN_TERM.findall(target) if entry.kind == "compound" and "@" in target else []
    for grain in grains:
        if grain != "id" and grain not in scope.engine.config.pinned_grains:
            scope.engine.warn_once(
                f"{entry.file} gives out pillar by the grain {grain!r}, which any minion can claim; "
                "see tmaster.pillar.pinned_grains"
            )
