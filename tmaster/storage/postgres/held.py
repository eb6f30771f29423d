"""Held jobs, shared. A change applies only to the version that it was made from, so one master alone sends a job."""

from collections.abc import Sequence
from dataclasses import replace

from tmaster.errors import BadMessage
from tmaster.sansio.wire.codec import pack, unpack
from tmaster.sansio.wire.job import Job
from tmaster.sansio.wire.names import is_jid
from tmaster.storage.held import StoredHeldJob

from .records import Record, RecordKind, Records


def held_in(record: Record) -> StoredHeldJob | None:
    if record.value is None:
        return None
    job, held_at, expires, owed = unpack(record.value)
    return StoredHeldJob(Job.from_wire(job), held_at, expires, owed, record.position)


def record_of(held: StoredHeldJob) -> Record:
    if not is_jid(held.job.jid):
        raise BadMessage(f"{held.job.jid!r:.80} is not a job id")
    value = pack([held.job.to_wire(), held.held_at, held.expires, held.owed]) if held.owed else None
    return Record(RecordKind.HELD, held.job.jid, value, held.version)


class SharedHeldStore:
    def __init__(self, records: Records) -> None:
        self._records = records

    def load(self) -> tuple[list[StoredHeldJob], list[str]]:
        return sorted(
            filter(None, map(held_in, self._records.every(RecordKind.HELD))), key=lambda held: held.held_at
        ), []

    def save(self, jobs: Sequence[StoredHeldJob]) -> Sequence[StoredHeldJob]:
        position = self._records.put([record_of(held) for held in jobs])
        return [replace(held, version=position) for held in jobs]
