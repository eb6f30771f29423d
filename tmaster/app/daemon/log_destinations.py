"""Where log lines go: a file or syslog. Salt's formats and rotation are those of `logging`, so its handlers serve."""

import contextlib
import logging
import logging.handlers
import os
import queue
import socket
import threading
from pathlib import Path
from typing import Any

from tmaster.app.accounts import Account
from tmaster.config.logs import LogConfig, Syslog
from tmaster.storage.files.disk import make_folder

MAX_SYSLOG_BACKLOG = 10_000
_SYSLOG_SECONDS = 5


def open_log(destination: Path | Syslog, config: LogConfig, account: Account | None) -> logging.Handler:
    if isinstance(destination, Syslog):
        return SyslogHandler(destination)
    is_new_folder = not destination.parent.exists()
    make_folder(destination.parent, 0o755)
    if account and is_new_folder:
        os.chown(destination.parent, account.uid, account.gid)
    handler: logging.FileHandler
    if config.log_rotate_max_bytes and config.log_rotate_backup_count:
        handler = _RotatingFile(destination, "a", config.log_rotate_max_bytes, config.log_rotate_backup_count)
    else:
        handler = _WatchedFile(destination)
    # Not through a link: the account may have planted it, to be handed one of root's files.
    if account and handler.stream:
        opened = os.fstat(handler.stream.fileno())
        if os.path.samestat(opened, destination.lstat()) and destination.is_file() and opened.st_nlink == 1:
            os.fchown(handler.stream.fileno(), account.uid, account.gid)
    return handler


class _PrivateFile(logging.FileHandler):
    def _open(self) -> Any:
        return open(self.baseFilename, "a", encoding="utf-8", opener=lambda path, flags: os.open(path, flags, 0o640))

    def handleError(self, record: logging.LogRecord) -> None:
        raise  # To the observer. The default prints to stderr, which leads back to the log.


class _RotatingFile(_PrivateFile, logging.handlers.RotatingFileHandler):
    pass


class _WatchedFile(_PrivateFile, logging.handlers.WatchedFileHandler):
    pass


class SyslogHandler(logging.Handler):
    """Sends from a thread, since a syslog server may stall. Lines past the backlog, or with no server, are lost."""

    def __init__(self, syslog: Syslog) -> None:
        super().__init__()
        self._syslog = syslog
        self._backlog: queue.Queue[bytes | None] = queue.Queue(MAX_SYSLOG_BACKLOG)
        self._thread = threading.Thread(target=self._send_all, name="syslog", daemon=True)
        self._socket: socket.socket | None = None
        self._error: OSError | None = None

    def start(self) -> None:
        """Call after the fork. Earlier lines wait."""
        self._thread.start()

    def emit(self, record: logging.LogRecord) -> None:
        codes = logging.handlers.SysLogHandler
        priority = codes.facility_names[self._syslog.facility] * 8 + codes.priority_names[record.levelname.lower()]
        try:
            self._backlog.put_nowait(f"<{priority}>{self.format(record)}".encode()[:8000])
        except queue.Full:
            raise OSError("the syslog server does not keep up") from None
        if self._error:
            raise OSError(f"syslog: {self._error}")

    def close(self) -> None:
        if self._thread.is_alive():
            with contextlib.suppress(queue.Full):
                self._backlog.put_nowait(None)
                self._thread.join(_SYSLOG_SECONDS)
        super().close()

    def _send_all(self) -> None:
        while (line := self._backlog.get()) is not None:
            try:
                self._socket = self._socket or self._connect()
                self._socket.sendall(line + b"\n" if self._socket.type == socket.SOCK_STREAM else line)
                self._error = None
            except OSError as error:
                self._error = error
                self._disconnect()
        self._disconnect()

    def _connect(self) -> socket.socket:
        address = self._syslog.address
        candidates: list[tuple[int, int, Any]]
        if isinstance(address, str):
            candidates = [(socket.AF_UNIX, kind, address) for kind in (socket.SOCK_DGRAM, socket.SOCK_STREAM)]
        else:
            wanted = socket.SOCK_STREAM if self._syslog.scheme == "tcp" else socket.SOCK_DGRAM
            candidates = [(found[0], found[1], found[4]) for found in socket.getaddrinfo(*address, type=wanted)]
        code = 0
        for family, kind, target in candidates:
            connection = socket.socket(family, kind)
            connection.settimeout(_SYSLOG_SECONDS)
            if (code := connection.connect_ex(target)) == 0:
                return connection
            connection.close()
        raise OSError(code, os.strerror(code))

    def _disconnect(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None
