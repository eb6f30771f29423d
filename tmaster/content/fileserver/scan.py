"""Walks folders. Everything here blocks."""

import os
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from stat import S_ISDIR, S_ISREG

from .listing import Listing
from .policy import Fence, Policy, is_within
from .witness import ABSENT, Witness, status_of


@dataclass(frozen=True, slots=True)
class _Folder:
    path: str
    real: str
    name: str
    status: os.stat_result = field(compare=False)
    above: frozenset[str]  # Real paths, to end loops of links.


@dataclass(slots=True)
class Reading:
    """What one folder holds."""

    folder: _Folder
    witness: Witness
    files: list[str] = field(default_factory=list)
    dirs: list[str] = field(default_factory=list)
    links: dict[str, str] = field(default_factory=dict)
    is_empty: bool = False
    is_unreadable: bool = False
    has_links: bool = False  # What those lead to may change without a trace in this folder.
    inner: list[_Folder] = field(default_factory=list)
    anchors: list[Witness] = field(default_factory=list)

    def names(self) -> object:
        return set(self.files), set(self.dirs), self.links, self.is_empty

    def is_of(self, folder: _Folder) -> bool:
        return self.folder == folder and os.path.samestat(self.folder.status, folder.status)


@dataclass(frozen=True)
class Scan:
    listing: Listing
    folders: tuple[Witness, ...]  # A watch on each of these sees most changes.
    anchors: tuple[Witness, ...]  # No such watch sees these change: the root's own path, and links that leave it.
    readings: Mapping[str, Reading] = field(default_factory=dict)  # By path.


class Walk:
    """Collects one or more trees into a Scan. Of the `earlier` one, it reads again only the folders that `changed`."""

    def __init__(self, policy: Policy, earlier: Scan, changed: Container[str]) -> None:
        self._policy = policy
        self._earlier = earlier
        self._changed = changed
        self._readings: dict[str, Reading] = {}
        self._has_news = False
        self.folders: list[Witness] = []
        self.anchors: list[Witness] = []

    def result(self) -> Scan:
        listing, readings = self._earlier.listing, self._readings.values()
        if self._has_news or self._readings.keys() != self._earlier.readings.keys():
            listing = Listing(
                tuple(sorted(name for reading in readings for name in reading.files)),
                tuple(sorted(name for reading in readings for name in reading.dirs)),
                tuple(sorted(reading.folder.name for reading in readings if reading.is_empty)),
                dict(sorted(link for reading in readings for link in reading.links.items())),
            )
        return Scan(listing, tuple(self.folders), tuple(self.anchors), self._readings)

    def add_tree(self, root: str, name: str = "") -> None:
        status = status_of(root)
        fence = self._policy.fence(root)
        if status is None or not S_ISDIR(status.st_mode) or fence.is_private(fence.root):
            return
        waiting = [_Folder(root, fence.root, name, status, frozenset())]
        while waiting:
            folder = waiting.pop()
            reading = known = self._earlier.readings.get(folder.path)
            if not reading or folder.path in self._changed or reading.has_links or not reading.is_of(folder):
                reading = self._read(folder, fence)
                self._has_news |= not known or known.names() != reading.names()
            self._readings[folder.path] = reading
            self.folders.append(reading.witness)
            self.anchors += reading.anchors
            waiting += reading.inner

    def _read(self, folder: _Folder, fence: Fence) -> Reading:
        reading = Reading(folder, Witness.of(folder.path, status_of(folder.path)))
        entries = entries_of(folder.path)
        reading.is_unreadable = entries is None and os.path.isdir(folder.path)
        if entries == [] and folder.above:
            reading.is_empty = not self._hides(folder.name, os.path.islink(folder.path))
        for entry in entries or ():
            self._add_entry(entry, reading, fence)
        return reading

    def _add_entry(self, entry: os.DirEntry[str], reading: Reading, fence: Fence) -> None:
        folder = reading.folder
        name = f"{folder.name}/{entry.name}" if folder.name else entry.name
        is_link = entry.is_symlink()
        real = os.path.realpath(entry.path) if is_link else f"{folder.real}/{entry.name}"
        if not is_link and entry.is_file():
            if real not in fence.private and not self._hides(name, is_link):
                reading.files.append(name)
            return
        reading.has_links |= is_link
        status = status_of(entry.path)
        if is_link and not is_within(real, fence.root):
            reading.anchors.append(Witness.of(entry.path, status, identity_only=True))
        is_folder = status is not None and S_ISDIR(status.st_mode)
        dangles = is_link and status is None
        if fence.is_private(real) or not (is_folder or dangles or (status and S_ISREG(status.st_mode))):
            return
        if not self._hides(name, is_link):
            (reading.dirs if is_folder else reading.files).append(name)
            if is_link:
                self._add_link(reading, name, entry.path, fence)
        above = folder.above | {folder.real}
        if status and is_folder and real not in above and (fence.follow_links or not is_link):
            reading.inner.append(_Folder(entry.path, real, name, status, above))

    def _hides(self, name: str, is_link: bool) -> bool:
        return (is_link and not self._policy.list_links) or self._policy.ignores(name)

    def _add_link(self, reading: Reading, name: str, path: str, fence: Fence) -> None:
        """A link that is followed out of the root is listed as a plain file, so `file.recurse` copies its content."""
        try:
            target = os.readlink(path)
        except OSError:
            return  # Changed just now, which the folder's witness will show.
        # Every Salt line judges a target that starts with `..` from the link itself, one level too deep.
        start = path if target.startswith("..") else os.path.dirname(path)
        judged = os.path.realpath(os.path.normpath(os.path.join(start, target)))
        if not fence.follow_links or is_within(judged, fence.root):
            reading.links[name] = target


def entries_of(folder: str) -> list[os.DirEntry[str]] | None:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except OSError as error:
        if error.errno in ABSENT:
            return None
        raise


def scan_root(root: str, policy: Policy, earlier: Scan, changed: Container[str]) -> Scan:
    walk = Walk(policy, earlier, changed)
    walk.anchors.append(Witness.of(root, status_of(root), identity_only=True))
    walk.add_tree(root)
    return walk.result()
