"""The record of a cluster."""

import contextlib
from collections.abc import Iterator

from tmaster.storage.record.sql import Statements

from .database import Database

_WRITING_LOCK = 0x746D7263  # Any number that no other user of the database has.


class SharedRecord:
    def __init__(self, database: Database) -> None:
        self._database = database

    @contextlib.contextmanager
    def transaction(self, *, writes: bool) -> Iterator[Statements]:
        with self._database.transaction() as query:
            if writes:
                query("SELECT pg_advisory_xact_lock(%s)", [_WRITING_LOCK])
            yield lambda sql, values=(): query(sql.replace("?", "%s"), values)

    def close(self) -> None:
        """The connections are the cluster's."""
