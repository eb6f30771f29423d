"""Batches, shared. `salt` hands one to any master by a file, and the leader carries it out."""

import threading
from collections.abc import Callable, Iterable
from pathlib import Path

from tmaster.errors import StorageError
from tmaster.sansio.wire.codec import pack, unpack
from tmaster.sansio.wire.fields import Load
from tmaster.storage.files.jobs_batches import BatchFiles

from .records import NO_ROW, NO_VALUE, Record, RecordKind, Records


class SharedBatchFiles(BatchFiles):
    """A master that does not lead sees no batch to run. The files show every batch to `salt-run batch.*`."""

    kind = RecordKind.BATCH

    def __init__(self, records: Records, cachedir: Path, hash_type: str, is_leader: Callable[[], bool]) -> None:
        super().__init__(cachedir, hash_type)
        self._files = BatchFiles(cachedir, hash_type)
        self._records = records
        self._is_leader = is_leader
        self._lock = threading.RLock()
        self._positions: dict[str, int] = {}  # Of the active ones.

    def active(self) -> set[str]:
        with self._lock:
            for jid in self._files.active() - self._positions.keys():
                self._hand_over(jid)
            return set(self._positions) if self._is_leader() else set()

    def read(self, jid: str) -> Load | None:
        with self._lock:
            self._hand_over(jid)
            return self._files.read(jid) if self._is_leader() else None

    def write(self, jid: str, state: Load, *, is_active: bool, sync: bool) -> None:
        with self._lock:
            if state.get("driver") != "master":  # `salt` runs it, and every master hears of its progress.
                self._files.write(jid, state, is_active=is_active, sync=sync)
                return
            if not self._is_leader():
                raise StorageError("this master no longer leads")
            record = Record(RecordKind.BATCH, jid, pack([state, is_active]), self._positions.get(jid, NO_VALUE))
            self.take([record._replace(position=self._records.put([record]))])

    def mark(self, jid: str, *, is_active: bool) -> None:
        with self._lock:
            if jid not in self._positions:
                self._files.mark(jid, is_active=is_active)
            elif self._is_leader() and not is_active and (state := self._files.read(jid)):
                self.write(jid, state, is_active=False, sync=False)

    def take(self, records: Iterable[Record]) -> None:
        with self._lock:
            for _, jid, value, position in records:
                if value is not None and position > self._positions.get(jid, 0):
                    state, is_active = unpack(value)
                    self._copy(jid, state, is_active, position)

    def passed(self, position: int) -> None:
        """The leader's writes are checked against the database, so an older copy that comes late does no harm."""

    def _copy(self, jid: str, state: Load, is_active: bool, position: int) -> None:
        self._positions.pop(jid, None)
        self._files.write(jid, state, is_active=is_active, sync=False)
        if is_active:
            self._positions[jid] = position

    def _hand_over(self, jid: str) -> None:
        state = self._files.read(jid)
        if jid not in self._positions and state is not None and state.get("driver") == "master":
            self._records.put([Record(RecordKind.BATCH, jid, pack([state, True]), NO_ROW)])
            self.take(self._records.get(RecordKind.BATCH, [jid]))
