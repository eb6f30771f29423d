"""The minion's end of the `ws` transport."""

from collections.abc import Callable, Iterator

from wsproto import ConnectionType, WSConnection, events
from wsproto.utilities import ProtocolError

from tmaster.errors import BadMessage, LimitExceeded


class WebSocketFraming:
    has_heads = False
    says_hello = False

    def __init__(self, host: str, limit: int) -> None:
        self._host = host
        self._limit = limit
        self._socket = WSConnection(ConnectionType.CLIENT)
        self._unsent: list[bytes] | None = []  # Until the handshake is done.
        self._message = bytearray()

    def begin(self, write: Callable[[bytes], object]) -> None:
        self._write = write
        write(self._socket.send(events.Request(self._host, "/ws")))

    def send(self, head: bytes, body: bytes) -> None:
        if self._unsent is None:
            self._write(self._socket.send(events.BytesMessage(body)))
        else:
            self._unsent.append(body)

    def feed(self, data: bytes) -> Iterator[tuple[bytes, bytes]]:
        try:
            self._socket.receive_data(data)
            for event in self._socket.events():
                if isinstance(event, events.AcceptConnection):
                    unsent, self._unsent = self._unsent or [], None
                    for body in unsent:
                        self.send(b"", body)
                elif isinstance(event, events.Ping):
                    self._write(self._socket.send(event.response()))
                elif isinstance(event, events.BytesMessage):
                    yield from self._collect(event)
                elif not isinstance(event, events.Pong):
                    raise BadMessage("the master ended the WebSocket")
        except ProtocolError:
            raise BadMessage("not the WebSocket protocol") from None

    def _collect(self, event: events.BytesMessage) -> Iterator[tuple[bytes, bytes]]:
        self._message += event.data
        if len(self._message) > self._limit:
            raise LimitExceeded(f"a message is past the limit of {self._limit} bytes")
        if event.message_finished:
            message, self._message = bytes(self._message), bytearray()
            yield b"", message
