"""The master's end of one worker process. `runtime/channel.py` describes the frames."""

import contextlib
import logging
import os
import pwd
import signal
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from twisted.internet.defer import Deferred
from twisted.internet.protocol import ProcessProtocol
from twisted.logger import Logger, LogLevel
from twisted.protocols.basic import Int32StringReceiver
from twisted.python.failure import Failure

from tmaster.config.installed_salt import HELPER_SCRIPT
from tmaster.errors import BadMessage
from tmaster.runtime.channel import FROM_MASTER, LIFELINE, MAX_MESSAGE_BYTES, PIECE_BYTES, TO_MASTER
from tmaster.runtime.interpreter import own_python
from tmaster.runtime.logs import ThrottledLog
from tmaster.sansio.wire.codec import unpack

REAP_SECONDS = 0.05
MAX_OUTPUT_BYTES = 2000

_DESCRIPTORS = {1: "r", 2: "r", FROM_MASTER: "w", TO_MASTER: "r", LIFELINE: "w"}
_BOOT = "from tmaster.worker.main import main; main(int(sys.argv[1]), *sys.argv[2:])"


@dataclass(frozen=True)
class Program:
    argv: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict)  # Beside the master's own.


def worker_program(memory_mb: int, more_tasks: Mapping[str, str] | None = None) -> Program:
    tasks = [f"{name}={target}" for name, target in (more_tasks or {}).items()]
    return Program(*own_python(_BOOT, str(memory_mb * 2**20), *tasks))


def helper_program(python: str, memory_mb: int) -> Program:
    """It gets four times a worker's memory: Salt itself is large, and an orchestration holds every minion's result."""
    return Program([python, str(HELPER_SCRIPT), str(4 * memory_mb * 2**20)])


class _MessageReceiver(Int32StringReceiver):
    """Joins the pieces of a worker's messages."""

    MAX_LENGTH = PIECE_BYTES

    def __init__(self, on_message: Callable[[bytes], None], on_excess: Callable[[], None]) -> None:
        self._on_message = on_message
        self._on_excess = on_excess
        self._pieces: list[bytes] = []

    def stringReceived(self, string: bytes) -> None:
        self._pieces.append(string)
        if len(string) < PIECE_BYTES:
            pieces, self._pieces = self._pieces, []
            self._on_message(b"".join(pieces))
        elif len(self._pieces) * PIECE_BYTES > MAX_MESSAGE_BYTES:
            self._on_excess()

    def lengthLimitExceeded(self, length: int) -> None:
        self._on_excess()


class WorkerProcess(ProcessProtocol):
    """`on_message` gets results, errors and questions. `on_exit` is called once, with the way the process ended."""

    _log = Logger(namespace="tmaster.site")

    def __init__(
        self,
        reactor: Any,
        log: ThrottledLog,
        on_message: Callable[["WorkerProcess", list[Any]], None],
        on_exit: Callable[["WorkerProcess", str], None],
    ) -> None:
        self.exited: Deferred[None] = Deferred()
        self.pid = 0
        self.ready = False
        self.retiring = False
        self._reactor = reactor
        self._throttled = log
        self._on_message = on_message
        self._on_exit = on_exit
        self._process: Any = None
        self._reaping: Any = None
        self._ending = ""
        self._settings: Mapping[str, bytes] = {}  # Those that it has been sent.
        self._messages = _MessageReceiver(self._dispatch, self.kill)
        self._killed = False

    def start(self, program: Program) -> None:
        environment = {**os.environ, **program.environment}
        if not os.access(environment.get("HOME", ""), os.X_OK):  # `twistd --uid` leaves root's, and git needs ours.
            with contextlib.suppress(KeyError):
                environment["HOME"] = pwd.getpwuid(os.getuid()).pw_dir
        self._process = self._reactor.spawnProcess(
            self, program.argv[0], list(program.argv), environment, childFDs=_DESCRIPTORS
        )
        self.pid = self._process.pid or 0
        self._messages.makeConnection(self._process.pipes[FROM_MASTER])

    def begin(self, settings: Mapping[str, bytes], call: bytes) -> None:
        for name, packed in settings.items():
            if self._settings.get(name) is not packed:
                self.send(packed)
        self._settings = settings
        self.send(call)

    def send(self, packed: bytes) -> None:
        self._messages.sendString(packed)

    def is_waiting(self) -> bool:
        """Whether it sleeps at this moment, and so leaves its core to others."""
        try:
            with open(f"/proc/{self.pid}/stat", "rb", buffering=0) as file:
                return file.read(512).rpartition(b") ")[2].startswith(b"S")
        except OSError:
            return True

    def signal(self, number: int) -> None:
        if self.pid and not self._ending:
            with contextlib.suppress(OSError):
                os.kill(self.pid, number)

    def kill(self) -> None:
        """Ends the process and whatever it started. Nothing that it still says is heard."""
        if self._killed:
            return
        self._killed = True
        self.signal(signal.SIGKILL)  # It may not lead its group yet.
        if self.pid:
            with contextlib.suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)
        self._reaping = self._reactor.callLater(0, self._reap)

    def _reap(self) -> None:
        """An embedder's reactor may not watch for SIGCHLD, and a stray descendant may hold the pipes open."""
        self._reaping = self._reactor.callLater(REAP_SECONDS, self._reap)
        if not self._ending:
            self._process.reapProcess()
        else:
            for pipe in list(self._process.pipes.values()):
                pipe.stopReading()
                pipe.stopWriting()
                pipe.connectionLost(Failure(ConnectionError()))

    def childDataReceived(self, childFD: int, data: bytes) -> None:
        if childFD != TO_MASTER:
            self._log_output(childFD, data[:MAX_OUTPUT_BYTES].decode(errors="replace").strip())
        elif not self._killed:
            self._messages.dataReceived(data)

    def _dispatch(self, packed: bytes) -> None:
        if self._killed:
            return
        try:
            message = unpack(packed)
        except BadMessage as error:
            self._throttled.error("a worker sent what cannot be read: {reason}", reason=str(error))
            self.kill()
            return
        if message[0] == "log":
            self._log_record(*message[1:])
        elif message[0] == "ready":
            self.ready = True
        elif message[0] == "retiring":
            self.retiring = True
        else:
            self._on_message(self, message)

    def _log_record(self, number: int, logger: str, text: str) -> None:
        # A minion can cause these at will, by asking for a pillar that fails.
        if number >= logging.ERROR:
            self._throttled.error("{logger}: {text}", logger=logger, text=_indented(text))
        elif number >= logging.WARNING:
            self._throttled.warn("{logger}: {text}", logger=logger, text=_indented(text))
        else:
            level = LogLevel.info if number >= logging.INFO else LogLevel.debug
            self._log.emit(level, "{logger}: {text}", logger=logger, text=_indented(text))

    def _log_output(self, descriptor: int, text: str) -> None:
        if text and descriptor == 2:
            self._throttled.warn("worker {pid} wrote: {text}", pid=self.pid, text=_indented(text))
        elif text:
            self._log.debug("worker {pid} printed: {text}", pid=self.pid, text=_indented(text))

    def childConnectionLost(self, childFD: int) -> None:
        if childFD == TO_MASTER:
            self.kill()

    def processExited(self, reason: Failure) -> None:
        ended: Any = reason.value
        self._ending = f"was ended by signal {ended.signal}" if ended.signal else f"exited with status {ended.exitCode}"
        self.kill()

    def processEnded(self, reason: Failure) -> None:
        if self._reaping.active():
            self._reaping.cancel()
        self._on_exit(self, self._ending)
        self.exited.callback(None)


def _indented(text: str) -> str:
    """Keeps a traceback readable, while no line of it can pass for one of the log's or drive a terminal."""
    lines = str(text).split("\n")
    return "\n    ".join(line if line.isprintable() else repr(line)[1:-1] for line in lines)
