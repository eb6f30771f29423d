"""A minion's connections over TCP or WebSocket."""

import itertools
import random
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from twisted.internet import protocol
from twisted.internet.defer import CancelledError, Deferred, DeferredList
from twisted.internet.error import ConnectError, ConnectingCancelledError, DNSLookupError
from twisted.internet.interfaces import IReactorTime
from twisted.internet.task import deferLater
from twisted.logger import Logger
from twisted.python.failure import Failure

from tmaster.errors import TmasterError
from tmaster.runtime.tasks import SingleFlight
from tmaster.runtime.waiters import Waiters
from tmaster.sansio.wire.codec import as_bytes, pack, unpack
from tmaster.sansio.wire.frames import EMPTY_HEAD, FrameReader, frame
from tmaster.sansio.wire.link import Subscriber

MAX_MESSAGE_BYTES = 512 * 1024 * 1024
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.5, 30.0

Dial = Callable[[int, protocol.Protocol], Deferred[Any]]


class StreamFraming(Protocol):
    has_heads: bool  # Replies name their request, so that one connection can carry many.
    says_hello: bool

    def begin(self, write: Callable[[bytes], object]) -> None: ...

    def send(self, head: bytes, body: bytes) -> None: ...

    def feed(self, data: bytes) -> Iterable[tuple[bytes, bytes]]: ...


class TcpFraming:
    has_heads = True
    says_hello = True

    def __init__(self) -> None:
        self._frames = FrameReader()

    def begin(self, write: Callable[[bytes], object]) -> None:
        self._write = write

    def send(self, head: bytes, body: bytes) -> None:
        self._write(frame(head, body))

    def feed(self, data: bytes) -> Iterable[tuple[bytes, bytes]]:
        return self._frames.feed(data, MAX_MESSAGE_BYTES)


class _Stream(protocol.Protocol):
    transport: Any

    def __init__(self, framing: StreamFraming, on_publish: Callable[[bytes], object] | None = None) -> None:
        self.framing = framing
        self.replies: dict[bytes, Deferred[bytes]] = {}
        self.is_open = False
        self._on_publish = on_publish
        self._closed = Waiters()

    def connectionMade(self) -> None:
        self.is_open = True
        self.framing.begin(self.transport.write)

    def dataReceived(self, data: bytes) -> None:
        try:
            for head, body in self.framing.feed(data):
                if self._on_publish is not None:
                    self._on_publish(as_bytes(unpack(body)))
                elif (reply := self.replies.pop(head, None)) is not None:
                    reply.callback(body)
        except TmasterError:
            self.transport.abortConnection()

    def connectionLost(self, reason: Failure = protocol.connectionDone) -> None:
        self.is_open = False
        replies, self.replies = self.replies, {}
        for reply in replies.values():
            reply.errback(ConnectionError(reason.getErrorMessage()))
        self._closed.release()

    def when_closed(self) -> Deferred[None]:
        return self._closed.wait(unless=not self.is_open)


class StreamLink:
    _log = Logger()

    def __init__(self, clock: IReactorTime, dial: Dial, framing: Callable[[], StreamFraming], port: int) -> None:
        self._clock = clock
        self._dial = dial
        self._framing = framing
        self._port = port
        self._streams: list[_Stream] = []
        self._shared: _Stream | None = None
        self._connecting: SingleFlight[None, _Stream] = SingleFlight()
        self._numbers = itertools.count()
        self._subscription: Deferred[None] | None = None
        self._closed = False

    def request(self, envelope: bytes, timeout: float) -> Deferred[bytes]:
        def timed_out(result: bytes | Failure, seconds: float) -> bytes:
            raise TimeoutError(f"no reply in {seconds} seconds")

        return Deferred.fromCoroutine(self._exchange(envelope)).addTimeout(timeout, self._clock, timed_out)

    def subscribe(self, port: int, subscriber: Subscriber) -> None:
        if self._subscription is None:
            self._subscription = Deferred.fromCoroutine(self._stay_subscribed(port, subscriber))

    def close(self) -> Deferred[Any]:
        self._closed = True
        if self._subscription is not None:
            self._subscription.addErrback(lambda failure: failure.trap(CancelledError, ConnectingCancelledError))
            self._subscription.cancel()
        closing = [stream.when_closed() for stream in self._streams]
        for stream in self._streams:
            if stream.is_open:
                stream.transport.abortConnection()
        return DeferredList(closing)

    async def _exchange(self, envelope: bytes) -> bytes:
        stream = self._shared
        if stream is None or not stream.is_open:
            framing = self._framing()
            if framing.has_heads:
                stream = self._shared = await self._connecting.run(
                    None, lambda: self._open(self._port, _Stream(framing))
                )
            else:
                stream = await self._open(self._port, _Stream(framing))
        head = pack({"mid": str(next(self._numbers))}) if stream.framing.has_heads else b""
        reply = stream.replies[head] = Deferred()
        try:
            stream.framing.send(head, envelope)
            return await reply
        finally:
            stream.replies.pop(head, None)
            if not stream.framing.has_heads and stream.is_open:
                stream.transport.loseConnection()

    async def _stay_subscribed(self, port: int, subscriber: Subscriber) -> None:
        pause = FIRST_PAUSE_SECONDS
        while not self._closed:
            began, stream = self._clock.seconds(), _Stream(self._framing(), subscriber.published)
            try:
                await self._open(port, stream)
                if stream.framing.says_hello:
                    stream.framing.send(EMPTY_HEAD, await subscriber.subscribed())
                await stream.when_closed()
            except (TmasterError, TimeoutError, ConnectionError) as error:
                self._log.info("cannot subscribe: {error}", error=error)
                if stream.is_open:
                    stream.transport.abortConnection()
            if self._clock.seconds() - began > LONGEST_PAUSE_SECONDS:
                pause = FIRST_PAUSE_SECONDS
            if not self._closed:
                await deferLater(self._clock, random.uniform(pause / 2, pause))  # So that a fleet spreads out.
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)

    async def _open(self, port: int, stream: _Stream) -> _Stream:
        try:
            if not self._closed:
                await self._dial(port, stream)
        except (ConnectError, DNSLookupError) as error:
            raise ConnectionError(str(error)) from None
        if self._closed and stream.is_open:
            stream.transport.abortConnection()
        if self._closed or not stream.is_open:
            raise ConnectionError("the connection is closed")
        self._streams = [*(other for other in self._streams if other.is_open), stream]
        return stream
