"""Connections to PostgreSQL. Every call blocks, may come from any thread, and raises StorageError."""

import contextlib
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from importlib.resources import files
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from tmaster.errors import StorageError

SCHEMA = "tmaster"
STATEMENT_SECONDS = 15
OLDEST_SERVER = 14
_START_LOCK = 0x746D6173746572  # "tmaster"
# A dead server or path is noticed within seconds. The URL may say otherwise.
_DEFAULTS = {
    "application_name": "tmaster",
    "connect_timeout": "3",
    "keepalives_idle": "2",
    "keepalives_interval": "1",
    "keepalives_count": "3",
    "tcp_user_timeout": "5000",
    "target_session_attrs": "read-write",
}
# Set after connecting, since a pooler refuses them as options.
_SETTINGS = f"""
    SET search_path = {SCHEMA}; SET client_encoding = 'UTF8'; SET statement_timeout = {STATEMENT_SECONDS * 1000};
    -- Plans are chosen while the tables are nearly empty, and must still fit when they are not.
    SET jit = off; SET enable_seqscan = off;
    -- Whatever the site's defaults, writers queue for one row, and a commit is on disk.
    SET default_transaction_isolation = 'read committed'; SET lock_timeout = 0; SET idle_session_timeout = 0;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
    -- The server would otherwise keep the locks of a vanished machine for two hours.
    SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 3;
    SET tcp_user_timeout = {STATEMENT_SECONDS * 1000}
""".encode()

Row = tuple[Any, ...]
Connection = psycopg.Connection[Row]


class Database:
    """There is a connection for each thread that needs one at the same time, so the thread pools bound them.

    psycopg-pool is not used: it has threads and a back-off of its own, and cannot end a call to a frozen server.
    """

    def __init__(self, url: str) -> None:
        self._url = url
        self._lock = threading.Lock()
        self._idle: list[Connection] = []
        self._busy: dict[Connection, float] = {}
        self.run = secrets.randbits(62) + 1  # Names this master until it stops.
        self.failures = 0  # Calls that lost their connection, or got none.

    def query(self, sql: str, values: Sequence[object] = ()) -> list[Row]:
        """One statement, which is its own transaction."""
        with self._reporting(), self._borrowed() as connection:
            cursor = connection.execute(sql.encode(), values, binary=True)
            return cursor.fetchall() if cursor.description else []

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Callable[[str, Sequence[object]], list[Row]]]:
        """Gives a `query` whose statements stand or fall together."""

        def query(sql: str, values: Sequence[object]) -> list[Row]:
            cursor = connection.execute(sql.encode(), values or None, prepare=False)
            return cursor.fetchall() if cursor.description else []

        with self._reporting(), self._borrowed() as connection, connection.transaction():
            yield query

    @contextlib.contextmanager
    def starting(self) -> Iterator[None]:
        """Brings the schema up to date. Masters take turns in this block."""
        with self._reporting(), self._connect() as connection:
            connection.execute("SET statement_timeout = 0")
            connection.execute("SELECT pg_advisory_lock(%s)", [_START_LOCK])
            _migrate(connection)
            yield

    def listen(self) -> "Notifications":
        with self._reporting():
            connection = self._connect(b"; LISTEN tmaster")
        return Notifications(connection, self.run)

    def end_stuck_calls(self) -> None:
        """A frozen server or proxy keeps the connection alive and never answers. It does not block."""
        with self._lock:
            for connection, since in self._busy.items():
                if time.monotonic() - since > STATEMENT_SECONDS + 2:
                    with contextlib.suppress(OSError, psycopg.Error), _socket_of(connection) as line:
                        line.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
        for connection in idle:
            connection.close()

    def _connect(self, more: bytes = b"") -> Connection:
        try:
            given = conninfo_to_dict(self._url)
        except psycopg.ProgrammingError:  # Its message quotes the text, with any password.
            raise StorageError("tmaster.database is not a valid PostgreSQL URL") from None
        parameters: dict[str, Any] = {**_DEFAULTS, **given}
        connection: Connection = psycopg.connect(autocommit=True, **parameters)
        try:
            _check_server(connection.info)
            with self._watched(connection):  # A pooler accepts a connection though its server is gone.
                connection.execute(_SETTINGS + more)
        except BaseException:
            connection.close()
            raise
        return connection

    @contextlib.contextmanager
    def _borrowed(self) -> Iterator[Connection]:
        with self._lock:
            connection = self._idle.pop() if self._idle else None
        connection = connection or self._connect()
        try:
            with self._watched(connection):
                yield connection
        finally:
            with self._lock:
                if not connection.closed:
                    self._idle.append(connection)

    @contextlib.contextmanager
    def _watched(self, connection: Connection) -> Iterator[None]:
        with self._lock:
            self._busy[connection] = time.monotonic()
        try:
            yield
        finally:
            with self._lock:
                del self._busy[connection]

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            if isinstance(error, psycopg.OperationalError | psycopg.errors.ReadOnlySqlTransaction):
                self.failures += 1
                self.close()  # After a restart or a failover, the idle ones are as useless.
            # The first line only: the details can quote what was being stored.
            raise StorageError(f"database: {str(error).strip().partition(chr(10))[0]}") from None


class Notifications:
    """A connection that becomes readable when something is written. Its methods do not block."""

    def __init__(self, connection: Connection, run: int) -> None:
        self._connection = connection
        self._own = str(run).encode()
        # libpq closes its own when the server goes, and the reactor must not be left with a closed one.
        self.descriptor = os.dup(connection.fileno())

    def has_news(self) -> bool:
        found = False
        try:
            self._connection.pgconn.consume_input()
            while notification := self._connection.pgconn.notifies():
                found |= notification.extra != self._own
        except psycopg.Error:
            raise StorageError("database: the connection was closed") from None
        return found

    def close(self) -> None:
        os.close(self.descriptor)
        self._connection.close()


def _check_server(server: psycopg.ConnectionInfo) -> None:
    if (version := server.server_version // 10_000) < OLDEST_SERVER:
        raise StorageError(f"the database is PostgreSQL {version}; tmaster needs {OLDEST_SERVER} or later")
    # In any other, one minion's text could fail the statement that stores everyone's returns.
    if (encoding := server.parameter_status("server_encoding")) != "UTF8":
        raise StorageError(f"the database has the encoding {encoding}; create it with UTF8")


def _socket_of(connection: Connection) -> socket.socket:
    return socket.socket(fileno=os.dup(connection.fileno()))


def _migrate(connection: Connection) -> None:
    steps = sorted(files(__package__).joinpath("schema").iterdir(), key=lambda step: step.name)
    with connection.transaction():
        # Asked first, since even IF NOT EXISTS needs the right to create schemas.
        if not connection.execute("SELECT FROM pg_namespace WHERE nspname = %s", [SCHEMA]).rowcount:
            connection.execute(f"CREATE SCHEMA {SCHEMA}".encode())
        connection.execute("CREATE TABLE IF NOT EXISTS migrations (number integer PRIMARY KEY, at timestamptz)")
        ((applied,),) = connection.execute("SELECT coalesce(max(number), 0) FROM migrations")
        if applied > len(steps):
            raise StorageError(f"the database has schema {applied}, from a newer tmaster; this one knows {len(steps)}")
        for number, step in enumerate(steps[applied:], applied + 1):
            connection.execute(step.read_bytes())
            connection.execute("INSERT INTO migrations VALUES (%s, now())", [number])
