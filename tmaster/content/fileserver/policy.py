"""What may be served from disk."""

import fnmatch
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tmaster.config.files import FilesConfig


def is_within(path: str, folder: str) -> bool:
    """By whole components. Both are real paths."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


class Policy:
    """`private` lists the master's own files and folders, which no link or root may expose.

    A root that is configured inside one of the `caches` is meant, and is served. Nothing else in them is.
    """

    def __init__(self, config: FilesConfig, private: Iterable[str] = (), caches: Iterable[str] = ()) -> None:
        self.follow_links = config.fileserver_followsymlinks
        self.list_links = not config.fileserver_ignoresymlinks
        globs = (re.compile(fnmatch.translate(glob)).match for glob in config.file_ignore_glob)
        self._ignores = (*globs, *(regex.search for regex in config.file_ignore_regex))
        self._private = tuple(private)
        self._caches = tuple(caches)

    def ignores(self, path: str) -> bool:
        return bool(self._ignores) and any(matches(path) for matches in self._ignores)

    def fence(self, root: str) -> "Fence":
        """It blocks, since any of these paths may be a link that has been changed."""
        private = [os.path.realpath(path) for path in self._private]
        around: list[str] = []
        for cache in self._caches:
            configured_inside = Path(os.path.abspath(root)).parent.is_relative_to(os.path.abspath(cache))
            (around if configured_inside else private).append(os.path.realpath(cache))
        return Fence(os.path.realpath(root), self.follow_links, tuple(private), tuple(around))


@dataclass(frozen=True)
class Fence:
    """The policy for one root, in real paths."""

    root: str
    follow_links: bool
    private: tuple[str, ...]
    around: tuple[str, ...]  # Private but for the root itself.

    def is_private(self, real: str) -> bool:
        folders = self.private if is_within(real, self.root) else self.private + self.around
        return any(is_within(real, folder) for folder in folders)

    def admits(self, real: str) -> bool:
        return (self.follow_links or is_within(real, self.root)) and not self.is_private(real)
