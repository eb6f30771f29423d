"""Runs, shared. Each record of a log is a row that only one master can add, so two leaders never both send a step."""

from tmaster.errors import BadMessage
from tmaster.sansio.wire.names import is_jid
from tmaster.storage.runs import PAGE_BYTES, Page

from .records import NO_VALUE, Record, RecordKind, Records

_INDEXES = {True: RecordKind.OPEN_RUN, False: RecordKind.ENDED_RUN}


class SharedRunStore:
    def __init__(self, records: Records) -> None:
        self._records = records

    def append(self, jid: str, position: int, record: bytes, *, is_open: bool) -> int:
        index = [Record(kind, jid, b"" if holds_open == is_open else None) for holds_open, kind in _INDEXES.items()]
        self._records.put([Record(RecordKind.RUN, _name(jid, position), record, NO_VALUE), *index])
        return position + 1

    def read(self, jid: str, position: int) -> Page:
        found = self._records.between(RecordKind.RUN, _name(jid, position), f"{jid}/~", PAGE_BYTES)
        return Page([(position + place, one.value or b"") for place, one in enumerate(found)], position + len(found))

    def jids(self, *, is_open: bool) -> list[str]:
        return self._records.names(_INDEXES[is_open])

    def expire(self, before: float) -> None:
        self._records.forget_logs(RecordKind.ENDED_RUN, RecordKind.RUN, before)


def _name(jid: str, position: int) -> str:
    if not is_jid(jid):
        raise BadMessage(f"{jid!r:.80} is not a job id")
    return f"{jid}/{position:010}"
