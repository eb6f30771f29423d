"""Held jobs, shared. A change applies only to the version that it was made from, so one master alone sends a job."""

from collections.abc import Sequence
from dataclasses import replace

from tmaster.errors import BadMessage
from tmaster.storage.held import HeldJob
from tmaster.wire.codec import pack, unpack
from tmaster.wire.job import Job
from tmaster.wire.names import is_jid

from .records import Kind, Record, Records


def held_in(record: Record) -> HeldJob | None:
    if record.value is None:
        return None
    job, held_at, expires, owed = unpack(record.value)
    return HeldJob(Job.from_wire(job), held_at, expires, owed, record.position)


def record_of(held: HeldJob) -> Record:
    if not is_jid(held.job.jid):
        raise BadMessage(f"{held.job.jid!r:.80} is not a job id")
    value = pack([held.job.to_wire(), held.held_at, held.expires, held.owed]) if held.owed else None
    return Record(Kind.HELD, held.job.jid, value, held.version)


class SharedHeldStore:
    def __init__(self, records: Records) -> None:
        self._records = records

    def load(self) -> tuple[list[HeldJob], list[str]]:
        return sorted(filter(None, map(held_in, self._records.every(Kind.HELD))), key=lambda held: held.held_at), []

    def save(self, jobs: Sequence[HeldJob]) -> Sequence[HeldJob]:
        position = self._records.put([record_of(held) for held in jobs])
        return [replace(held, version=position) for held in jobs]
