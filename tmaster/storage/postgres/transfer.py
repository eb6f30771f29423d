"""Copies a file store into the database, and back. Each step yields what it copies, and how many so far.

An import adds what the database has never had, so repeating it changes nothing and brings no deleted key back.
"""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

from tmaster.errors import StorageError
from tmaster.sansio.wire.codec import pack
from tmaster.sansio.wire.names import is_minion_id
from tmaster.storage.files.held import FileHeldStore
from tmaster.storage.files.runs import FileRunStore
from tmaster.storage.files.secrets import FileSecretStore
from tmaster.storage.jobs import JobFilter, JobWrite, ReturnWrite, Write
from tmaster.storage.key_store import KeyState
from tmaster.storage.minions import Document
from tmaster.storage.runs import copy_runs

from .held import record_of
from .minions import document_name
from .records import NO_ROW, Record, RecordKind
from .replica import Replica, Unsettled
from .store import SharedStore

Progress = Iterator[tuple[str, int]]

_SLICE = 200


def upload_state(store: SharedStore) -> Progress:
    """All but the jobs and the master's own key."""
    yield from _upload(store, "keys", _values(store.key_replica))
    yield from _upload(store, "tokens", _values(store.token_replica))
    yield from _upload(store, "minion data", _documents(store))
    held, _ = FileHeldStore(store.process.state_dir).load()
    yield from _upload(store, "held jobs", map(record_of, held))
    yield "runs", copy_runs(FileRunStore(store.process.state_dir), store.runs)


def upload_jobs(store: SharedStore) -> Progress:
    count, before = 0, ""
    yield "jobs", count
    while page := store.job_files.search(JobFilter(before=before, limit=_SLICE)):
        writes = (write for job in page for write in _writes_of(store, job.jid))
        while some := list(islice(writes, _SLICE)):
            for result in store.job_rows.write(some):
                if isinstance(result, Exception):
                    raise result
        count, before = count + len(page), page[-1].jid
        yield "jobs", count


def drop_superseded_files(store: SharedStore) -> None:
    """On its own again, this master must not take up an old AES key, or send a held job or a step again."""
    runs = FileRunStore(store.process.state_dir)
    for jid in runs.jids(is_open=True):
        if store.runs.read(jid, 0).records:
            runs.drop(jid)
    FileSecretStore(store.process.cachedir, store.process.state_dir).drop()
    files = FileHeldStore(store.process.state_dir)
    if held := files.load()[0]:
        stored = store.records.get(RecordKind.HELD, [each.job.jid for each in held])
        files.save([replace(each, owed={}) for each, record in zip(held, stored, strict=True) if record.position])


def download_held(store: SharedStore) -> Progress:
    files = FileHeldStore(store.process.state_dir)
    held, _ = store.held.load()
    files.save(held)
    yield "held jobs", len(held)
    yield "runs", copy_runs(store.runs, FileRunStore(store.process.state_dir))


def download_jobs(store: SharedStore) -> Progress:
    position, end, count = 0, store.log.head(0, 0).position, 0
    yield "jobs", count
    while position < end:
        after, position = position, store.log.reach(position, end)
        writes = [changed.write for changed in store.job_rows.changes(after, position)]
        for result in store.job_files.write(writes):
            if isinstance(result, Exception):
                raise result
        count += sum(isinstance(write, JobWrite) for write in writes)
        yield "jobs", count


def _upload(store: SharedStore, what: str, records: Iterable[Record]) -> Progress:
    waiting, count = iter(records), 0
    yield what, count
    while some := list(islice(waiting, _SLICE)):
        store.records.put([record._replace(position=NO_ROW) for record in some])
        count += len(some)
        yield what, count


def _values(replica: Replica) -> Iterator[Record]:
    for name in replica.names():
        with contextlib.suppress(Unsettled):
            if (value := replica.read(name)) is not None:
                yield Record(replica.kind, name, value)


def _documents(store: SharedStore) -> Iterator[Record]:
    files = store.minion_files
    for minion in {*store.key_files.stamps(KeyState.ACCEPTED), *files.holders(Document.FORMER_KEY)}:
        for document in Document:
            (value,) = files.read(document, [minion])
            if value is not None and not isinstance(value, StorageError):
                yield Record(RecordKind.MINION, document_name(document, minion), value)


def _writes_of(store: SharedStore, jid: str) -> Iterator[Write]:
    if (job := store.job_files.job(jid)) is None:
        return
    load = pack(job.load)
    yield JobWrite(jid, load, job.minions, replace=False)
    for minion, result in store.job_files.returns(jid).items():
        out = result.pop("out", "")
        if is_minion_id(minion):  # Salt takes folder names that are no text.
            yield ReturnWrite(jid, minion, pack(result), load, out if isinstance(out, str) else "", job.endtime)
