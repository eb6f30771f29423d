"""The `ws` transport. Twisted's own WebSocket server has no size limit, so wsproto is driven directly."""

from collections.abc import Collection, Iterator
from typing import Any

from wsproto import ConnectionType, WSConnection, events
from wsproto.connection import ConnectionState
from wsproto.frame_protocol import FrameProtocol
from wsproto.utilities import ProtocolError

from tmaster.errors import BadMessage, LimitExceeded
from tmaster.protocols import Connection, PortFactory, PublishProtocol, RequestProtocol, StreamPeer
from tmaster.sansio.wire.codec import pack
from tmaster.sansio.wire.frames import least_size
from tmaster.sansio.wire.peer import Peer
from tmaster.sansio.wire.rate import Flooding


def binary_frame(message: bytes) -> bytes:
    """A server's frames are not masked, so one serves every subscriber."""
    return bytes(FrameProtocol(client=False, extensions=[]).send_data(message))


class _WebSocket(Connection):
    def __init__(self) -> None:
        super().__init__()
        self._socket = WSConnection(ConnectionType.SERVER)
        self._message = bytearray()

    def messages(self, data: bytes) -> Iterator[tuple[bytes, bytes]]:
        try:
            self._socket.receive_data(data)
            for event in self._socket.events():
                if not self.peer.is_open:
                    return
                if isinstance(event, events.BytesMessage):
                    self._message += event.data
                    if len(self._message) > self.size_limit():
                        raise LimitExceeded(f"a message is past the limit of {self.size_limit()} bytes")
                    if event.message_finished:
                        message, self._message = bytes(self._message), bytearray()
                        yield b"", message
                    elif event.frame_finished:
                        self.charge_for_frame()
                else:
                    self._control(event)
        except (ProtocolError, ValueError):
            raise BadMessage("not the WebSocket protocol") from None

    def expected_size(self) -> int:
        return least_size(self._message) if self._message else 0

    def opened(self) -> None:
        """The handshake is done."""

    def charge_for_frame(self) -> None:
        """For one that is no request, and so cannot be refused."""
        addresses = self.factory.addresses
        try:
            if not addresses.is_known(self.peer.address):
                addresses.stranger_rate.charge(self.peer, 0, self.factory.clock.seconds())
        except LimitExceeded as error:
            if isinstance(error, Flooding):
                self.cut_off(error)

    def _control(self, event: events.Event) -> None:
        if isinstance(event, events.Request):
            if event.target not in ("/", "/ws"):
                raise BadMessage("the path must be / or /ws")
            self.transport.write(self._socket.send(events.AcceptConnection()))
            self.opened()
        elif isinstance(event, events.Ping | events.Pong):
            if isinstance(event, events.Ping) and not self.is_congested:
                self.transport.write(self._socket.send(event.response()))
            self.charge_for_frame()
        elif isinstance(event, events.CloseConnection):
            if self._socket.state is ConnectionState.REMOTE_CLOSING:
                self.transport.write(self._socket.send(event.response()))
            self.close()
        elif isinstance(event, events.TextMessage):
            raise BadMessage("messages must be binary")


class _RequestPeer(StreamPeer):
    __slots__ = ()

    def witness(self, minion: str) -> Peer:
        factory = self.connection.factory
        assert isinstance(factory, WebSocketRequestFactory)
        return factory.publish_side.claim(self.address, minion) or self


class _SubscriberPeer(StreamPeer):
    __slots__ = ()
    shows_presence = True
    subscribes_apart = True

    def close(self) -> None:
        """Whose it is is only a guess, and a stock minion whose subscription is closed never reconnects."""


class WebSocketRequestProtocol(_WebSocket, RequestProtocol):
    peer_class = _RequestPeer

    def framed(self, head: bytes, answer: bytes) -> list[bytes]:
        return [binary_frame(answer)]

    def write(self, framed: bytes) -> None:
        """Behind the handshake and the pongs, which are in the buffer."""
        self.transport.write(framed)


class WebSocketPublishProtocol(_WebSocket, PublishProtocol):
    peer_class = _SubscriberPeer

    def opened(self) -> None:
        self.cancel_deadline()
        assert isinstance(self.factory, WebSocketPublishFactory)
        self.factory.opened(self)

    def message_received(self, head: bytes, body: bytes) -> None:
        """There is no hello on this transport."""
        self.charge_for_frame()


class WebSocketPublishFactory(PortFactory):
    """An `Outlet` on which every subscriber is anonymous.

    Each request has a connection of its own, so for presence a minion is paired with a subscription from its address.
    """

    protocol = WebSocketPublishProtocol

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._by_address: dict[str, list[WebSocketPublishProtocol]] = {}
        self.anonymous_subscribers = 0

    def opened(self, connection: WebSocketPublishProtocol) -> None:
        self._by_address.setdefault(connection.peer.address, []).append(connection)
        self.anonymous_subscribers += 1

    def claim(self, address: str, minion: str) -> Peer | None:
        peers = [connection.peer for connection in self._by_address.get(address, ())]
        own = next((peer for peer in peers if peer.minion == minion), None)
        return own or next((peer for peer in reversed(peers) if peer.minion is None and peer.may_be(minion)), None)

    def publish(self, envelope: bytes, minions: Collection[str] | None) -> None:
        framed = binary_frame(pack(envelope))  # Packed twice: anything else stops a stock minion's listener for good.
        for connection in [connection for group in self._by_address.values() for connection in group]:
            connection.send(framed)

    def exclude(self, minion: str) -> None:
        """No subscriber proves an id here. The rotation shuts the minion out."""

    def forget(self, connection: Connection) -> None:
        neighbours = self._by_address.get(connection.peer.address, [])
        if isinstance(connection, WebSocketPublishProtocol) and connection in neighbours:
            neighbours.remove(connection)
            self.anonymous_subscribers -= 1
            if not neighbours:
                del self._by_address[connection.peer.address]
            # Minions that share the address may have been paired crosswise. The roll call pairs them anew.
            for neighbour in neighbours if connection.peer.minion else ():
                self.admission.receiver.closed(neighbour.peer)
        super().forget(connection)


class WebSocketRequestFactory(PortFactory):
    protocol = WebSocketRequestProtocol

    def __init__(self, publish_side: WebSocketPublishFactory, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.publish_side = publish_side
