"""One clear request and its reply, over the master's transport.

Each request has a connection of its own and is never sent again: a repeat could run a job twice.
"""

import os
import socket
from typing import Any

import msgpack

from tmaster.errors import BadMessage
from tmaster.sansio.wire.codec import UNPACK_ERRORS, pack, unpack

from .errors import MasterDown, Unreachable
from .settings import ClientSettings

_CONNECT_SECONDS = 10
_CHUNK = 256 * 1024


def request(settings: ClientSettings, load: dict[str, Any], timeout: float | None) -> Any:
    envelope = {"enc": "clear", "version": 3, "load": load}
    exchange = {"zeromq": _over_zeromq, "tcp": _over_tcp, "ws": _over_websocket}[settings.transport]
    try:
        with _connect(settings) as connection:
            connection.settimeout(timeout)
            return exchange(connection, envelope)
    except TimeoutError:
        raise Unreachable(f"the master at {settings.address} did not answer in time") from None
    except (OSError, EOFError) as error:
        cause = getattr(error, "strerror", None) or error
        raise Unreachable(f"no answer from the master at {settings.address} ({settings.transport}): {cause}") from None


def dial(settings: ClientSettings) -> socket.socket:
    try:
        # As bytes, an address does not cost the import of the IDNA codec.
        host: Any = settings.host.encode() if settings.host.isascii() else settings.host
        connection = socket.create_connection((host, settings.port), _CONNECT_SECONDS)
    except ConnectionRefusedError:
        raise MasterDown(f"the master is not running: nothing listens on {settings.address}") from None
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def _connect(settings: ClientSettings) -> socket.socket:
    if settings.ssl is None or settings.transport == "zeromq":
        return dial(settings)
    from .tls import connect_verified

    return connect_verified(lambda: dial(settings), settings.host, settings.ssl)


def _receive(connection: socket.socket, most: int = _CHUNK) -> bytes:
    if chunk := connection.recv(min(most, _CHUNK)):
        return chunk
    raise EOFError("it closed the connection")


def _receive_exactly(connection: socket.socket, size: int) -> bytes:
    received = bytearray()
    while len(received) < size:
        received += _receive(connection, size - len(received))
    return bytes(received)


def _over_tcp(connection: socket.socket, envelope: dict[str, Any]) -> Any:
    connection.sendall(pack({"head": {"mid": os.urandom(16).hex()}, "body": envelope}))
    received, scanner = bytearray(), msgpack.Unpacker(max_buffer_size=0)
    while True:
        chunk = _receive(connection)
        received += chunk
        try:
            scanner.feed(chunk)
            scanner.skip()
        except msgpack.OutOfData:
            continue
        except UNPACK_ERRORS:
            raise BadMessage("the master's reply is not msgpack") from None
        frame = unpack(bytes(received[: scanner.tell()]))
        if not isinstance(frame, dict) or "body" not in frame:
            raise BadMessage("the master does not speak the tcp transport on its request port")
        return frame["body"]


# ZMTP 3.0 (rfc.zeromq.org/spec/23), as far as one REQ exchange needs it. libzmq would take a third of the command's
# start-up time, and it hides a refused connection behind endless retries.
_GREETING = (b"\xff" + bytes(8) + b"\x7f\x03\x00NULL").ljust(64, b"\0")
_MORE, _LONG, _COMMAND = 1, 2, 4
_READY = b"\x05READY\x0bSocket-Type\0\0\0\x03REQ"
_PING, _PONG = b"\x04PING", b"\x04PONG"


def _over_zeromq(connection: socket.socket, envelope: dict[str, Any]) -> Any:
    connection.sendall(_GREETING)
    if _receive_exactly(connection, len(_GREETING))[0] != 0xFF:
        raise BadMessage("the master does not speak ZeroMQ on its request port")
    connection.sendall(_zmtp_frame(_COMMAND, _READY))
    _receive_zmtp_frame(connection)  # Its READY.
    connection.sendall(_zmtp_frame(_MORE, b"") + _zmtp_frame(0, pack(envelope)))
    while True:
        flags, body = _receive_zmtp_frame(connection)
        if flags & _COMMAND and body.startswith(_PING):
            connection.sendall(_zmtp_frame(_COMMAND, _PONG + body[len(_PING) + 2 :]))
        elif not flags & (_COMMAND | _MORE):
            return unpack(body)


def _zmtp_frame(flags: int, body: bytes) -> bytes:
    if len(body) < 256:
        return bytes([flags, len(body)]) + body
    return bytes([flags | _LONG]) + len(body).to_bytes(8) + body


def _receive_zmtp_frame(connection: socket.socket) -> tuple[int, bytes]:
    flags = _receive_exactly(connection, 1)[0]
    size = int.from_bytes(_receive_exactly(connection, 8 if flags & _LONG else 1))
    return flags, _receive_exactly(connection, size)


def _over_websocket(connection: socket.socket, envelope: dict[str, Any]) -> Any:
    try:
        import wsproto
        from wsproto import events
    except ImportError:
        raise Unreachable("`transport: ws` needs the extra tmaster[websocket]") from None

    protocol = wsproto.WSConnection(wsproto.ConnectionType.CLIENT)
    connection.sendall(protocol.send(events.Request(host="localhost", target="/")))
    reply = bytearray()
    while True:
        try:
            protocol.receive_data(_receive(connection))
        except wsproto.utilities.ProtocolError:
            raise BadMessage("the master does not speak WebSocket on its request port") from None
        for event in protocol.events():
            if isinstance(event, events.AcceptConnection):
                connection.sendall(protocol.send(events.BytesMessage(pack(envelope))))
            elif isinstance(event, events.Ping):
                connection.sendall(protocol.send(event.response()))
            elif isinstance(event, events.BytesMessage):
                reply += event.data
                if event.message_finished:
                    return unpack(bytes(reply))
            elif isinstance(event, events.RejectConnection | events.CloseConnection):
                raise EOFError("it closed the WebSocket")
