"""Reads fixed commits straight from a repository's objects, with no checkout and no lock. Everything here blocks."""

import contextlib
import os
import posixpath
import string
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from stat import S_ISLNK

import pygit2
from pygit2.enums import ObjectType, RepositoryOpenFlag

from tmaster.storage.files.disk import write_atomically

from .trees import Blob, GitError

_MAX_LINKS = 40  # As in Linux.
MAX_NAMES = 1_000_000  # A tiny repository can repeat one tree until it has billions.


@dataclass(frozen=True)
class TreeListing:
    """Sorted paths with the mountpoint in front. Links count as files; `blobs` has what each file leads to."""

    files: tuple[str, ...]
    dirs: tuple[str, ...]
    links: dict[str, str]
    blobs: dict[str, Blob]


class TreeReader:
    """`tree` is made by `tree_name`. Links are followed, but never out of the repository."""

    def __init__(self, repository: str, tree: str, mountpoint: str = "") -> None:
        tree_id, _, self._root = tree.partition(":")
        self._mountpoint = posixpath.join(mountpoint, "")
        self._path = repository
        with _reading(repository):
            self._repository = _open(repository)
            weakref.finalize(self, self._repository.free)
            self._top = self._repository[tree_id].peel(pygit2.Tree)

    def has_root(self) -> bool:
        with _reading(self._path):
            return isinstance(self._resolve(self._root), pygit2.Tree)

    def find(self, path: str) -> Blob | None:
        if not path.startswith(self._mountpoint) or path.startswith("/") or ".." in path.split("/"):
            return None
        with _reading(self._path):
            found = self._resolve(f"{self._root}/{path.removeprefix(self._mountpoint)}")
        return Blob(str(found.id), found.filemode or 0) if isinstance(found, pygit2.Blob) else None

    def read(self, path: str) -> bytes | None:
        blob = self.find(path)
        with _reading(self._path):
            return blob and self._repository[blob.id].read_raw()

    def listing(self) -> TreeListing:
        files, dirs, links, blobs = [], [], {}, {}
        with _reading(self._path):
            for name, entry in self._walk():
                if isinstance(entry, pygit2.Tree):
                    dirs.append(name)
                    continue
                files.append(name)
                if not S_ISLNK(entry.filemode or 0):
                    blobs[name] = Blob(str(entry.id), entry.filemode or 0)
                    continue
                links[name] = os.fsdecode(entry.read_raw())
                if blob := self.find(name):
                    blobs[name] = blob
        return TreeListing(tuple(sorted(files)), tuple(sorted(dirs)), links, blobs)

    def _walk(self) -> Iterator[tuple[str, pygit2.Object]]:
        root = self._resolve(self._root)
        if not isinstance(root, pygit2.Tree):
            return
        if self._mountpoint:
            yield self._mountpoint.rstrip("/"), root
        waiting, count = [(self._mountpoint, root)], 0
        while waiting:
            prefix, tree = waiting.pop()
            if (count := count + len(tree)) > MAX_NAMES:
                raise GitError(f"a commit in {self._path} has more than {MAX_NAMES} files and folders")
            for entry in tree:
                name = os.fsdecode(entry.raw_name or b"")
                # Submodules have no content here. Git itself refuses to check out the odd names.
                if not isinstance(entry, pygit2.Tree | pygit2.Blob) or name in ("", ".", "..") or "/" in name:
                    continue
                yield prefix + name, entry
                if isinstance(entry, pygit2.Tree):
                    waiting.append((f"{prefix}{name}/", entry))

    def _resolve(self, path: str) -> pygit2.Object | None:
        trail: list[pygit2.Object] = [self._top]
        parts, links = path.split("/")[::-1], 0
        while parts:
            part, here = parts.pop(), trail[-1]
            if not isinstance(here, pygit2.Tree) or "\0" in part or (part == ".." and len(trail) == 1):
                return None
            if part == "..":
                trail.pop()
            elif part not in ("", "."):
                if part not in here:
                    return None
                entry = here[part]
                if not S_ISLNK(entry.filemode or 0):
                    trail.append(entry)
                elif (target := os.fsdecode(entry.read_raw())).startswith("/") or (links := links + 1) > _MAX_LINKS:
                    return None
                else:
                    parts += target.split("/")[::-1]
        return trail[-1]


def tree_of_commit(folder: str, commit: str) -> str | None:
    """`commit` is in hex, whole or abbreviated, or is another revision that git knows."""
    with _reading(folder), opened(folder) as repository:
        try:
            if not set(commit) <= set(string.hexdigits):
                commit = str(repository.revparse_single(commit).id)
            # The header first: a minion may name the largest file, and unpacking holds the interpreter's lock.
            kind, _ = repository.odb.read_header(repository.expand_id(commit))
        except (KeyError, ValueError):  # Unknown or ambiguous.
            return None
        return str(repository[commit].peel(pygit2.Commit).tree_id) if kind == ObjectType.COMMIT else None


def read_blob(folder: str, blob: str, limit: int) -> bytes | int:
    """The content, or only the size if that is above the limit."""
    with _reading(folder), opened(folder) as repository:
        _, size = repository.odb.read_header(pygit2.Oid(hex=blob))
        return size if size > limit else repository[blob].read_raw()


def export_blob(folder: str, blob: str, destination: str) -> None:
    with _reading(folder), opened(folder) as repository:
        write_atomically(destination, repository[blob].read_raw())


@contextlib.contextmanager
def opened(folder: str) -> Iterator[pygit2.Repository]:
    """A Repository refers to itself, so without `free` its packs stay open until a garbage collection."""
    repository = _open(folder)
    try:
        yield repository
    finally:
        repository.free()


def _open(repository: str) -> pygit2.Repository:
    return pygit2.Repository(repository, RepositoryOpenFlag.NO_SEARCH | RepositoryOpenFlag.BARE)


@contextlib.contextmanager
def _reading(repository: str) -> Iterator[None]:
    try:
        yield
    except (pygit2.GitError, KeyError, ValueError, OSError) as error:
        raise GitError(f"cannot read the repository in {repository}: {error}") from None
