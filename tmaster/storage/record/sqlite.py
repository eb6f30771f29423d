"""The record of a single master. Its user calls it from one thread at a time."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

from tmaster.errors import StorageError
from tmaster.storage.files.disk import make_folder

from .sql import RecordLost, Statements

VERSION = 1
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB")


class SqliteRecord:
    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / "record.sqlite"
        self._connection: sqlite3.Connection | None = None
        self._inode = 0

    @contextlib.contextmanager
    def transaction(self, *, writes: bool) -> Iterator[Statements]:
        try:
            if self._connection and not (self._path.exists() and self._path.stat().st_ino == self._inode):
                self._discard("was removed")
            connection = self._connection = self._connection or self._open()
            with connection:
                connection.execute("BEGIN")
                yield lambda sql, values=(): connection.execute(sql, values).fetchall()
        except (sqlite3.Error, OSError) as error:
            if getattr(error, "sqlite_errorname", "").startswith(_DAMAGE):
                self._discard(f"is damaged ({error})")
            raise StorageError(f"cannot use {self._path}: {error}") from None

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _discard(self, what: str) -> None:
        self.close()
        for suffix in ("", "-wal", "-shm"):
            with contextlib.suppress(OSError):
                os.unlink(f"{self._path}{suffix}")
        raise RecordLost(f"{self._path} {what}")

    def _open(self) -> sqlite3.Connection:
        make_folder(self._path.parent, 0o700)
        self._path.touch(0o600)
        self._inode = self._path.stat().st_ino
        connection = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
        try:
            [(version,)] = connection.execute("PRAGMA user_version")
            if version > VERSION:
                raise StorageError(f"{self._path} is from a newer tmaster")
            if not version:  # An empty record is worth no sync.
                schema = files(__package__).joinpath("schema.sql").read_text()
                connection.executescript(
                    f"PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL; BEGIN; {schema} COMMIT;"
                )
            connection.executescript("PRAGMA synchronous = NORMAL; PRAGMA case_sensitive_like = ON;")
        except BaseException:
            connection.close()
            raise
        return connection
