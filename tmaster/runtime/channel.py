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
from collections.abc import Callable, Iterable, Mapping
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
    """Threads that custom modules start may log and ask too."""

    def __init__(self, pack: Callable[[Any], bytes], unpack: Callable[[bytes], Any]) -> None:
        self._pack = pack
        self._unpack = unpack
        self._input = os.fdopen(FROM_MASTER, "rb")
        self._output = os.fdopen(TO_MASTER, "wb")
        self._sending = threading.RLock()
        self._asking = threading.RLock()  # Packing the master's grains may first have to ask for them.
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
            os._exit(0)  # The master has dismissed us. Threads of custom modules must not keep us alive.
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


class LogHandlers:
    """The other way: gives the master's log to the handlers that modules of the kind `log_handlers` set up."""

    def __init__(self) -> None:
        self._set_up: dict[str, Any] = {}  # Kept, since a function that Salt has loaded holds its module's dunders.
        self._handlers: list[logging.Handler] = []

    def deliver(self, setups: Mapping[str, Any], records: Iterable[Mapping[str, Any]]) -> list[str]:
        """`setups` has each module's `setup_handlers`, or why it has none. Returns the problems that are new."""
        logging.disable()  # What a handler logs would go to the master, and come back.
        try:
            problems = [self._add(name, setup) for name, setup in setups.items() if name not in self._set_up]
            for record in map(logging.makeLogRecord, records):
                for handler in self._handlers:
                    try:
                        if record.levelno >= handler.level:
                            handler.handle(record)
                    except Exception:  # noqa: BLE001 (the other handlers are still served)
                        handler.handleError(record)
            for handler in self._handlers:
                handler.flush()
        finally:
            logging.disable(logging.NOTSET)
        return [problem for problem in problems if problem]

    def _add(self, name: str, setup: Any) -> str:
        self._set_up[name] = setup
        if isinstance(setup, str):
            return f"{name}: {setup}"
        own = logging.root.handlers[:]
        try:
            made = setup()
            made = list(made) if isinstance(made, Iterable) else [made]
            made += [handler for handler in logging.root.handlers if handler not in own]  # Salt allows that too.
        except Exception as error:  # noqa: BLE001 (it is a custom module)
            return f"{name}: setup_handlers raised {type(error).__name__}: {error}"
        finally:
            logging.root.handlers[:] = own
        self._handlers += [handler for handler in dict.fromkeys(made) if isinstance(handler, logging.Handler)]
        return ""
