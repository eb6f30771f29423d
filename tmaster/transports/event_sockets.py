"""The event bus as stock tools know it: one socket to read events, one to fire them, and two marker files."""

import contextlib
import os
import socket
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from twisted.application.service import Service
from twisted.internet.defer import Deferred, DeferredList, maybeDeferred
from twisted.internet.error import CannotListenError
from twisted.internet.interfaces import IAddress
from twisted.internet.protocol import Factory, Protocol, connectionDone
from twisted.logger import Logger
from twisted.python.failure import Failure

from tmaster.config.bus import BusConfig
from tmaster.errors import BadMessage, ConfigError, LimitExceeded, Problem
from tmaster.fleet.events import BusEvent, EventBus, Origin, Secret
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.metrics import Metrics
from tmaster.sansio.wire.events import EventFrameReader, unpack_data
from tmaster.storage.files.disk import make_folder, write_atomically

from .event_publisher import EventPublisher

PUB_SOCKET = "master_event_pub.ipc"
PULL_SOCKET = "master_event_pull.ipc"
# `salt` and `salt-api` take these for signs of a running master.
MARKERS = ("publish_pull.ipc", "workers.ipc")
MAX_FIRING_TOOLS = 2000
_LISTEN_QUEUE = 1024


class FiringTool(Protocol):
    def __init__(self, tools: "FiringTools") -> None:
        self._tools = tools
        self._reader = EventFrameReader()

    def connectionMade(self) -> None:
        self._tools.connected.add(self)

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        self._tools.connected.discard(self)

    def dataReceived(self, data: bytes) -> None:
        try:
            for tag, packed in self._reader.feed_packed(data):
                self._tools.relay(tag, packed)
        except (BadMessage, LimitExceeded) as error:
            self._tools.refuse(error)
            self.close()

    def close(self) -> None:
        if self.transport:
            self.transport.loseConnection()


class FiringTools(Factory):
    noisy = False

    def __init__(self, reactor: Any, events: EventBus, metrics: Metrics) -> None:
        self._events = events
        self._log = ThrottledLog(reactor, Logger())
        self._refused = metrics.counter("tool_events_refused_total", "Bad input on the socket for firing events.")
        self.connected: set[FiringTool] = set()

    def buildProtocol(self, addr: IAddress | None) -> FiringTool | None:
        if len(self.connected) >= MAX_FIRING_TOOLS:
            self.refuse(LimitExceeded(f"{MAX_FIRING_TOOLS} tools are already connected"))
            return None
        return FiringTool(self)

    def logPrefix(self) -> str:
        return "The event bus"

    def relay(self, tag: str, packed: bytes) -> None:
        try:
            data = unpack_data(packed)
        except BadMessage as error:  # The frame was sound, so the next one can be read.
            self.refuse(error)
        else:
            self._events.relay(_event_of(tag, data, packed))

    def refuse(self, error: Exception) -> None:
        self._refused.inc()
        self._log.warn("refused an event from a tool: {reason}", reason=str(error))


def _event_of(tag: str, data: dict[str, Any], packed: bytes) -> BusEvent:
    """`salt-run reactor.list` and its like prove themselves with the master's user key, which only we may see."""
    if "salt/reactors/manage/" not in tag or "key" not in data:
        return BusEvent(tag, data, Origin.TOOL, packed)
    key = data.pop("key")
    event = BusEvent(tag, data, Origin.TOOL)
    event.secret = Secret({"key": key})
    return event


class EventSockets(Service):
    """Binds once privileges are dropped, so that the files belong to the master's user."""

    def __init__(
        self,
        config: BusConfig,
        sock_dir: Path,
        loopbacks: Sequence[str],
        reactor: Any,
        publisher: EventPublisher,
        tools: FiringTools,
    ) -> None:
        self.setName("event-sockets")
        self._config = config
        self._sock_dir = sock_dir
        self._loopbacks = loopbacks
        self._reactor = reactor
        self._publisher = publisher
        self._tools = tools
        self._ports: list[Any] = []

    def startService(self) -> None:
        with contextlib.ExitStack() as undo:
            try:
                make_folder(self._sock_dir, 0o755)
                if self._config.ipc_mode == "tcp":
                    listening = self._listen_on_ports(undo)
                else:
                    listening = self._listen_on_paths(undo)
                for marker in MARKERS:
                    write_atomically(self._sock_dir / marker, b"")
            except (OSError, CannotListenError) as error:
                raise ConfigError([Problem(f"cannot open the event bus in {self._sock_dir}: {error}")]) from None
            undo.pop_all()
        self._publisher.start(listening)
        super().startService()

    def stopService(self) -> Deferred[Any]:
        super().stopService()
        self._publisher.stop()
        for tool in list(self._tools.connected):
            tool.close()
        # Twisted removes the other socket.
        for name in (*MARKERS, PUB_SOCKET):
            with contextlib.suppress(OSError):
                os.unlink(self._sock_dir / name)
        return DeferredList([maybeDeferred(port.stopListening) for port in self._ports], consumeErrors=True)

    def _listen_on_ports(self, undo: contextlib.ExitStack) -> list[socket.socket]:
        self._ports, listening = [], []
        for host in self._loopbacks:
            address = (host, self._config.tcp_master_pub_port)
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            listening.append(undo.enter_context(socket.create_server(address, family=family, backlog=_LISTEN_QUEUE)))
            port = self._reactor.listenTCP(self._config.tcp_master_pull_port, self._tools, _LISTEN_QUEUE, host)
            undo.callback(port.stopListening)
            self._ports.append(port)
        return listening

    def _listen_on_paths(self, undo: contextlib.ExitStack) -> list[socket.socket]:
        pub, pull = self._sock_dir / PUB_SOCKET, self._sock_dir / PULL_SOCKET
        if _is_served(pull):
            raise OSError("another master is listening there")
        pub.unlink(missing_ok=True)
        pull.unlink(missing_ok=True)
        listening = undo.enter_context(socket.socket(socket.AF_UNIX))
        listening.bind(os.fspath(pub))
        pub.chmod(0o660)  # Nobody can connect before `listen`.
        listening.listen(_LISTEN_QUEUE)
        self._ports = [self._reactor.listenUNIX(os.fspath(pull), self._tools, _LISTEN_QUEUE, mode=0o600)]
        undo.callback(self._ports[0].stopListening)
        return [listening]


def _is_served(path: Path) -> bool:
    if not os.path.lexists(path) or not stat.S_ISSOCK(path.lstat().st_mode):
        return False
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return probe.connect_ex(os.fspath(path)) == 0
