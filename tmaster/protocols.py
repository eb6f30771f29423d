"""The request and publish ports as Twisted protocols: framing, limits and back-pressure.

These speak Salt's TCP transport. `transports/websocket.py` subclasses them for another framing, and `transports/tls.py`
wraps them.

Back-pressure runs both ways through Twisted's producers. Each connection registers as its transport's producer, and so
hears when the peer does not read. And it pauses the transport while one of its requests has to wait, which leaves the
rest in the sender's hands: `runtime/admission.py` has the rules.

One thing goes past the transport: a short answer is written straight to a plain socket. Through the transport's
buffer, a `test.ping` return costs over a tenth more CPU in the benchmark.
"""

from collections import deque
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any
from typing import Protocol as Shape

from twisted.internet.interfaces import IDelayedCall, IProtocolFactory, IPushProducer, IReactorTime
from twisted.internet.protocol import Protocol, ServerFactory, connectionDone
from twisted.internet.tcp import Server
from twisted.logger import Logger
from twisted.python.failure import Failure
from zope.interface import implementer

from tmaster.config.network import NetworkConfig
from tmaster.errors import AuthenticationError, BadMessage, LimitExceeded, TmasterError
from tmaster.runtime.admission import Admission, Reservation
from tmaster.runtime.descriptors import shortage
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.timer import Debouncer
from tmaster.runtime.waiters import Waiters
from tmaster.sansio.wire.addresses import KnownAddresses
from tmaster.sansio.wire.codec import pack
from tmaster.sansio.wire.frames import EMPTY_HEAD, FrameReader, frame
from tmaster.sansio.wire.peer import Peer, plain_address

MAX_UNANSWERED = 64  # On one connection. Past it, the connection is not read.
MAX_HELLO_BYTES = 32 * 1024
BEHIND_SECONDS = 5  # A subscriber is reported when jobs have waited for it this long.
PIECE_BYTES = 4 * 2**20
DIRECT_BYTES = 64 * 1024  # More than this makes the transport pause its producer, and resume it when all is sent.


class Encryption(Shape):
    """What TLS adds to a port."""

    def wrap(self, factory: "PortFactory") -> IProtocolFactory: ...

    def certifies(self, transport: Any, minion: str) -> bool: ...

    def failure_in(self, reason: Failure) -> str:
        """Why a connection ended. Empty if it was merely closed."""


class PortLog:
    """What an operator sees of the connections to a port, on any transport."""

    def __init__(self, clock: IReactorTime, metrics: Metrics) -> None:
        self._log = ThrottledLog(clock, Logger())
        self._cut = metrics.counter("connections_cut_total", "Connections that the master closed.", "reason")
        self._behind = metrics.counter("subscribers_behind_total", "Subscribers that stopped reading their jobs.")
        self._missed = metrics.counter(
            "subscribers_overrun_total", "Subscribers that fell so far behind as to miss jobs."
        )

    def cut(self, peer: Peer, reason: TmasterError) -> None:
        self._cut.inc(type(reason).__name__)
        self._log.warn("the connection from {address} is closed: {reason}", address=peer.address, reason=str(reason))

    def behind(self, peer: Peer) -> None:
        self._behind.inc()
        self._log.warn("the subscriber {who} does not read its jobs; they are kept for it", who=_name_of(peer))

    def overrun(self, peer: Peer, option: str) -> None:
        self._missed.inc()
        self._log.error(
            "the subscriber {who} misses jobs: it is further behind than {option}", who=_name_of(peer), option=option
        )


def _name_of(peer: Peer) -> str:
    return f"{peer.minion!r} at {peer.address}" if peer.minion else f"at {peer.address}"


class StreamPeer(Peer):
    __slots__ = ("connection",)

    def __init__(self, connection: "Connection", address: str, publish_port: int) -> None:
        super().__init__(address, publish_port)
        self.connection = connection

    def close(self) -> None:
        self.connection.abort()

    def may_be(self, minion: str) -> bool:
        tls = self.connection.factory.tls
        return tls is None or tls.certifies(self.connection.transport, minion)


class SubscriberPeer(StreamPeer):
    __slots__ = ()
    shows_presence = True


@implementer(IPushProducer)
class Connection(Protocol):
    """What both ports share."""

    factory: "PortFactory"
    transport: Any
    peer_class: type[StreamPeer] = StreamPeer

    def __init__(self) -> None:
        self.is_congested = False  # The peer does not read what we have written.
        self._frames = FrameReader()
        self._deadline: IDelayedCall | None = None

    def connectionMade(self) -> None:
        address = plain_address(self.transport.getPeer().host)
        self.peer = self.peer_class(self, address, self.factory.publish_port())
        self.descriptor: int = self.transport.fileno() if hasattr(self.transport, "fileno") else -1  # Not in memory.
        self.factory.connections.add(self)
        self.transport.registerProducer(self, True)
        if not self.factory.addresses.admit(address):
            self.cut_off(LimitExceeded("too many connections (tmaster.limits.stranger_connections)"))
        elif reason := shortage(self.descriptor, is_local=self.factory.addresses.is_own(address)):
            self.cut_off(reason)
        elif self.has_deadline():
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
        if self.peer.is_open and self.factory.tls and (cause := self.factory.tls.failure_in(reason)):
            self.factory.log.cut(self.peer, AuthenticationError(f"TLS failed: {cause}"))
        self.peer.is_open = False
        self.cancel_deadline()
        self.factory.forget(self)

    def cut_off(self, reason: TmasterError) -> None:
        if self.peer.is_open:
            self.factory.log.cut(self.peer, reason)
            self.abort()

    def abort(self) -> None:
        self.peer.is_open = False
        self.transport.abortConnection()

    def close(self) -> None:
        """Once all that is written has been sent."""
        self.peer.is_open = False
        self.transport.unregisterProducer()
        self.transport.loseConnection()

    def cancel_deadline(self) -> None:
        if self._deadline is not None and self._deadline.active():
            self._deadline.cancel()
        self._deadline = None

    def messages(self, data: bytes) -> Iterable[tuple[bytes, bytes]]:
        return self._frames.feed(data, self.size_limit())

    def expected_size(self) -> int:
        """Of the message that has begun to arrive, as far as its first bytes tell."""
        return self._frames.expected

    def has_deadline(self) -> bool:
        """Whether its first message must come within `handshake_seconds`."""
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


class RequestProtocol(Connection):
    """It is not read while a request of its waits, or the peer does not read its answers.

    A whole request is served even if the peer has hung up meanwhile, unless it was the master that cut it off.
    """

    def __init__(self) -> None:
        super().__init__()
        self._received: deque[tuple[bytes, bytes]] = deque()  # At most what one read brought.
        self._unsent: deque[bytes | memoryview] = deque()
        self._reservation: Reservation | None = None
        self._unanswered = 0
        self._awaits_turn = False
        self._is_serving = False
        self._is_reading = True
        self._is_drained = True  # As far as is known: Twisted tells only after a pause.

    def has_deadline(self) -> bool:
        return not self.factory.addresses.is_known(self.peer.address)

    def size_limit(self) -> int:
        return self.factory.addresses.size_limit(self.peer.address)

    def size_name(self) -> str:
        return self.factory.addresses.size_option(self.peer.address)

    def dataReceived(self, data: bytes) -> None:
        if self._reservation is not None:
            self._reservation.note(len(data))
        super().dataReceived(data)
        self._reserve_and_read()

    def message_received(self, head: bytes, body: bytes) -> None:
        self.cancel_deadline()
        self._received.append((head, body))
        self._serve()
        self._release_reservation()

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        super().connectionLost(reason)
        self._release_reservation()
        self.resumeProducing()

    def abort(self) -> None:
        self._received.clear()
        super().abort()

    def framed(self, head: bytes, answer: bytes) -> list[bytes]:
        return [frame(head, answer)] if len(answer) <= PIECE_BYTES else [frame(head, b""), answer]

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
        self._send()
        self._go_on()

    def _send(self) -> None:
        """A piece at a time, since the transport copies all that it is given."""
        while self._unsent and self.peer.is_open and not self.is_congested:
            if len(piece := self._unsent.popleft()) > PIECE_BYTES:
                self._unsent.appendleft(memoryview(piece)[PIECE_BYTES:])
            self.write(bytes(piece[:PIECE_BYTES]))

    def _serve(self) -> None:
        self._is_serving = True
        while self._received and not (self._awaits_turn or self.is_congested or self._unanswered >= MAX_UNANSWERED):
            head, body = self._received.popleft()
            self._unanswered += 1
            if (turn := self.factory.admission.submit(self.peer, body, partial(self._reply, head))) is not None:
                self._awaits_turn = True
                turn.addCallback(self._on_turn)
        self._is_serving = False

    def _on_turn(self, _: None) -> None:
        self._awaits_turn = False
        self._go_on()

    def _reply(self, head: bytes, answer: bytes | None) -> None:
        self._unanswered -= 1
        if answer is not None and self.peer.is_open:
            self._unsent += self.framed(head, answer)
            self._send()
        if self._received:
            self._go_on()

    def _go_on(self) -> None:
        if not self._is_serving:
            self._serve()
            self._reserve_and_read()

    def _reserve_and_read(self) -> None:
        if not self.peer.is_open:
            return
        may_read, admission = not (self._received or self._awaits_turn), self.factory.admission
        if may_read and (size := self.expected_size()) and admission.needs_reservation(self.peer, size):
            if self._reservation is None or self._reservation.is_over:
                self._reservation = admission.reserve(size, self._reserve_and_read)
            may_read = not self._reservation.is_awaited
        if may_read != self._is_reading:
            self._is_reading = may_read
            (self.transport.resumeProducing if may_read else self.transport.pauseProducing)()

    def _release_reservation(self) -> None:
        if self._reservation is not None:
            reservation, self._reservation = self._reservation, None
            reservation.release()


class PublishProtocol(Connection):
    """A subscriber gets nothing until its hello has proven its id. Jobs that it does not read are kept, to a limit."""

    factory: "PublishFactory"
    peer_class: type[StreamPeer] = SubscriberPeer

    def __init__(self) -> None:
        super().__init__()
        self.minion: str | None = None
        self._backlog = 0
        self._report_soon: Debouncer | None = None

    def has_deadline(self) -> bool:
        return True

    def size_limit(self) -> int:
        return MAX_HELLO_BYTES

    def size_name(self) -> str:
        return "the size of a hello"

    def message_received(self, head: bytes, body: bytes) -> None:
        minion = self.factory.admission.receiver.hello(self.peer, body)
        if minion is None:
            # A stock minion then reconnects, authenticates and says hello again.
            raise AuthenticationError("its hello proves no id")
        if self.minion not in (None, minion):
            raise BadMessage("its second hello names another id")
        self.cancel_deadline()
        if self.minion is None:
            self.minion = minion
            self.factory.subscribe(self, minion)

    def send(self, framed: bytes) -> None:
        if not self.peer.is_open:
            return
        self._backlog = self._backlog + len(framed) if self.is_congested else 0
        if self._backlog > self.factory.config.subscriber_bytes:
            self.factory.log.overrun(self.peer, "tmaster.limits.subscriber_bytes")
            self.cut_off(LimitExceeded("it does not read its jobs"))
        else:
            self.transport.write(framed)

    def pauseProducing(self) -> None:
        super().pauseProducing()
        if self._report_soon is None:
            self._report_soon = Debouncer(
                self.factory.clock, BEHIND_SECONDS, partial(self.factory.log.behind, self.peer)
            )
            self._report_soon.start()

    def resumeProducing(self) -> None:
        super().resumeProducing()
        if self._report_soon is not None:
            self._report_soon.cancel()
            self._report_soon = None

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        super().connectionLost(reason)
        self.resumeProducing()


class PortFactory(ServerFactory):
    noisy = False
    protocol: Any
    admission: Admission

    def __init__(
        self,
        clock: IReactorTime,
        config: NetworkConfig,
        addresses: KnownAddresses,
        metrics: Metrics,
        tls: Encryption | None = None,
        publish_port: Callable[[], int] = lambda: 0,
    ) -> None:
        """`publish_port` is what minions are told. If it is configured as 0, it is known only once it is bound."""
        self.clock = clock
        self.config = config
        self.addresses = addresses
        self.tls = tls
        self.publish_port = publish_port
        self.connections: set[Connection] = set()
        self.log = PortLog(clock, metrics)
        self.emptied = Waiters()

    def connect(self, admission: Admission) -> None:
        """Before the port opens. What stands behind it is built from the publish ports, so it is no argument."""
        self.admission = admission

    def forget(self, connection: Connection) -> None:
        self.connections.discard(connection)
        self.addresses.release(connection.peer.address)
        self.admission.receiver.closed(connection.peer)
        if not self.connections:
            self.emptied.release()


class RequestFactory(PortFactory):
    protocol = RequestProtocol


class PublishFactory(PortFactory):
    """An `Outlet` that sends a job to its targets alone."""

    protocol = PublishProtocol

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._subscribers: dict[str, tuple[PublishProtocol, ...]] = {}

    @property
    def anonymous_subscribers(self) -> int:
        return 0

    def subscribe(self, connection: PublishProtocol, minion: str) -> None:
        self._subscribers[minion] = (*self._subscribers.get(minion, ()), connection)

    def publish(self, envelope: bytes, minions: Collection[str] | None) -> None:
        framed = frame(EMPTY_HEAD, pack(envelope))  # As a byte string: only 3006 accepts the map itself.
        for minion in tuple(self._subscribers) if minions is None else minions:
            for connection in self._subscribers.get(minion, ()):
                connection.send(framed)

    def exclude(self, minion: str) -> None:
        for connection in self._subscribers.pop(minion, ()):
            connection.abort()

    def forget(self, connection: Connection) -> None:
        if isinstance(connection, PublishProtocol) and connection.minion is not None:
            others = tuple(other for other in self._subscribers.pop(connection.minion, ()) if other is not connection)
            if others:
                self._subscribers[connection.minion] = others
        super().forget(connection)
