"""The request and publish ports as Twisted protocols: framing, limits and back-pressure.

These speak Salt's TCP transport. `transports/websocket.py` subclasses them for another framing.
"""

from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any

from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IDelayedCall, IPushProducer, IReactorTime
from twisted.internet.protocol import Protocol, ServerFactory, connectionDone
from twisted.internet.tcp import Server
from twisted.logger import Logger
from twisted.python.failure import Failure
from zope.interface import implementer

from tmaster.config.network import NetworkConfig
from tmaster.errors import AuthenticationError, BadMessage, LimitExceeded, TmasterError
from tmaster.runtime.descriptors import shortage
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.metrics import Metrics
from tmaster.sansio.wire.addresses import KnownAddresses
from tmaster.sansio.wire.codec import pack
from tmaster.sansio.wire.frames import EMPTY_HEAD, FrameReader, frame
from tmaster.sansio.wire.peer import Peer, Receiver, plain_address

MAX_UNANSWERED = 64  # On one connection. Past it, the connection is not read.
MAX_HELLO_BYTES = 32 * 1024
DIRECT_BYTES = 64 * 1024  # More than this makes the transport pause its producer, and resume it when all is sent.


class StreamPeer(Peer):
    __slots__ = ("connection",)

    def __init__(self, connection: "Connection", address: str, publish_port: int) -> None:
        super().__init__(address, publish_port)
        self.connection = connection

    def close(self) -> None:
        self.is_open = False
        self.connection.transport.abortConnection()

    def may_be(self, minion: str) -> bool:
        return self.connection.factory.certifies(self.connection.transport, minion)


class SubscriberPeer(StreamPeer):
    __slots__ = ()
    shows_presence = True


@implementer(IPushProducer)
class Connection(Protocol):
    """What both ports share. It registers as a producer, to hear when the peer does not keep up."""

    factory: "PortFactory"
    transport: Any
    peer_class: type[StreamPeer] = StreamPeer

    def __init__(self) -> None:
        self.is_congested = False
        self._frames = FrameReader()
        self._deadline: IDelayedCall | None = None

    def connectionMade(self) -> None:
        address = plain_address(self.transport.getPeer().host)
        self.peer = self.peer_class(self, address, self.factory.publish_port())
        self.factory.connections.add(self)
        self.transport.registerProducer(self, True)
        if not self.factory.addresses.admit(address):
            self.cut_off(LimitExceeded("too many connections (tmaster.limits.stranger_connections)"))
        elif reason := shortage(self._descriptor(), is_local=self.factory.addresses.is_own(address)):
            self.cut_off(reason)
        elif self.must_show_itself():
            late = LimitExceeded("nothing came in time (tmaster.limits.handshake_seconds)")
            self._deadline = self.factory.clock.callLater(self.factory.config.handshake_seconds, self.cut_off, late)

    def dataReceived(self, data: bytes) -> None:
        try:
            for head, body in self.messages(data) if self.peer.is_open else ():
                if not self.peer.is_open:
                    break
                self.message_received(head, body)
        except LimitExceeded as error:
            self.cut_off(LimitExceeded(f"{error} ({self.size_name()})"))
        except TmasterError as error:
            self.cut_off(error)

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        if self.peer.is_open:
            self.factory.report_tls_failure(self.peer, reason)
        self.peer.is_open = False
        self.has_shown_itself()
        self.factory.forget(self)

    def cut_off(self, reason: TmasterError) -> None:
        if self.peer.is_open:
            self.peer.is_open = False
            self.factory.report(self.peer, reason)
            self.transport.abortConnection()

    def has_shown_itself(self) -> None:
        if self._deadline is not None and self._deadline.active():
            self._deadline.cancel()
        self._deadline = None

    def messages(self, data: bytes) -> Iterable[tuple[bytes, bytes]]:
        return self._frames.feed(data, self.size_limit())

    def must_show_itself(self) -> bool:
        raise NotImplementedError

    def size_limit(self) -> int:
        raise NotImplementedError

    def size_name(self) -> str:
        raise NotImplementedError

    def message_received(self, head: bytes, body: bytes) -> None:
        raise NotImplementedError

    def pauseProducing(self) -> None:
        self.is_congested = True

    def resumeProducing(self) -> None:
        self.is_congested = False

    def stopProducing(self) -> None:
        """`connectionLost` follows."""

    def _descriptor(self) -> int:
        return int(self.transport.fileno()) if hasattr(self.transport, "fileno") else -1  # None, if it is in memory.


class RequestProtocol(Connection):
    """A peer that asks faster than it is answered, or reads slower, is no longer read."""

    def __init__(self) -> None:
        super().__init__()
        self._waiting: list[tuple[bytes, bytes]] = []  # At most what one read brought.
        self._unanswered = 0
        self._serving = False
        self._reading = True
        self._is_drained = True  # As far as is known: Twisted tells only after a pause.

    def must_show_itself(self) -> bool:
        return not self.factory.addresses.is_known(self.peer.address)

    def size_limit(self) -> int:
        return self.factory.addresses.size_limit(self.peer.address)

    def size_name(self) -> str:
        return self.factory.addresses.size_option(self.peer.address)

    def message_received(self, head: bytes, body: bytes) -> None:
        self.has_shown_itself()
        self._waiting.append((head, body))
        self._serve()

    def framed(self, head: bytes, answer: bytes) -> bytes:
        return frame(head, answer)

    def write(self, framed: bytes) -> None:
        """Straight to a plain socket. Through the buffer, an answer costs another event and two more system calls."""
        if self._is_drained and len(framed) <= DIRECT_BYTES and isinstance(self.transport, Server):
            sent = self.transport.writeSomeData(framed)
            if sent == len(framed):
                return
            framed = framed[sent:] if isinstance(sent, int) else framed  # The buffer will meet the same error.
        self._is_drained = False
        self.transport.write(framed)

    def resumeProducing(self) -> None:
        super().resumeProducing()
        self._is_drained = True
        self._serve()

    def _reply(self, head: bytes, answer: bytes | None) -> None:
        self._unanswered -= 1
        if answer is not None and self.peer.is_open:
            self.write(self.framed(head, answer))
        self._serve()

    def _serve(self) -> None:
        if self._serving:
            return
        self._serving = True
        while self._waiting and self.peer.is_open and self._unanswered < MAX_UNANSWERED and not self.is_congested:
            head, body = self._waiting.pop(0)
            self._unanswered += 1
            self.factory.receiver.request(self.peer, body, partial(self._reply, head))
        self._serving = False
        if self.peer.is_open and self._reading == bool(self._waiting):
            self._reading = not self._waiting
            (self.transport.resumeProducing if self._reading else self.transport.pauseProducing)()


class PublishProtocol(Connection):
    """A subscriber gets nothing until its hello has proven its id."""

    factory: "PublishFactory"
    peer_class: type[StreamPeer] = SubscriberPeer

    def __init__(self) -> None:
        super().__init__()
        self.minion: str | None = None
        self._backlog = 0

    def must_show_itself(self) -> bool:
        return True

    def size_limit(self) -> int:
        return MAX_HELLO_BYTES

    def size_name(self) -> str:
        return "the size of a hello"

    def message_received(self, head: bytes, body: bytes) -> None:
        minion = self.factory.receiver.hello(self.peer, body)
        if minion is None:
            # A stock minion then reconnects, signs in and says hello again.
            raise AuthenticationError("its hello proves no id")
        if self.minion not in (None, minion):
            raise BadMessage("its second hello names another id")
        self.has_shown_itself()
        self.factory.subscribe(self, minion)

    def send(self, framed: bytes) -> None:
        self._backlog = self._backlog + len(framed) if self.is_congested else 0
        if self._backlog > self.factory.config.subscriber_bytes:
            self.cut_off(LimitExceeded("it does not read its publishes (tmaster.limits.subscriber_bytes)"))
        elif self.peer.is_open:
            self.transport.write(framed)


class PortFactory(ServerFactory):
    noisy = False
    protocol: Any
    receiver: Receiver  # Set before the port opens. It is built from the factories, so it cannot be an argument.

    def __init__(self, clock: IReactorTime, config: NetworkConfig, addresses: KnownAddresses, metrics: Metrics) -> None:
        self.clock = clock
        self.config = config
        self.addresses = addresses
        self.publish_port: Callable[[], int] = lambda: config.publish_port  # Known only once bound, if it is 0.
        self.connections: set[Connection] = set()
        self._emptied: Deferred[None] | None = None
        self._log = ThrottledLog(clock, Logger())
        self._cut = metrics.counter("connections_cut_total", "Connections that the master closed.", "reason")

    def certifies(self, transport: Any, minion: str) -> bool:
        if not self.config.id_from_certificate:
            return True
        from tmaster.transports.tls import certificate_names  # OpenSSL's bindings are slow to import.

        return certificate_names(transport.getPeerCertificate(), minion)

    def report(self, peer: Peer, reason: TmasterError) -> None:
        self._cut.inc(type(reason).__name__)
        self._log.warn("the connection from {address} is closed: {reason}", address=peer.address, reason=str(reason))

    def report_tls_failure(self, peer: Peer, reason: Failure) -> None:
        if self.config.ssl is not None:
            from tmaster.transports.tls import failure_in

            if cause := failure_in(reason):
                self.report(peer, AuthenticationError(f"TLS failed: {cause}"))

    def forget(self, connection: Connection) -> None:
        self.connections.discard(connection)
        self.addresses.release(connection.peer.address)
        self.receiver.closed(connection.peer)
        if not self.connections and self._emptied is not None:
            emptied, self._emptied = self._emptied, None
            emptied.callback(None)

    def when_empty(self) -> Deferred[None]:
        """Fires when the last of the open connections is gone."""
        self._emptied = Deferred()
        return self._emptied


class RequestFactory(PortFactory):
    protocol = RequestProtocol


class PublishFactory(PortFactory):
    """An `Outlet` that sends a job to its targets alone."""

    protocol = PublishProtocol

    def __init__(self, clock: IReactorTime, config: NetworkConfig, addresses: KnownAddresses, metrics: Metrics) -> None:
        super().__init__(clock, config, addresses, metrics)
        self._subscribers: dict[str, tuple[PublishProtocol, ...]] = {}

    @property
    def anonymous_subscribers(self) -> int:
        return 0

    def subscribe(self, connection: PublishProtocol, minion: str) -> None:
        if connection.minion is None:
            connection.minion = minion
            self._subscribers[minion] = (*self._subscribers.get(minion, ()), connection)

    def publish(self, envelope: bytes, minions: Collection[str] | None) -> None:
        framed = frame(EMPTY_HEAD, pack(envelope))  # As a byte string: only 3006 accepts the map itself.
        for minion in tuple(self._subscribers) if minions is None else minions:
            for connection in self._subscribers.get(minion, ()):
                connection.send(framed)

    def exclude(self, minion: str) -> None:
        for connection in self._subscribers.pop(minion, ()):
            connection.peer.close()

    def forget(self, connection: Connection) -> None:
        if isinstance(connection, PublishProtocol) and connection.minion is not None:
            others = tuple(other for other in self._subscribers.pop(connection.minion, ()) if other is not connection)
            if others:
                self._subscribers[connection.minion] = others
        super().forget(connection)
