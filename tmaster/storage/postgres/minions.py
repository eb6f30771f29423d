"""Grains, pillar, the mine and resources, shared. They are read from the local copy."""

import threading
from collections.abc import Callable, Iterable, Sequence

from twisted.logger import Logger

from tmaster.errors import StorageError
from tmaster.sansio.wire.names import is_minion_id
from tmaster.storage.minions import Document, MinionStore, Update, Versions

from .records import Record, RecordKind, Records

_CLEARED_BY_TOOLS = {"facts": (Document.GRAINS, Document.PILLAR), "mine": (Document.MINE,)}
_ERASED = frozenset({Document.GRAINS, Document.PILLAR, Document.MINE, Document.FORMER_KEY})


def document_name(document: Document, minion: str) -> str:
    return f"{document.value}/{minion}"


def document_of(name: str) -> tuple[Document, str]:
    document, _, minion = name.partition("/")
    return Document(document), minion


class SharedMinionStore:
    """The last write wins. `was_erased` says if the database already holds only the data of an id's present key."""

    kind = RecordKind.MINION
    _log = Logger()

    def __init__(self, records: Records, files: MinionStore, was_erased: Callable[[str], bool] = lambda _: False):
        self._records = records
        self._files = files
        self._was_erased = was_erased
        self._lock = threading.RLock()
        self._versions: dict[str, Versions] = {}  # As this master left the files. Any other change is a tool's.
        self._ahead: dict[str, int] = {}  # Written here, so that the feed may yet bring something older.
        self.open, self.holders, self.read = files.open, files.holders, files.read

    def versions(self, minions: Sequence[str]) -> list[Versions]:
        with self._lock:
            found = self._files.versions(minions)
            changed = dict(self._changed_by_tools(zip(minions, found, strict=True)))
            try:
                if changed:
                    self._put(changed)
            except StorageError as error:  # The next sweep finds the same difference.
                self._log.debug("a change to cached minion data waits: {error}", error=error)
            else:
                self._versions.update(zip(minions, found, strict=True))
            return found

    def write(self, updates: Sequence[Update]) -> list[Versions | StorageError]:
        with self._lock:
            try:
                updates = [self._spared(update) if update.documents.keys() >= _ERASED else update for update in updates]
                self._put(
                    {
                        document_name(document, update.minion): value
                        for update in updates
                        if is_minion_id(update.minion)
                        for document, value in update.documents.items()
                    }
                )
            except StorageError as error:
                return [error] * len(updates)
            return self._write_files(updates)

    def take(self, records: Iterable[Record]) -> None:
        with self._lock:
            updates: dict[str, Update] = {}
            for _, name, value, position in records:
                if position >= self._ahead.get(name, 0):
                    document, minion = document_of(name)
                    updates.setdefault(minion, Update(minion, {})).documents[document] = value
            for result in self._write_files(list(updates.values())):
                if isinstance(result, StorageError):
                    self._log.error("{error}", error=result)

    def passed(self, position: int) -> None:
        if self._ahead:
            with self._lock:
                self._ahead = {name: at for name, at in self._ahead.items() if at > position}

    def copy_all(self, minions: Iterable[str]) -> None:
        """Also drops what the files hold, and the database does not, about these minions."""
        with self._lock:
            unmatched = {document_name(document, minion) for minion in minions for document in Document}
            for record in self._records.every(RecordKind.MINION):
                unmatched.discard(record.name)
                self.take([record])
            self.take(Record(RecordKind.MINION, name, None, 0) for name in unmatched)

    def _spared(self, update: Update) -> Update:
        """A master that hears late of a replaced key must not erase what the new key has stored since."""
        if any(update.documents.values()) or not self._was_erased(update.minion):
            return update
        stored = self._records.get(RecordKind.MINION, [document_name(each, update.minion) for each in update.documents])
        return Update(update.minion, {document_of(record.name)[0]: record.value for record in stored})

    def _changed_by_tools(self, found: Iterable[tuple[str, Versions]]) -> Iterable[tuple[str, bytes | None]]:
        for minion, versions in found:
            for part, documents in _CLEARED_BY_TOOLS.items():
                if getattr(self._versions.get(minion, versions), part) != getattr(versions, part):
                    for document in documents:
                        (value,) = self._files.read(document, [minion])
                        if not isinstance(value, StorageError):
                            yield document_name(document, minion), value

    def _put(self, values: dict[str, bytes | None]) -> None:
        position = self._records.put([Record(RecordKind.MINION, name, value) for name, value in values.items()])
        self._ahead |= dict.fromkeys(values, position)

    def _write_files(self, updates: Sequence[Update]) -> list[Versions | StorageError]:
        results = self._files.write(updates)
        for update, result in zip(updates, results, strict=True):
            if isinstance(result, Versions) and any(result):
                self._versions[update.minion] = result
            else:
                self._versions.pop(update.minion, None)
        return results
