"""The job cache in Salt's `local_cache` layout.

Writes go to the `journal` first, with one sync, and then to the folders with none. So whatever a power cut does to the
folders, the journal can mend at the next start. A checkpoint syncs the folders and empties the journal.
`jobs_layout` reads the folders, `jobs_writer` changes them, and `jobs_index` lists and expires them.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import msgpack

from tmaster.errors import StorageError
from tmaster.sansio.wire.fields import Load
from tmaster.storage.jobs import JobFilter, JobWrite, MinionsWrite, ReturnWrite, StoredJob, Write

from .disk import make_folder
from .jobs_index import JobIndex
from .jobs_layout import JobLayout, read_packed_result
from .jobs_writer import JobWriter
from .journal import Journal

# The positions, and the fields of each, are part of the journal's format.
_KINDS: tuple[Callable[..., Write], ...] = (JobWrite, MinionsWrite, ReturnWrite)
_RESULT = ReturnWrite._fields.index("result")


class FileJobStore:
    def __init__(
        self,
        cachedir: Path,
        state_dir: Path,
        hash_type: str,
        now: Callable[[], float] = time.time,
        on_damage: Callable[[str], object] = lambda path: None,
    ) -> None:
        self._on_damage = on_damage
        self._state_dir = state_dir
        self._layout = JobLayout(cachedir / "jobs", hash_type, on_damage)
        self._writer = JobWriter(self._layout, cachedir / "syndics", now)
        self._journal = Journal(state_dir / "journal")
        self._closing = threading.Event()
        self._index = JobIndex(self._layout, self._closing)
        self._unapplied: list[Write] = []

    def open(self) -> None:
        self._closing.clear()
        with _reporting("cannot open the job cache"):
            self._writer.prepare()
            make_folder(self._state_dir, 0o700)
            for record in self._journal.recover(self._on_damage):
                self._recover(_decode(record))

    def write(self, writes: Sequence[Write]) -> list[bool | Exception]:
        with self._journal.lock:
            self._record(writes)
            return [self._apply(write) for write in writes]

    def job(self, jid: str) -> StoredJob | None:
        with _reporting(f"cannot read job {jid}"):
            return self._layout.job(jid)

    def summaries(self, jids: Sequence[str]) -> list[StoredJob]:
        with _reporting("cannot list jobs"):
            return [job for job in map(self._layout.summary, jids) if job]

    def returned(self, jid: str) -> dict[str, int]:
        with _reporting(f"cannot read the returns of job {jid}"):
            return self._layout.returned(jid)

    def packed_returns(self, jid: str) -> dict[str, Load]:
        with _reporting(f"cannot read the returns of job {jid}"):
            return self._layout.returns(jid, read=read_packed_result)

    def returns(self, jid: str, minions: Sequence[str] | None = None) -> dict[str, Load]:
        with _reporting(f"cannot read the returns of job {jid}"):
            return self._layout.returns(jid, minions)

    def search(self, wanted: JobFilter) -> list[StoredJob]:
        with _reporting("cannot list jobs"):
            jobs = map(self._layout.summary, self._index.candidates(wanted))
            return list(islice((job for job in jobs if job and wanted.admits_details(job)), wanted.limit))

    def expire(self, before: float, limit: int) -> int:
        with _reporting("cannot remove old jobs"):
            return self._index.expire(before, limit)

    def checkpoint(self) -> None:
        with self._journal.lock:
            sealed = self._journal.seal()
            unapplied, self._unapplied = self._unapplied, []
            self._recover(unapplied)
            if self._unapplied:
                self._record(self._unapplied)
        if sealed:
            with _reporting("cannot sync the job cache"):
                make_folder(self._layout.root, 0o755)
                self._journal.drop(sealed, applied_in=self._layout.root)
        if self._unapplied:
            raise StorageError(f"{len(self._unapplied)} writes in the journal cannot reach {self._layout.root}")

    def close(self) -> None:
        self._closing.set()
        try:
            self.checkpoint()
        finally:
            with self._journal.lock:
                self._journal.seal()

    def _record(self, writes: Sequence[Write]) -> None:
        with _reporting("cannot write the journal of the job cache"):
            self._journal.append([part for write in writes for part in _encode(write)])

    def _recover(self, writes: Iterable[Write]) -> None:
        """What fails, as on a full disk, does not stop the start. It stays in the journal and is tried again."""
        self._unapplied += [write for write in writes if isinstance(self._apply(write), Exception)]

    def _apply(self, write: Write) -> bool | Exception:
        try:
            return self._writer.apply(write)
        except OSError as error:
            return StorageError(f"cannot store job {write.jid}: {error}")


def _encode(write: Write) -> tuple[bytes, ...]:
    """Its kind and its fields. A return's result is msgpack already, and follows as it is."""
    if isinstance(write, ReturnWrite):
        return msgpack.packb((_KINDS.index(ReturnWrite), *write[:_RESULT], *write[_RESULT + 1 :])), write.result
    return (msgpack.packb((_KINDS.index(type(write)), *write)),)


def _decode(record: bytes) -> Iterator[Write]:
    unpacker = msgpack.Unpacker(max_buffer_size=0)
    unpacker.feed(record)
    for kind, *fields in unpacker:
        if _KINDS[kind] is ReturnWrite:
            start = unpacker.tell()
            unpacker.skip()
            fields.insert(_RESULT, record[start : unpacker.tell()])
        yield _KINDS[kind](*fields)


@contextlib.contextmanager
def _reporting(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"{what}: {error}") from error
