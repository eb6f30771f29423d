"""Minion data in both of Salt's layouts, which share no file.

    3006 and 3007:  minions/<id>/data.p  (grains and pillar)    minions/<id>/mine.p
    3008:           grains/<id>.p, pillar/<id>.p                mine/<id>.p

A stock tool or master changes only its own layout, also while tmaster is not running. To tell what happened, copies
that agree share one modification time, whose last six digits are `_MARK`. So a file without the mark is newer than its
twin, and a marked file without a twin has lost it to a deletion. Either change is then applied to the other layout.
"""

import contextlib
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tmaster.errors import BadMessage, StorageError, TmasterError
from tmaster.runtime.watcher import Watcher
from tmaster.sansio.wire.maps import join_map, split_map
from tmaster.sansio.wire.names import is_minion_id
from tmaster.storage.minions import Document, Update, Versions

from .disk import make_folder, read_regular, write_atomically

_MARK = 450_506
_MAX_FILE_BYTES = 1024 * 1024 * 1024
_FACTS = (Document.GRAINS, Document.PILLAR)
_MINE = (Document.MINE,)
_OWN = (Document.RESOURCES, Document.FORMER_KEY)

_Contents = dict[Document, bytes]


@dataclass(slots=True)
class _Twins:
    """One file of the old layout and its counterparts in the new, with their times. 0 stands for no file."""

    old: str
    new: dict[Document, str]
    old_time: int
    new_times: list[int]

    @property
    def agree(self) -> bool:
        return all(when == self.old_time for when in self.new_times)

    @property
    def version(self) -> int:
        return hash((self.old_time, *self.new_times)) if self.old_time or any(self.new_times) else 0

    @property
    def old_is_newer(self) -> bool:
        changed = [when for when in self.new_times if _is_foreign(when)]
        return _is_foreign(self.old_time) and self.old_time > max(changed, default=0)

    @property
    def old_was_deleted(self) -> bool:
        return not self.old_time and not any(map(_is_foreign, self.new_times))

    def read(self, wanted: Sequence[Document]) -> _Contents:
        if self.old_was_deleted:
            return {}
        if not self.old_is_newer:
            return {document: found for document in wanted if (found := _read(self.new[document])) is not None}
        if (packed := _read(self.old)) is None:
            return {}
        parts = {"mine": packed} if Document.MINE in self.new else split_map(packed)
        return {document: parts[document.value] for document in wanted if document.value in parts}

    def files(self, contents: _Contents) -> dict[str, bytes | None]:
        files = {path: contents.get(document) for document, path in self.new.items()}
        if Document.MINE in contents or not contents:
            return files | {self.old: contents.get(Document.MINE)}
        return files | {self.old: join_map({each.value: contents[each] for each in _FACTS if each in contents})}


class FileMinionStore:
    def __init__(self, cachedir: Path, state_dir: Path) -> None:
        self._cachedir = str(cachedir)
        self._own = state_dir / "minions"

    def open(self) -> None:
        for folder in _shared_folders(self._cachedir):
            make_folder(folder, 0o755)
        for document in _OWN:
            make_folder(self._own / document.value, 0o700)

    def holders(self, document: Document) -> list[str]:
        try:
            if document in _OWN:
                return list(filter(is_minion_id, os.listdir(self._own / document.value)))
            return [name[:-2] for name in os.listdir(f"{self._cachedir}/{document.value}") if name.endswith(".p")]
        except FileNotFoundError:
            return []

    def versions(self, minions: Sequence[str]) -> list[Versions]:
        return [Versions(self._reconcile(minion, _FACTS), self._reconcile(minion, _MINE)) for minion in minions]

    def read(self, document: Document, minions: Sequence[str]) -> list[bytes | StorageError | None]:
        results: list[bytes | StorageError | None] = []
        for minion in minions:
            try:
                results.append(self._read(document, minion))
            except (OSError, TmasterError) as error:
                results.append(StorageError(f"cannot read the {document.value} of {minion!r}: {error}"))
        return results

    def write(self, updates: Sequence[Update]) -> list[Versions | StorageError]:
        results: list[Versions | StorageError] = []
        for update in updates:
            try:
                results.append(self._write(update))
            except (OSError, TmasterError) as error:
                results.append(StorageError(f"cannot store the data of {update.minion!r}: {error}"))
        return results

    def _read(self, document: Document, minion: str) -> bytes | None:
        if document in _OWN:
            return _read(self._own_path(document, minion))
        return self._twins(minion, _MINE if document in _MINE else _FACTS).read([document]).get(document)

    def _write(self, update: Update) -> Versions:
        for group in (_FACTS, _MINE):
            if any(document in update.documents for document in group):
                twins = self._twins(update.minion, group)
                kept: _Contents = {}
                if others := [document for document in group if document not in update.documents]:
                    with contextlib.suppress(BadMessage):  # A corrupt file has nothing to keep.
                        kept = twins.read(others)
                given = {document: content for document in group if (content := update.documents.get(document))}
                self._level(twins, kept | given)
        for document in _OWN:
            if document in update.documents:
                self._put(self._own_path(document, update.minion), update.documents[document])
        return self.versions([update.minion])[0]

    def _reconcile(self, minion: str, group: Sequence[Document]) -> int:
        twins = self._twins(minion, group)
        if twins.agree and not _is_foreign(twins.old_time):
            return twins.version
        # `read` finds the right copy by itself and reports a corrupt one, so a failure here loses nothing.
        with contextlib.suppress(OSError, TmasterError):
            if twins.agree:  # Restored together, as from a backup. Unmarked, one would undo the other's deletion.
                _mark([twins.old, *twins.new.values()], twins.old_time)
            else:
                self._level(twins, twins.read(group))
        return self._twins(minion, group).version

    def _level(self, twins: _Twins, contents: _Contents) -> None:
        """The marks come last: a crash on the way must not look like a deletion."""
        files = twins.files(contents)
        if contents and not twins.old_time:
            make_folder(Path(twins.old).parent, 0o755)
        written = [self._put(path, content) for path, content in files.items()]
        present = [path for path, content in files.items() if content is not None]
        if any(written) or len({twins.old_time, *twins.new_times} - {0}) > 1:
            _mark(present, max(time.time_ns(), twins.old_time + 1_000_000))
        if not contents:
            with contextlib.suppress(OSError):  # It may still hold the mine, or files from `cp.push`.
                os.rmdir(os.path.dirname(twins.old))

    def _put(self, path: str, content: bytes | None) -> bool:
        """Whether it had to be written."""
        if content is None:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
            return False
        with contextlib.suppress(OSError):
            if os.stat(path).st_size == len(content) and _read(path) == content:
                return False
        try:
            write_atomically(path, content, via=self._own)
        except FileNotFoundError:
            self.open()
            make_folder(Path(path).parent, 0o755)
            write_atomically(path, content, via=self._own)
        return True

    def _twins(self, minion: str, group: Sequence[Document]) -> _Twins:
        old = f"{self._cachedir}/minions/{_checked(minion)}/{'mine' if group is _MINE else 'data'}.p"
        new = {document: f"{self._cachedir}/{document.value}/{minion}.p" for document in group}
        return _Twins(old, new, _time(old), [_time(path) for path in new.values()])

    def _own_path(self, document: Document, minion: str) -> str:
        return f"{self._own}/{document.value}/{_checked(minion)}"


class FileMinionChanges:
    """Four watches, whatever the size of the fleet. They miss a change inside `minions/<id>/`."""

    def __init__(self, cachedir: Path, watcher: Watcher) -> None:
        self._cachedir = str(cachedir)
        self._watcher = watcher
        self._listener: Callable[[str | None], None] = lambda minion: None
        self._watch_anew = False

    def start(self, listener: Callable[[str | None], None]) -> None:
        self._listener = listener
        self._watch()

    def poll(self) -> None:
        self._watcher.poll()
        if self._watch_anew:
            self._watch()
            self._listener(None)

    def _watch(self) -> None:
        self._watch_anew = False
        for folder in _shared_folders(self._cachedir):
            with contextlib.suppress(OSError):
                make_folder(folder, 0o755)
            self._watcher.watch(folder, self._folder_changed if folder.name == "minions" else self._file_changed)

    def _folder_changed(self, name: str | None) -> None:
        if name is None:
            self._watch_anew = True
        else:
            self._listener(name)

    def _file_changed(self, name: str | None) -> None:
        if name is None or name.endswith(".p"):
            self._folder_changed(name and name.removesuffix(".p"))


class ResourceGrainsBank:
    """3008's cache bank `resource_grains`, which its `resource` runners and its target preview read. We only write."""

    def __init__(self, cachedir: Path, state_dir: Path) -> None:
        self._folder = cachedir / "resource_grains"
        self._drafts = state_dir / "minions"

    def write(self, grains: Mapping[str, bytes | None]) -> None:
        """The keys have the form `type:id`, and None deletes."""
        for name, packed in grains.items():
            if not is_minion_id(name):  # Each part is valid, but together they are too long for a file's name.
                continue
            path = f"{self._folder}/{name}.p"
            if packed is None:
                Path(path).unlink(missing_ok=True)
            elif _read(path) != packed:
                make_folder(self._folder, 0o755)
                write_atomically(path, packed, via=self._drafts)


def _shared_folders(cachedir: str) -> list[Path]:
    return [Path(cachedir, name) for name in ("minions", "grains", "pillar", "mine")]


def _checked(minion: str) -> str:
    if not is_minion_id(minion):
        raise StorageError(f"{minion!r:.200} is not a minion id")
    return minion


def _mark(paths: Sequence[str], when: int) -> None:
    marked = when // 1_000_000 * 1_000_000 + _MARK
    for path in paths:
        os.utime(path, ns=(marked, marked), follow_symlinks=False)


def _is_foreign(when: int) -> bool:
    return when != 0 and when % 1_000_000 != _MARK


def _time(path: str) -> int:
    try:
        return os.stat(path).st_mtime_ns or 1
    except OSError:
        return 0


def _read(path: str) -> bytes | None:
    try:
        return read_regular(path, _MAX_FILE_BYTES)
    except FileNotFoundError:
        return None
