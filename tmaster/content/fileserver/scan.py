"""Walks folders. Everything here blocks."""

import os
from dataclasses import dataclass
from stat import S_ISDIR, S_ISREG

from .listing import Listing
from .policy import Fence, Policy, is_within
from .witness import ABSENT, Witness, status_of


@dataclass(frozen=True)
class Scan:
    listing: Listing
    folders: tuple[Witness, ...]  # A watch on each of these sees most changes.
    anchors: tuple[Witness, ...]  # No such watch sees these change: the root's own path, and links that leave it.
    unreadable: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class _Folder:
    path: str
    real: str
    name: str
    status: os.stat_result
    above: frozenset[str]  # Real paths, to end loops of links.


class Walk:
    """Collects one or more trees into a Scan."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._files: list[str] = []
        self._dirs: list[str] = []
        self._empty_dirs: list[str] = []
        self._links: dict[str, str] = {}
        self._unreadable: list[str] = []
        self.folders: list[Witness] = []
        self.anchors: list[Witness] = []

    def result(self) -> Scan:
        files, dirs, empty_dirs = (tuple(sorted(names)) for names in (self._files, self._dirs, self._empty_dirs))
        listing = Listing(files, dirs, empty_dirs, dict(sorted(self._links.items())))
        return Scan(listing, tuple(self.folders), tuple(self.anchors), tuple(self._unreadable))

    def add_tree(self, root: str, name: str = "") -> None:
        status = status_of(root)
        fence = self._policy.fence(root)
        if status is None or not S_ISDIR(status.st_mode) or fence.is_private(fence.root):
            return
        waiting = [_Folder(root, fence.root, name, status, frozenset())]
        while waiting:
            folder = waiting.pop()
            self.folders.append(Witness.of(folder.path, folder.status))
            entries = entries_of(folder.path)
            if entries is None and os.path.isdir(folder.path):
                self._unreadable.append(folder.path)
            if entries == [] and folder.above and not self._hides(folder.name, os.path.islink(folder.path)):
                self._empty_dirs.append(folder.name)
            for entry in entries or ():
                if inner := self._add_entry(entry, folder, fence):
                    waiting.append(inner)

    def _add_entry(self, entry: os.DirEntry[str], folder: _Folder, fence: Fence) -> _Folder | None:
        name = f"{folder.name}/{entry.name}" if folder.name else entry.name
        is_link = entry.is_symlink()
        real = os.path.realpath(entry.path) if is_link else f"{folder.real}/{entry.name}"
        if not is_link and entry.is_file():
            if real not in fence.private and not self._hides(name, is_link):
                self._files.append(name)
            return None
        status = status_of(entry.path)
        if is_link and not is_within(real, fence.root):
            self.anchors.append(Witness.of(entry.path, status, identity_only=True))
        is_folder = status is not None and S_ISDIR(status.st_mode)
        dangles = is_link and status is None
        if fence.is_private(real) or not (is_folder or dangles or (status and S_ISREG(status.st_mode))):
            return None
        if not self._hides(name, is_link):
            (self._dirs if is_folder else self._files).append(name)
            if is_link:
                self._add_link(name, entry.path, fence)
        above = folder.above | {folder.real}
        if status and is_folder and real not in above and (fence.follow_links or not is_link):
            return _Folder(entry.path, real, name, status, above)
        return None

    def _hides(self, name: str, is_link: bool) -> bool:
        return (is_link and not self._policy.list_links) or self._policy.ignores(name)

    def _add_link(self, name: str, path: str, fence: Fence) -> None:
        """A link that is followed out of the root is listed as a plain file, so `file.recurse` copies its content."""
        try:
            target = os.readlink(path)
        except OSError:
            return  # Changed just now, which the folder's witness will show.
        # Every Salt line judges a target that starts with `..` from the link itself, one level too deep.
        start = path if target.startswith("..") else os.path.dirname(path)
        judged = os.path.realpath(os.path.normpath(os.path.join(start, target)))
        if not fence.follow_links or is_within(judged, fence.root):
            self._links[name] = target


def entries_of(folder: str) -> list[os.DirEntry[str]] | None:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except OSError as error:
        if error.errno in ABSENT:
            return None
        raise


def scan_root(root: str, policy: Policy) -> Scan:
    walk = Walk(policy)
    walk.anchors.append(Witness.of(root, status_of(root), identity_only=True))
    walk.add_tree(root)
    return walk.result()
