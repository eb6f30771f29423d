"""The worker's end of its pipes. The Salt helper loads this file too, so it imports nothing of tmaster's.

A frame is a four-byte length and that many bytes. A message is a msgpack list that starts with its kind. The master
sends each in one frame. A worker sends frames of PIECE_BYTES and then a shorter one, since Twisted's
Int32StringReceiver takes quadratic time over a long frame. A worker runs one call at a time.

    master:  ["settings", name, value]   ["call", task, payload]   ["answer", value]   ["refusal", kind, message]
    worker:  ["ready"]   ["result", value]   ["error", kind, message]   ["ask", name, payload]
             ["log", level, logger, text]   ["retiring"]
"""

import contextlib
import fcntl
import logging
import os
import resource
import signal
import threading
from collections.abc import Callable
from typing import Any

FROM_MASTER = 3
TO_MASTER = 4
LIFELINE = 5  # Never written to. It closes when the master dies.
LENGTH_BYTES = 4
PIECE_BYTES = 32 * 2**10
MAX_MESSAGE_BYTES = 256 * 2**20
MAX_LOG_CHARACTERS = 20_000
NICENESS = 5


def settle(memory_bytes: int) -> None:
    """Caps this process, and makes it lead a group that ends with the master, however the master ends."""
    os.setsid()
    _give_way()
    for descriptor in (FROM_MASTER, TO_MASTER, LIFELINE):
        os.set_inheritable(descriptor, False)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.set_inheritable(0, True)  # It was closed, so `open` took its number and `dup2` did nothing.
    # Closing the pipe sends SIGIO to the whole group, and that signal ends a process.
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    fcntl.fcntl(LIFELINE, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(LIFELINE, fcntl.F_SETFL, os.O_ASYNC)
    _, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if memory_bytes and (hard == resource.RLIM_INFINITY or memory_bytes < hard):
        resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, hard))


def _give_way() -> None:
    """When the cores are full, the master's quick answers come before renders."""
    os.nice(NICENESS)
    # Outside a cgroup, Linux may share the cores among sessions first, and each worker leads one.
    with contextlib.suppress(OSError), open("/proc/self/autogroup", "w") as group:
        group.write(str(NICENESS))


class Channel:
    """Threads that site code starts may log and ask too."""

    def __init__(self, pack: Callable[[Any], bytes], unpack: Callable[[bytes], Any]) -> None:
        self._pack = pack
        self._unpack = unpack
        self._input = os.fdopen(FROM_MASTER, "rb")
        self._output = os.fdopen(TO_MASTER, "wb")
        self._sending = threading.RLock()
        self._asking = threading.Lock()
        self._pid = os.getpid()
        self._memory = os.open("/proc/self/statm", os.O_RDONLY) if os.path.exists("/proc/self/statm") else None

    @property
    def is_ours(self) -> bool:
        """False in a forked child, whose frames would mix with its parent's."""
        return os.getpid() == self._pid

    def send(self, *message: Any) -> None:
        packed = self._pack(message)
        if len(packed) > MAX_MESSAGE_BYTES:
            raise ValueError(f"the result is larger than {MAX_MESSAGE_BYTES} bytes")
        with self._sending:
            for start in range(0, len(packed) + 1, PIECE_BYTES):
                piece = packed[start : start + PIECE_BYTES]
                self._output.write(len(piece).to_bytes(LENGTH_BYTES, "big") + piece)
            self._output.flush()

    def conclude(self, memory_bytes: int, *message: Any) -> None:
        """Ends a call. A worker that holds half of its cap asks to be replaced, before leaks make calls fail."""
        if memory_bytes and self._memory is not None:
            data_pages = int(os.pread(self._memory, 200, 0).split()[5])
            if data_pages * resource.getpagesize() > memory_bytes // 2:
                self.send("retiring")
        self.send(*message)

    def receive(self) -> list[Any]:
        header = self._input.read(LENGTH_BYTES)
        if len(header) < LENGTH_BYTES:
            os._exit(0)  # The master has dismissed us. Threads of site code must not keep us alive.
        message: list[Any] = self._unpack(self._input.read(int.from_bytes(header, "big")))
        return message

    def ask(self, name: str, payload: Any) -> list[Any]:
        if not self.is_ours:
            raise RuntimeError("a forked process cannot call the master")
        with self._asking:
            self.send("ask", name, payload)
            return self.receive()


class LogForwarder(logging.Handler):
    """Sends what `logging` is given to the master's log."""

    def __init__(self, channel: Channel) -> None:
        super().__init__()
        self._channel = channel

    def emit(self, record: logging.LogRecord) -> None:
        try:
            text = self.format(record)[:MAX_LOG_CHARACTERS]
        except (TypeError, ValueError):
            text = str(record.msg)[:MAX_LOG_CHARACTERS]
        if self._channel.is_ours:
            self._channel.send("log", record.levelno, record.name, text)
        elif record.levelno >= logging.WARNING:
            os.write(2, text.encode(errors="replace") + b"\n")
