"""PillarStack: a list of YAML templates, each of which sees the result of those before it."""

import glob
import os
from typing import Any

from tmaster.errors import TmasterError
from tmaster.sansio.salt_yaml import YamlError

from ..errors import RenderError
from ..lookup import traverse
from ..scope import RenderScope
from ..sources import Folder, Overlay, SourceFile, stays_inside

_STRATEGIES = ("overwrite", "merge-first", "merge-last", "remove")
_MARK = "__"


def stack(scope: RenderScope, pillar: Any, *configs: str, **choices: Any) -> dict[Any, Any]:
    data: dict[Any, Any] = {}
    for path in (*configs, *_chosen(scope, pillar, choices)):
        if config := scope.engine.disk.read(path):
            data = _apply(scope, config, data, pillar)
    return data


def _chosen(scope: RenderScope, pillar: Any, choices: dict[str, Any]) -> list[str]:
    """`grains:os: {Debian: [...]}` picks configuration files by a value."""
    subject = scope.subject
    env = subject.pillarenv or subject.saltenv or "base"
    tables = {"pillar": pillar, "grains": scope.grains, "opts": scope.external_opts}
    paths: list[str] = []
    for selector, by_value in choices.items():
        table, _, key = selector.partition(":")
        if table not in tables:
            raise TmasterError(f"{selector!r} must start with pillar:, grains: or opts:")
        by_value = {env if value == "__env__" else value: files for value, files in by_value.items()}
        picked = by_value.get(traverse(tables[table], key), [])
        paths += picked if isinstance(picked, list) else [picked]
    usable = stays_inside(env) and subject.may_read(env)
    return [path.replace("__env__", env) for path in paths if usable or "__env__" not in path]


def _apply(scope: RenderScope, config: SourceFile, data: dict[Any, Any], pillar: Any) -> dict[Any, Any]:
    folder = os.path.dirname(config.path)
    files = Overlay([Folder(scope.engine.disk, folder or ".")])
    variables = {
        "__opts__": scope.external_opts,
        "__salt__": scope.salt,
        "__grains__": scope.grains,
        "__stack__": {"traverse": traverse, "cfg_path": config.path},
        "minion_id": scope.subject.id,
        "pillar": pillar,
        "pillarenv": scope.subject.pillarenv,
    }

    def render(source: SourceFile, **more: Any) -> str:
        output = scope.engine.templates.render(source, variables | more, files.read, (), strict=False)
        return output[:-1] if source.text.endswith("\n") else output  # Here Salt does not put the last newline back.

    for pattern in _listed(scope, render(config, stack=data)):
        for path in sorted(glob.glob(os.path.join(folder, pattern))):
            if not (source := files.read(os.path.relpath(path, folder))):
                raise RenderError(f"not a file within {folder}", file=path)
            try:
                layer = scope.engine.yaml.load(render(source, stack=data, ymlpath=path))
            except YamlError as error:
                raise RenderError(error.message, error.line, file=path) from None
            data = _merge_maps(data, layer) if isinstance(layer, dict) else data
    return data


def _listed(scope: RenderScope, text: str) -> list[str]:
    """A YAML list, or else one pattern to a line. As in Salt, an indented line matches nothing."""
    try:
        items = scope.engine.yaml.load(text)
    except YamlError:
        items = None
    listed = items if isinstance(items, list) else text.splitlines()
    return [pattern for item in listed if item is not None and (pattern := str(item).rstrip())]


def _strategy(name: Any) -> str:
    if name not in _STRATEGIES:
        raise RenderError(f"`{_MARK}` must be one of {', '.join(_STRATEGIES)}")
    return str(name)


def _is_marked(items: Any) -> bool:
    return isinstance(items, list) and bool(items) and isinstance(items[0], dict) and _MARK in items[0]


def _unmarked(value: Any) -> Any:
    """In place, so that aliases stay shared."""
    if isinstance(value, dict):
        value.pop(_MARK, None)
        for item in value.values():
            _unmarked(item)
    elif _is_marked(value):
        del value[0]
    return value


def _merge_maps(base: dict[Any, Any], layer: dict[Any, Any]) -> Any:
    strategy = _strategy(layer.pop(_MARK, "merge-last"))
    if strategy == "overwrite":
        return _unmarked(layer)
    for key, value in layer.items():
        if strategy == "remove":
            base.pop(key, None)
        elif key not in base:
            base[key] = _unmarked(value)
        elif strategy == "merge-first":
            base[key] = _merge_values(_unmarked(value), base[key])
        else:
            base[key] = _merge_values(base[key], value)
    return base


def _merge_values(under: Any, over: Any) -> Any:
    if isinstance(under, dict) and isinstance(over, dict):
        return _merge_maps(under, over)
    if not (isinstance(under, list) and isinstance(over, list)):
        return _unmarked(over)
    strategy = _strategy(over.pop(0)[_MARK]) if _is_marked(over) else "merge-last"
    if strategy == "remove":
        return [item for item in under if item not in over]
    return {"overwrite": over, "merge-first": over + under, "merge-last": under + over}[strategy]
