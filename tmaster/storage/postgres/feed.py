"""Brings the changes of the whole cluster, in their order, into this master's files. One thread at a time uses it."""

import contextlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from tmaster.errors import StorageError
from tmaster.storage.files.disk import make_folder, write_atomically
from tmaster.storage.files.journal import sync_file_system
from tmaster.storage.jobs import ReturnWrite
from tmaster.storage.key_store import KeyState
from tmaster.storage.minions import Document

from .jobs import Changed
from .log import MESSAGES_KEPT_SECONDS, PUBLISH, Head, Message
from .minions import document_of
from .records import Record, RecordKind
from .store import SharedStore
from .transfer import drop_superseded_files, upload_state

_MARK_FORMAT = 1
_IN_MEMORY = (RecordKind.SECRETS, RecordKind.EXPOSED, RecordKind.HELD, RecordKind.BATCH)


class Copy(Protocol):
    def take(self, records: list[Record]) -> None: ...

    def passed(self, position: int) -> None: ...


@dataclass(slots=True)
class News:
    seen: int = 0  # Every record up to here is in the files, or in `records`.
    records: list[Record] = field(default_factory=list)
    messages: list[Message | Changed] = field(default_factory=list)  # With other masters' returns, in order.
    recovered: list[Changed] = field(default_factory=list)  # This master's, stored though it was told otherwise.
    is_behind: bool = False
    had_gap: bool = False  # The connection was lost. `records` has all of the kinds that live in memory.


class Mark:
    """How far some files have been copied. It lies among them, so that it shares their fate in a backup."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._saved = -1

    def exists(self) -> bool:
        return self._file.exists()

    def load(self, identity: str) -> int | None:
        with contextlib.suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            mark = json.loads(self._file.read_bytes())
            if (mark["format"], mark["database"]) == (_MARK_FORMAT, identity):
                return int(mark["position"])
        return None

    def save(self, identity: str, position: int, *, unsynced: bool = True) -> None:
        if identity and position > self._saved:
            make_folder(self._file.parent, 0o700)
            if unsynced:
                sync_file_system(self._file.parent)
            mark = {"format": _MARK_FORMAT, "database": identity, "position": position}
            write_atomically(self._file, json.dumps(mark).encode(), sync=True)
            self._saved = position


class ChangeFeed:
    def __init__(self, store: SharedStore) -> None:
        self._store = store
        self._copies: dict[str, Copy] = {
            copy.kind: copy for copy in (store.key_replica, store.token_replica, store.minions, store.batches)
        }
        self._key_mark = Mark(store.process.pki_dir / ".tmaster-copied")
        self._cache_mark = Mark(store.process.state_dir / "copied")
        self._job_mark = Mark(store.process.state_dir / "copied-jobs")
        self._identity = ""
        self._seen = self._heard = self._last_key_change = 0
        self._history = range(0)  # The positions of older jobs that are still to be copied.
        self._failures = 0

    def has_joined_before(self) -> bool:
        return self._key_mark.exists()

    def join(self) -> int:
        """The first master gives the database what it has. Messages from before now are not for this one."""
        store = self._store
        store.key_files.prepare()
        store.minion_files.open()
        with store.database.starting():
            store.records.open()
            store.master_keys.download()
            if not store.master_keys.is_stored():
                for _ in upload_state(store):
                    pass
            store.master_keys.upload()
        drop_superseded_files(store)
        head = store.log.head(0, 0)
        self._failures = store.database.failures
        cached = self._cache_mark.load(head.identity)
        self._compare(head, self._key_mark.load(head.identity), cached)
        if cached is not None and cached >= head.horizon:
            for page in store.records.changes(cached):
                store.minions.take(record for record in page if record.kind == RecordKind.MINION)
        self._identity, self._seen = head.identity, head.position
        self._heard = self._last_key_change = head.position
        self._history = range(self._job_mark.load(head.identity) or 0, head.position)
        self.save_marks(self.progress(), everything=True)
        return head.position

    def pull(self) -> News:
        failures, news = self._store.database.failures, News()
        head = self._store.log.head(self._seen, self._heard)
        if head.identity != self._identity:
            raise StorageError("database: it has been replaced by another; restart this master to join that one")
        if failures != self._failures or self._seen < head.horizon:
            news = self._compare(head, self._seen, self._seen)
        if head.has_records:
            for page in self._store.records.changes(self._seen):
                news.records += self._copy(page)
        upto = head.position
        if head.has_jobs or head.has_messages:
            upto = self._store.log.reach(self._heard, upto)
            news.messages = self._messages(head, upto)
        news.recovered = self._store.job_rows.settle()
        self._store.jobs.copy([changed.write for changed in news.recovered])

        self._failures, self._heard = failures, max(self._heard, upto)
        self._seen = news.seen = max(self._seen, head.position)
        if news.had_gap or any(record.kind == RecordKind.KEY for record in news.records):
            self._last_key_change = self._seen
        for copy in self._copies.values():
            copy.passed(self._seen)
        news.is_behind = upto < head.position
        return news

    @property
    def lacks_history(self) -> bool:
        return bool(self._history)

    def copy_history(self) -> None:
        """One slice of the jobs from before the start. It may run beside `pull`."""
        if history := self._history:
            upto = self._store.log.reach(history.start, history.stop)
            self._store.jobs.copy([changed.write for changed in self._store.job_rows.changes(history.start, upto)])
            self._history = range(upto, history.stop)

    def progress(self) -> tuple[int, int, int]:
        """It does not block."""
        return self._last_key_change, self._seen, self._history.start if self._history else self._heard

    def save_marks(self, progress: tuple[int, int, int], *, everything: bool) -> None:
        """A late mark for keys would undo a `salt-key` command made while this master is down. The rest can wait."""
        keys, records, jobs = progress
        self._key_mark.save(self._identity, records if everything else keys)
        if everything:
            self._cache_mark.save(self._identity, records)
            self._job_mark.save(self._identity, jobs, unsynced=False)

    def _compare(self, head: Head, keys_copied: int | None, cached: int | None) -> News:
        store = self._store
        keys_copied, cached = (None if at is None or at < head.horizon else at for at in (keys_copied, cached))
        if cached is None:
            holders = (minion for document in Document for minion in store.minion_files.holders(document))
            store.minions.copy_all({*store.key_files.stamps(KeyState.ACCEPTED), *holders})
        store.key_replica.reconcile(keys_copied)
        store.token_replica.reconcile(cached)
        records = [record for kind in _IN_MEMORY for record in store.records.every(kind)]
        return News(records=self._copy(records), had_gap=True)

    def _copy(self, records: list[Record]) -> list[Record]:
        for kind, copy in self._copies.items():
            if own := [record for record in records if record.kind == kind]:
                copy.take(own)
        return list(_slimmed(records))

    def _messages(self, head: Head, upto: int) -> list[Message | Changed]:
        found: list[Message | Changed] = []
        if head.has_jobs:
            changes = self._store.job_rows.changes(self._heard, upto)
            self._store.jobs.copy([changed.write for changed in changes])
            found += [each for each in changes if isinstance(each.write, ReturnWrite) and each.write.details]
        if head.has_messages:
            too_old = head.now - MESSAGES_KEPT_SECONDS * 10**6
            messages = self._store.log.messages(self._heard, upto)
            found += [message for message in messages if message.kind != PUBLISH or message.position > too_old]
        return sorted(found, key=lambda each: each.position)


def _slimmed(records: list[Record]) -> Iterable[Record]:
    """Without the large values that are only wanted in the files."""
    for record in records:
        is_large = record.kind == RecordKind.MINION and document_of(record.name)[0] is not Document.RESOURCES
        yield record._replace(value=b"") if is_large else record
