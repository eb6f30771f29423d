"""The files that a render reads.

A cached file or listing is used only while `stat` says what it said before, so an edit counts at once and no watcher
is needed. Timestamps are coarse, and an edit in the same tick as the last would not show: whatever changed in the last
two seconds is therefore read again each time.
"""

import fnmatch
import os
import posixpath
import re
import stat
import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

from tmaster.errors import LimitExceeded
from tmaster.runtime.cache import SizedCache
from tmaster.sansio.salt_yaml import YamlError, decode_text
from tmaster.storage.files.disk import read_regular

from .errors import RenderError

SETTLE_NANOSECONDS = 2_000_000_000
FILE_CACHE_BYTES = 24 << 20
LISTING_CACHE_BYTES = 4 << 20

_WILDCARD = re.compile(r"[*?\[]")

Signature = tuple[int, int, int, int]


class SourceFile(NamedTuple):
    path: str  # For messages, and `tplpath`.
    text: str


class Tree(Protocol):
    def read(self, name: str) -> SourceFile | None: ...

    def has(self, name: str) -> bool: ...

    def sls_names(self, prefix: str) -> Iterable[str]:
        """The dotted names that start with `prefix`."""


def decode(path: str, content: bytes) -> SourceFile:
    try:
        return SourceFile(path, decode_text(content).replace("\r", "\n"))
    except YamlError as error:
        raise RenderError(error.message, error.line, file=path) from None


def sls_name(path: str) -> str:
    return path.removesuffix("/init.sls" if path.endswith("/init.sls") else ".sls").replace("/", ".")


def stays_inside(name: str) -> bool:
    return not (name.startswith("/") or "\0" in name or (".." in name and ".." in name.split("/")))


def _signature(status: os.stat_result) -> Signature:
    return (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _status(path: str) -> os.stat_result | None:
    """A folder that may not be read is an error, not an absence: the pillar would look whole without it."""
    try:
        return os.stat(path)
    except PermissionError as error:
        raise RenderError(f"cannot be read: {error.strerror}", file=path) from None
    except (OSError, ValueError):
        return None


class SourceReader:
    def __init__(
        self, max_bytes: int, is_ignored: Callable[[str], bool], now: Callable[[], int] = time.time_ns
    ) -> None:
        self._max_bytes = max_bytes
        self._is_ignored = is_ignored
        self._now = now
        self._files: SizedCache[str, tuple[Signature, SourceFile]] = SizedCache(FILE_CACHE_BYTES)
        self._listings: SizedCache[tuple[str, str], tuple[dict[str, Signature], list[str]]]
        self._listings = SizedCache(LISTING_CACHE_BYTES)

    def read(self, path: str) -> SourceFile | None:
        status = _status(path)
        if status is None or not stat.S_ISREG(status.st_mode):
            return None
        cached = self._files.get(path)
        if cached and cached[0] == _signature(status):
            return cached[1]
        settled = self._has_settled(status.st_ctime_ns)
        source = decode(path, self.read_bytes(path))
        if settled:
            self._files.put(path, (_signature(status), source), status.st_size)
        return source

    def read_bytes(self, path: str) -> bytes:
        try:
            return read_regular(path, self._max_bytes)
        except LimitExceeded:
            raise RenderError(f"larger than tmaster.limits.pillar_bytes ({self._max_bytes})", file=path) from None
        except OSError as error:
            raise RenderError(f"cannot be read: {error.strerror or error}", file=path) from None

    def sls_names(self, root: str, prefix: str) -> list[str]:
        cached = self._listings.get((root, prefix))
        if cached and all((now := _status(path)) and _signature(now) == then for path, then in cached[0].items()):
            return cached[1]
        visited: dict[str, Signature] = {}
        settled_before = self._now() - SETTLE_NANOSECONDS
        names = [name for name in self._walk(root, "", prefix, visited, ()) if name.startswith(prefix)]
        if visited and all(signature[3] < settled_before for signature in visited.values()):
            self._listings.put((root, prefix), (visited, names), 250 * len(visited) + 80 * len(names))
        return names

    def _has_settled(self, changed: int) -> bool:
        return self._now() - changed > SETTLE_NANOSECONDS

    def _walk(
        self, root: str, folder: str, prefix: str, visited: dict[str, Signature], above: tuple[tuple[int, int], ...]
    ) -> Iterable[str]:
        """Enters only the folders in which a name with that prefix can lie."""
        path = f"{root}/{folder}"
        status = _status(path)
        if status is None or (status.st_dev, status.st_ino) in above:  # A link that leads in a circle.
            return
        visited[path] = _signature(status)
        try:
            entries = list(os.scandir(path))
        except OSError:
            return
        for entry in entries:
            relative = folder + entry.name
            dotted = relative.replace("/", ".")
            if not (dotted.startswith(prefix) or prefix.startswith(dotted + ".") or entry.name == "init.sls"):
                continue
            if not os.path.isdir(entry):
                if relative.endswith(".sls"):
                    yield sls_name(relative)
            elif not self._is_ignored(entry.name):
                yield from self._walk(root, relative + "/", prefix, visited, (*above, (status.st_dev, status.st_ino)))


class Folder:
    def __init__(self, disk: SourceReader, root: str) -> None:
        self._disk = disk
        self.root = root.rstrip("/")

    def read(self, name: str) -> SourceFile | None:
        return self._disk.read(f"{self.root}/{name}")

    def has(self, name: str) -> bool:
        return os.path.isfile(f"{self.root}/{name}")

    def sls_names(self, prefix: str) -> Iterable[str]:
        return self._disk.sls_names(self.root, prefix)


class Overlay:
    """The trees of one environment. The first that has a file wins, and no name leads out of them."""

    def __init__(self, trees: Sequence[Tree]) -> None:
        self.trees = trees

    def read(self, name: str) -> SourceFile | None:
        if name.startswith("/"):
            name = self._relative(name)
        elif ".." in name:
            name = posixpath.normpath(name)
        if not stays_inside(name):
            return None
        for tree in self.trees:
            if source := tree.read(name):
                return source
        return None

    def read_sls(self, sls: str) -> SourceFile | None:
        stem = sls.replace(".", "/").lstrip("/")  # From the root, as since Salt 3007.
        return self.read(stem + ".sls") or self.read(stem + "/init.sls")

    def matching(self, pattern: str) -> list[str]:
        prefix = _WILDCARD.split(pattern, 1)[0]
        names = {name for tree in self.trees for name in tree.sls_names(prefix)}
        if prefix == pattern:
            return [pattern] if pattern in names else []
        return fnmatch.filter(sorted(names), pattern)

    def expand(self, pattern: str) -> list[str]:
        """A glob with no match stands for itself, so that it is reported as missing."""
        return (_WILDCARD.search(pattern) and self.matching(pattern)) or [pattern]

    def _relative(self, path: str) -> str:
        path = posixpath.normpath(path)
        roots = (tree.root + "/" for tree in self.trees if isinstance(tree, Folder))
        return next((path.removeprefix(root) for root in roots if path.startswith(root)), path)
