"""The job store of a master in a cluster: the database, and Salt's folders as a copy for stock tools."""

import threading
from collections.abc import Sequence

from twisted.logger import Logger

from tmaster.errors import StorageError
from tmaster.sansio.wire.fields import Load
from tmaster.storage.jobs import JobFilter, JobStore, ReturnWrite, StoredJob, Write

from .jobs import PostgresJobStore


class SharedJobStore:
    """`salt-run` stores its own calls in the folders alone, so a look-up by jid also tries those."""

    _log = Logger()

    def __init__(self, database: PostgresJobStore, files: JobStore) -> None:
        self._database = database
        self._files = files
        self._expiring = threading.Lock()
        self._is_failing = False
        # The tags of the events that were stored with their returns, and so need no relay.
        self.stored_events: set[str] = set()

    def open(self) -> None:
        self._database.open()
        self._files.open()

    def write(self, writes: Sequence[Write]) -> list[bool | Exception]:
        results = self._database.write(writes)
        stored = [write for write, result in zip(writes, results, strict=True) if result is True]
        self.stored_events.update(
            f"salt/job/{write.jid}/ret/{write.minion}"
            for write in stored
            if isinstance(write, ReturnWrite) and write.details and write.jid not in self._database.unkept
        )
        self.copy(stored)
        return results

    def copy(self, writes: Sequence[Write]) -> None:
        """They are safe in the database, so a full disk here costs only the view of stock tools."""
        try:
            results = self._files.write(writes) if writes else []
        except StorageError as error:
            results = [error]
        failure = next((result for result in results if isinstance(result, Exception)), None)
        if failure and not self._is_failing:
            self._log.error("stock tools on this master will miss some jobs: {error}", error=failure)
        self._is_failing = failure is not None

    def job(self, jid: str) -> StoredJob | None:
        return self._database.job(jid) or self._files.job(jid)

    def summaries(self, jids: Sequence[str]) -> list[StoredJob]:
        return self._database.summaries(jids)

    def returned(self, jid: str) -> dict[str, int]:
        return self._database.returned(jid) or self._files.returned(jid)

    def packed_returns(self, jid: str) -> dict[str, Load]:
        return self._database.packed_returns(jid) or self._files.packed_returns(jid)

    def returns(self, jid: str, minions: Sequence[str] | None = None) -> dict[str, Load]:
        return self._database.returns(jid, minions) or self._files.returns(jid, minions)

    def search(self, wanted: JobFilter) -> list[StoredJob]:
        return self._database.search(wanted)

    def expire(self, before: float, limit: int) -> int:
        self.expire_copies(before, limit)
        return self._database.expire(before, limit)

    def expire_copies(self, before: float, limit: int) -> int:
        with self._expiring:
            return self._files.expire(before, limit)

    def checkpoint(self) -> None:
        self._files.checkpoint()

    def close(self) -> None:
        self._database.close()
        self._files.close()
