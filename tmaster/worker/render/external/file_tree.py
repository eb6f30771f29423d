"""Pillar from folders: each file under `hosts/<id>` or `nodegroups/<name>` is one value."""

import fnmatch
import os
from collections.abc import Callable
from typing import Any

from ..merge import update
from ..pipeline import Rendering, render
from ..scope import RenderScope
from ..sources import decode

Reader = Callable[[str, str], Any]  # Takes a file's path, and its name below the host's or group's folder.


def file_tree(
    scope: RenderScope,
    pillar: Any,
    root_dir: str | None = None,
    follow_dir_links: bool = False,
    debug: bool = False,  # It only makes Salt log more.
    keep_newline: bool | list[Any] = False,
    render_default: str | None = None,
    renderer_blacklist: list[str] | None = None,
    renderer_whitelist: list[str] | None = None,
    template: bool = False,
) -> dict[str, Any]:
    def read(path: str, name: str) -> Any:
        content = scope.engine.disk.read_bytes(path)
        if not (keep_newline if isinstance(keep_newline, bool) else _matches_any(name, keep_newline)):
            content = content.removesuffix(b"\n")
        if not template:
            return content
        allowed = (renderer_whitelist or (), renderer_blacklist or ())
        how = Rendering(scope.files("base").read, default=render_default or "", allowed=allowed)
        return render(scope, decode(path, content), how)

    data: dict[str, Any] = {}
    for root in _roots(scope, root_dir):
        for folder in _folders(scope, root):
            update(data, _read_folder(folder, ".", follow_dir_links, read))
    return data


def _matches_any(name: str, globs: list[Any]) -> bool:
    return any(fnmatch.fnmatch(name, str(glob)) for glob in globs)


def _roots(scope: RenderScope, root_dir: str | None) -> list[str]:
    if root_dir and os.path.isabs(root_dir):
        return [root_dir]
    folders = scope.folders.get(scope.subject.pillarenv or "", ())
    if not root_dir or not folders:
        scope.engine.warn_once("file_tree needs an absolute root_dir, or a relative one and a pillarenv")
        return []
    return [os.path.normpath(os.path.join(folder, root_dir)) for folder in folders]


def _folders(scope: RenderScope, root: str) -> list[str]:
    if not os.path.isdir(root):
        scope.engine.warn_once(f"the root_dir {root!r} of file_tree is not a folder")
    groups = os.listdir(f"{root}/nodegroups") if os.path.isdir(f"{root}/nodegroups") else []
    known = scope.engine.settings.nodegroups
    folders = [f"{root}/nodegroups/{name}" for name in groups if name in known and scope.matches(name, "nodegroup")]
    return list(filter(os.path.isdir, [*folders, f"{root}/hosts/{scope.subject.id}"]))


def _read_folder(path: str, name: str, follow_links: bool, read: Reader) -> dict[str, Any]:
    """Folders come before files, each in the order of the disk, as in Salt."""
    entries = list(os.scandir(path))
    data: dict[str, Any] = {}
    for entry in filter(os.path.isdir, entries):
        below = os.path.normpath(f"{name}/{entry.name}")
        enter = follow_links or not entry.is_symlink()
        data[entry.name] = _read_folder(entry.path, below, follow_links, read) if enter else {}
    return data | {entry.name: read(entry.path, f"{name}/{entry.name}") for entry in filter(os.path.isfile, entries)}
