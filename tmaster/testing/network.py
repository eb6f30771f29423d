"""Connections in memory, between the real protocols."""

import itertools
from collections import deque
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from twisted.internet.address import IPv4Address
from twisted.internet.defer import Deferred, fail, succeed
from twisted.internet.error import ConnectionRefusedError
from twisted.internet.protocol import connectionDone
from twisted.internet.testing import MemoryReactorClock

from tmaster.app.wiring.base import Base
from tmaster.app.wiring.ports import PortServices, build_ports, stream_ports
from tmaster.client.minion.streams import MAX_MESSAGE_BYTES, StreamFraming, StreamLink, TcpFraming
from tmaster.config.network import NetworkConfig
from tmaster.protocols import PublishFactory, PublishProtocol, RequestFactory, RequestProtocol, StreamPeer
from tmaster.sansio.wire.addresses import KnownAddresses
from tmaster.sansio.wire.codec import pack
from tmaster.sansio.wire.frames import EMPTY_HEAD, frame
from tmaster.sansio.wire.link import MasterLink

CONGESTION_BYTES = 64 * 1024


class End:
    """One end of a connection, as its protocol's transport."""

    disconnecting = False
    other: "End"

    def __init__(self, protocol: Any, host: IPv4Address) -> None:
        self.protocol = protocol
        self.host = host
        self.inbox: deque[bytes | None] = deque()  # None is the end of the stream.
        self.received = 0
        self.is_reading = True
        self.is_lost = False
        self._producer: Any = None
        self._unread = 0

    def deliver(self) -> bool:
        if self.is_lost or not self.inbox or not (self.is_reading or self.inbox[0] is None):
            return False
        data = self.inbox.popleft()
        if data is None:
            self.is_lost = self.disconnecting = True
            self.protocol.connectionLost(connectionDone)
            return True
        self.received += len(data)
        self.protocol.dataReceived(data)
        self.other._note_unread(-len(data))
        return True

    def write(self, data: bytes) -> None:
        if not self.disconnecting and data:
            self.other.inbox.append(data)
            self._note_unread(len(data))

    def writeSequence(self, parts: list[bytes]) -> None:
        self.write(b"".join(parts))

    def loseConnection(self) -> None:
        self.disconnecting = True
        self.inbox = deque([None])
        self.other.inbox.append(None)

    abortConnection = loseConnection

    def getPeer(self) -> IPv4Address:
        return self.other.host

    def getHost(self) -> IPv4Address:
        return self.host

    def registerProducer(self, producer: Any, streaming: bool) -> None:
        self._producer = producer

    def unregisterProducer(self) -> None:
        self._producer = None

    def pauseProducing(self) -> None:
        self.is_reading = False

    def resumeProducing(self) -> None:
        self.is_reading = True

    def _note_unread(self, change: int) -> None:
        was_congested, self._unread = self._unread > CONGESTION_BYTES, self._unread + change
        if self._producer is not None and was_congested != (self._unread > CONGESTION_BYTES):
            (self._producer.resumeProducing if was_congested else self._producer.pauseProducing)()


class Network:
    def __init__(self, reactor: MemoryReactorClock) -> None:
        self._reactor = reactor
        self._ends: list[End] = []
        self._ports = itertools.count(10_000)

    def connect(self, port: int, protocol: Any, source: str = "127.0.0.1") -> End | None:
        """The client's end, or None if nothing listens."""
        factories = [factory for number, factory, *_ in self._reactor.tcpServers if number == port]
        if not factories:
            return None
        client = End(protocol, IPv4Address("TCP", source, next(self._ports)))
        server = End(factories[-1].buildProtocol(client.host), IPv4Address("TCP", "127.0.0.1", port))
        client.other, server.other = server, client
        self._ends += (server, client)
        server.protocol.makeConnection(server)
        protocol.makeConnection(client)
        return client

    def flush(self) -> None:
        while any([end.deliver() for end in tuple(self._ends)]):  # noqa: C419 (each gets a turn)
            self._ends = [end for end in self._ends if not end.is_lost]


class MemoryTransport:
    """A minion's way into the network. `ends` are its connections, which a test can stall or cut."""

    def __init__(self, reactor: MemoryReactorClock, network: Network, transport: str, source: str) -> None:
        self.ends: list[End] = []
        self.is_stalled = False
        self._reactor = reactor
        self._network = network
        self._transport = transport
        self._source = source

    def link(self, host: str, port: int) -> MasterLink:
        return StreamLink(self._reactor, self._dial, self._framing(host), port)

    def stall(self, stalled: bool) -> None:
        self.is_stalled = stalled
        for end in self.ends:
            end.is_reading = not stalled

    def _dial(self, port: int, protocol: Any) -> Deferred[Any]:
        if (end := self._network.connect(port, protocol, self._source)) is None:
            return fail(ConnectionRefusedError())
        end.is_reading = not self.is_stalled
        self.ends = [*(other for other in self.ends if not other.is_lost), end]
        return succeed(protocol)

    def _framing(self, host: str) -> Callable[[], StreamFraming]:
        if self._transport == "ws":
            from tmaster.client.minion.websocket import WebSocketFraming

            return partial(WebSocketFraming, host, MAX_MESSAGE_BYTES)
        return TcpFraming if self._transport == "tcp" else _SilentFraming


def memory_ports(base: Base, config: NetworkConfig, addresses: KnownAddresses) -> PortServices:
    """libzmq cannot run in memory. Its stand-in has TCP's framing and ZeroMQ's ways: nobody says hello, everybody
    gets every publish, and the request connection shows presence."""
    if config.transport != "zeromq":
        return build_ports(base, config, addresses)
    arguments = (base.reactor, config, addresses, base.metrics, None)
    return stream_ports(base, _BroadcastFactory(*arguments), partial(_StandingFactory, *arguments))


class _SilentFraming(TcpFraming):
    says_hello = False


class _StandingPeer(StreamPeer):
    shows_presence = subscribes_apart = True


class _StandingProtocol(RequestProtocol):
    peer_class = _StandingPeer


class _StandingFactory(RequestFactory):
    protocol = _StandingProtocol


class _AnonymousProtocol(PublishProtocol):
    def has_deadline(self) -> bool:
        return False


class _BroadcastFactory(PublishFactory):
    protocol = _AnonymousProtocol

    @property
    def anonymous_subscribers(self) -> int:
        return len(self.connections)

    def publish(self, envelope: bytes, minions: Collection[str] | None) -> None:
        for connection in self.connections:
            connection.transport.write(frame(EMPTY_HEAD, pack(envelope)))
