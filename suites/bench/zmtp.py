"""A minion's REQ and SUB sockets, spoken directly (ZMTP 3.0, rfc.zeromq.org/spec/23).

libzmq takes two descriptors for each socket, so one process could hold only half the minions that a master can.
"""

from collections.abc import Callable
from typing import Any

from twisted.internet.defer import Deferred, succeed
from twisted.internet.endpoints import TCP4ClientEndpoint, connectProtocol
from twisted.internet.error import ConnectError
from twisted.internet.protocol import Protocol, connectionDone
from twisted.python.failure import Failure

from tmaster.sansio.wire.link import MasterLink, Subscriber

from .pacing import reactor

_GREETING = (b"\xff" + bytes(8) + b"\x7f\x03\x00NULL").ljust(64, b"\0")
_MORE, _LONG, _COMMAND = 1, 2, 4
_PING, _PONG = b"\x04PING", b"\x04PONG"
_SUBSCRIBE_TO_ALL = b"\x01"


class Zmtp:
    def link(self, host: str, port: int) -> MasterLink:
        return _Link(host, port)


class _Socket(Protocol):
    transport: Any

    def __init__(self, kind: bytes, first: bytes, on_message: Callable[[bytes], object] | None = None) -> None:
        """`first` is sent once the master has said that it is ready."""
        self.reply: Deferred[bytes] | None = None
        self.is_open = True
        self._kind, self._first = kind, first
        self._on_message = on_message or self._answered
        self._buffer = bytearray()
        self._start = len(_GREETING)

    def connectionMade(self) -> None:
        self.transport.setTcpNoDelay(True)
        self.transport.write(_GREETING + _frame(_COMMAND, b"\x05READY\x0bSocket-Type\0\0\0\x03" + self._kind))
        if not self.is_open:
            self.transport.abortConnection()

    def dataReceived(self, data: bytes) -> None:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= self._start + 2:
            flags = buffer[self._start]
            body = self._start + (9 if flags & _LONG else 2)
            end = body + int.from_bytes(buffer[self._start + 1 : body])
            if len(buffer) < end:
                return
            message, self._start = bytes(buffer[body:end]), 0
            del buffer[:end]
            if flags & _COMMAND:
                is_ping = message.startswith(_PING)
                self.transport.write(_frame(_COMMAND, _PONG + message[len(_PING) + 2 :]) if is_ping else self._first)
            elif not flags & _MORE:
                self._on_message(message)

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        self.is_open = False
        self._answered(Failure(ConnectionError(reason.getErrorMessage())))

    def close(self) -> None:
        self.is_open, self.reply = False, None
        if self.transport is not None:
            self.transport.abortConnection()

    def _answered(self, answer: bytes | Failure) -> None:
        reply, self.reply = self.reply, None
        if reply is not None:
            reply.callback(answer)


class _Link:
    """It keeps one request connection, and replaces one that has timed out. A lost subscription stays lost."""

    def __init__(self, host: str, port: int) -> None:
        self._host, self._port = host, port
        self._idle: _Socket | None = None
        self._subscription: _Socket | None = None
        self._busy: set[_Socket] = set()
        self._is_closed = False

    async def request(self, envelope: bytes, timeout: float) -> bytes:
        def timed_out(result: object, seconds: float) -> bytes:
            raise TimeoutError(f"no reply in {seconds} seconds")

        if self._is_closed:
            raise ConnectionError("the link is closed")
        frames = _frame(_MORE, b"") + _frame(0, envelope)
        socket, self._idle = self._idle, None
        if socket is not None and socket.is_open:
            socket.transport.write(frames)
        else:
            socket = self._connect(self._port, _Socket(b"REQ", frames))
        socket.reply = Deferred()
        self._busy.add(socket)
        try:
            answer: bytes = await socket.reply.addTimeout(timeout, reactor, timed_out)
        except (TimeoutError, ConnectionError):
            socket.close()
            raise
        finally:
            self._busy.remove(socket)
        if self._idle is None:
            self._idle = socket
        else:
            socket.close()
        return answer

    def subscribe(self, port: int, subscriber: Subscriber) -> None:
        socket = _Socket(b"SUB", _frame(0, _SUBSCRIBE_TO_ALL), lambda envelope: subscriber.published(envelope))
        self._subscription = self._connect(port, socket)

    def close(self) -> Deferred[None]:
        self._is_closed = True
        for socket in list(self._busy):
            socket.connectionLost()
        for socket in filter(None, (self._idle, self._subscription)):
            socket.close()
        return succeed(None)

    def _connect(self, port: int, socket: _Socket) -> _Socket:
        def failed(failure: Failure) -> None:
            failure.trap(ConnectError)
            socket.connectionLost(failure)

        connectProtocol(TCP4ClientEndpoint(reactor, self._host, port, timeout=120), socket).addErrback(failed)
        return socket


def _frame(flags: int, body: bytes) -> bytes:
    if len(body) < 256:
        return bytes([flags, len(body)]) + body
    return bytes([flags | _LONG]) + len(body).to_bytes(8) + body
