"""Jobs and returns in PostgreSQL."""

import itertools
import json
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from tmaster.errors import StorageError
from tmaster.sansio.wire.codec import pack, unpack
from tmaster.sansio.wire.fields import Load
from tmaster.sansio.wire.names import is_minion_id
from tmaster.storage.jobs import JobFilter, JobWrite, ReturnWrite, StoredJob, Write, names_in, with_packed_return

from .database import Database, Row

RETURNS_PER_DELETE = 5000
_SEARCH_PAGE = 500
_MAX_STATEMENT_BYTES = 2**20  # Larger ones cost both sides twice the CPU for each byte.
_MAX_NAME = 250  # An index entry has a few thousand bytes.
_MAX_FUNCTIONS = 1000
_MAX_IN_DOUBT = 1000  # The first are those that can have been stored. Later ones found no connection.
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_RETURN_COLUMNS = "position, jid, minion, result, details, extras"
_ENDTIME = "(SELECT extras FROM returns WHERE returns.jid = jobs.jid AND extras <> '' ORDER BY position DESC LIMIT 1)"


class Changed(NamedTuple):
    position: int
    write: JobWrite | ReturnWrite


class PostgresJobStore:
    def __init__(self, database: Database, now: Callable[[], float] = time.time) -> None:
        self._database = database
        self._now = now
        self._closing = threading.Event()
        self._tickets = itertools.count(1)
        self._in_doubt: list[tuple[int, set[str]]] = []  # The ticket and jobs of each write whose answer was lost.
        self.unkept: frozenset[str] = frozenset()  # The `nocache` jobs of the last write.

    def open(self) -> None:
        self._closing.clear()

    def write(self, writes: Sequence[Write]) -> list[bool | Exception]:
        results: list[bool | Exception] = []
        self.unkept = frozenset()
        for some in _slices(writes):
            try:
                results += self._write(some)
            except StorageError as error:
                results += [error] * len(some)
        return results

    def job(self, jid: str) -> StoredJob | None:
        rows = self._database.query(f"SELECT jid, load, {_ENDTIME}, minions FROM jobs WHERE jid = %s", [jid])
        return _job(*rows[0]) if rows and rows[0][1] is not None else None

    def summaries(self, jids: Sequence[str]) -> list[StoredJob]:
        query = f"SELECT jid, load, {_ENDTIME} FROM jobs WHERE jid = ANY (%b::text[]) AND load IS NOT NULL"
        return [job for row in self._database.query(query, [list(jids)]) if (job := _job(*row))]

    def returned(self, jid: str) -> dict[str, int]:
        return dict(sorted(self._database.query("SELECT minion, length(result) FROM returns WHERE jid = %s", [jid])))

    def packed_returns(self, jid: str) -> dict[str, Load]:
        minions = list(self.returned(jid))
        parts = (minions[start : start + 100] for start in range(0, len(minions), 100))
        return {id: found for some in parts for id, found in self.returns(jid, some, with_packed_return).items()}

    def returns(
        self, jid: str, minions: Sequence[str] | None = None, read: Callable[[bytes], Load] = unpack
    ) -> dict[str, Load]:
        some, ids = (
            ("", []) if minions is None else ("AND minion = ANY (%b::text[])", [list(filter(is_minion_id, minions))])
        )
        query = f"SELECT minion, result, extras FROM returns WHERE jid = %s {some} ORDER BY minion"
        rows = self._database.query(query, [jid, *ids])
        found = {minion: read(result) for minion, result, _ in rows}
        for minion, _, extras in rows:
            if extras and (out := unpack(extras)[0]):
                found[minion]["out"] = out
        return found

    def search(self, wanted: JobFilter) -> list[StoredJob]:
        return list(itertools.islice(filter(wanted.admits_details, self._candidates(wanted)), wanted.limit))

    def expire(self, before: float, limit: int) -> int:
        oldest = "SELECT jid FROM jobs WHERE touched < %s ORDER BY touched LIMIT %s"
        jids = [jid for (jid,) in self._database.query(oldest, [before, limit])]
        while jids and not self._closing.is_set():
            ((count,),) = self._database.query(
                "WITH gone AS (DELETE FROM returns WHERE ctid = ANY (ARRAY("
                "  SELECT returns.ctid FROM jobs JOIN returns USING (jid)"
                f" WHERE jid = ANY (%b::text[]) AND touched < %s LIMIT {RETURNS_PER_DELETE}"
                ")) RETURNING 1) SELECT count(*) FROM gone",
                [jids, before],
            )
            if count < RETURNS_PER_DELETE:
                delete = "DELETE FROM jobs WHERE jid = ANY (%b::text[]) AND touched < %s RETURNING 1"
                return len(self._database.query(delete, [jids, before]))
        return 0

    def checkpoint(self) -> None:
        """PostgreSQL sees to that."""

    def close(self) -> None:
        self._closing.set()

    def changes(self, after: int, upto: int) -> list[Changed]:
        """What other masters stored: the jobs, and then the returns in their order."""
        span, values = "position > %s AND position <= %s AND run <> %s", [after, upto, self._database.run]
        jobs = self._database.query(
            f"SELECT position, jid, load, minions, nocache FROM jobs WHERE {span} AND load IS NOT NULL", values
        )
        returns = self._database.query(f"SELECT {_RETURN_COLUMNS} FROM returns WHERE {span} ORDER BY 1", values)
        return [*(Changed(position, JobWrite(*job)) for position, *job in jobs), *map(_changed_return, returns)]

    def settle(self) -> list[Changed]:
        """The returns that were stored after all, by a write that seemed to fail."""
        if not (doubts := self._in_doubt[:]):
            return []
        self._database.query("SELECT FROM head FOR UPDATE")  # Waits for any that is still under way.
        rows = self._database.query(
            f"SELECT {_RETURN_COLUMNS} FROM returns"
            " WHERE jid = ANY (%b::text[]) AND run = %s AND ticket = ANY (%b::bigint[])",
            [list({jid for _, jids in doubts for jid in jids}), self._database.run, [ticket for ticket, _ in doubts]],
        )
        del self._in_doubt[: len(doubts)]
        return list(map(_changed_return, rows))

    def _write(self, writes: Sequence[Write]) -> list[bool]:
        jobs: list[tuple[dict[str, Any], bytes | None]] = []
        first: dict[tuple[str, str], ReturnWrite] = {}
        jids: set[str] = set()
        for write in writes:
            if isinstance(write, ReturnWrite):
                first.setdefault((write.jid, write.minion), write)
                if write.jid not in jids:
                    jids.add(write.jid)
                    jobs.append(_job_row(JobWrite(write.jid, write.load, [write.minion], replace=False)))
            elif isinstance(write, JobWrite):
                jobs.append(_job_row(write))
            else:
                jobs.append(_job_row(JobWrite(write.jid, b"", write.minions)))
        returns = list(first.values())
        repeated, unkept = self._store(jobs, returns)
        self.unkept |= frozenset(unkept)
        for number in repeated:
            del first[returns[number - 1][:2]]
        return [not isinstance(write, ReturnWrite) or first.pop(write[:2], None) is not None for write in writes]

    def _store(self, jobs: list[tuple[dict[str, Any], bytes | None]], returns: list[ReturnWrite]) -> Row:
        ticket = next(self._tickets)
        try:
            return self._database.query(
                "SELECT * FROM store_jobs(%s::bigint, %s::bigint, %s, %s::jsonb, %b::bytea[],"
                " %b::text[], %b::text[], %b::bytea[], %b::bytea[], %b::bytea[])",
                [
                    self._database.run,
                    ticket,
                    float(self._now()),
                    json.dumps([facts for facts, _ in jobs]),
                    [load for _, load in jobs],
                    [each.jid for each in returns],
                    [each.minion for each in returns],
                    [each.result for each in returns],
                    [each.details for each in returns],
                    [_extras(each) for each in returns],
                ],
            )[0]
        except StorageError:
            if returns and len(self._in_doubt) < _MAX_IN_DOUBT:
                self._in_doubt.append((ticket, {each.jid for each in returns}))
            raise

    def _candidates(self, wanted: JobFilter) -> Iterator[StoredJob]:
        conditions, values = _conditions(wanted)
        before, size = wanted.before or "\x7f", min(wanted.limit or _SEARCH_PAGE, _SEARCH_PAGE)
        while not self._closing.is_set():
            rows = self._database.query(
                f"SELECT jid, load, {_ENDTIME} FROM jobs WHERE {conditions} AND jid < %s ORDER BY jid DESC LIMIT %s",
                [*values, _text(before), size],
            )
            for job in itertools.starmap(_job, rows):
                if wanted.admits_call(names_in(job.load.get("fun")), _user(job.load)):
                    yield job
            if len(rows) < size:
                return
            before, size = rows[-1][0], _SEARCH_PAGE


def _conditions(wanted: JobFilter) -> tuple[str, list[object]]:
    """As much of the filter as an index can answer."""
    conditions: dict[str, object] = {"load IS NOT NULL AND jid >= %s": _text(wanted.since)}
    if wanted.user is not None:
        conditions["username = %s"] = _text(wanted.user)
    if wanted.without_functions:
        conditions["NOT functions && %b::text[]"] = list(map(_text, wanted.without_functions))
    if wanted.functions and not any(set(glob) & set("*?[") for glob in wanted.functions):
        conditions["functions && %b::text[]"] = list(map(_text, wanted.functions))
    return " AND ".join(conditions), list(conditions.values())


def _slices(writes: Sequence[Write]) -> Iterator[Sequence[Write]]:
    start = size = 0
    for end, write in enumerate(writes, 1):
        if isinstance(write, ReturnWrite):
            size += len(write.result) + len(write.details)
        elif isinstance(write, JobWrite):
            size += len(write.load)
        if size >= _MAX_STATEMENT_BYTES or end == len(writes):
            yield writes[start:end]
            start, size = end, 0


def _job_row(write: JobWrite) -> tuple[dict[str, Any], bytes | None]:
    load = unpack(write.load) if write.load else {}
    facts = {
        "jid": write.jid,
        "functions": list(map(_text, names_in(load.get("fun"))[:_MAX_FUNCTIONS])),
        "username": _text(_user(load)),
        "minions": list(map(_text, write.minions)),
        "nocache": write.nocache,
        "mode": "replace" if write.replace else "keep",
    }
    return facts, write.load or None


def _job(jid: str, load: bytes, extras: bytes | None, minions: Sequence[str] = ()) -> StoredJob:
    return StoredJob(jid, unpack(load), sorted(minions), unpack(extras)[1] if extras else "")


def _extras(write: ReturnWrite) -> bytes:
    return pack([write.out, write.endtime, write.syndic]) if write.out or write.endtime or write.syndic else b""


def _changed_return(row: Row) -> Changed:
    position, jid, minion, result, details, extras = row
    # Its job comes first, unless that has changed again since. Then this stands in until it is copied.
    load = pack({"jid": jid, "fun": "unknown-function", "arg": [], "tgt": minion})
    out, endtime, syndic = unpack(extras) if extras else ("", "", "")
    return Changed(position, ReturnWrite(jid, minion, result, load, out, endtime, syndic, details))


def _user(load: Load) -> str:
    user = load.get("user")
    return user if isinstance(user, str) else "root"


def _text(value: str) -> str:
    return _NOT_TEXT.sub("\ufffd", value[:_MAX_NAME])
