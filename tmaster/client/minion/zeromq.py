"""The minion's end of the ZeroMQ transport."""

import hashlib
from collections.abc import Callable
from typing import Any

import zmq
from twisted.internet.defer import Deferred, fail, succeed
from txzmq import ZmqEndpoint, ZmqFactory

from tmaster.runtime.zeromq import NOBLOCK, ZmqSocket
from tmaster.sansio.wire.link import Subscriber


class _Client(ZmqSocket):
    reconnectInterval, reconnectIntervalMax = 250, 10_000

    def __init__(self, factory: ZmqFactory, host: str, port: int) -> None:
        super().__init__(factory)
        self.socket.set(zmq.LINGER, 0)
        self.socket.set(zmq.IPV6, ":" in host)
        self.addEndpoints([ZmqEndpoint("connect", f"tcp://[{host}]:{port}" if ":" in host else f"tcp://{host}:{port}")])


class _Requester(_Client):
    socketType: Any = zmq.REQ
    reply: Deferred[bytes] | None = None

    def ask(self, envelope: bytes) -> Deferred[bytes]:
        reply = self.reply = Deferred()
        self.socket.send(envelope, NOBLOCK)
        self.sent()
        return reply

    def read_one(self) -> None:
        if self.reply is None:
            self.socket.get(zmq.EVENTS)  # Takes the descriptor's edge. REQ refuses a read when it has not asked.
            raise zmq.Again
        answer = self.socket.recv(NOBLOCK)
        reply, self.reply = self.reply, None
        reply.callback(answer)


class _Subscription(_Client):
    socketType: Any = zmq.SUB
    highWaterMark = 1000
    on_publish: Callable[[bytes], object]

    def read_one(self) -> None:
        frame = self.socket.recv(NOBLOCK, False)
        while frame.more:  # With `zmq_filtering` a topic comes first.
            frame = self.socket.recv(NOBLOCK, False)
        self.on_publish(frame.bytes)


class ZmqLink:
    """Like a stock minion, it keeps one request connection open, and replaces a socket that has timed out."""

    def __init__(self, factory: ZmqFactory, host: str, port: int, *, filtering: bool) -> None:
        self._factory = factory
        self._host = host
        self._port = port
        self._filtering = filtering
        self._standing: _Requester | None = None
        self._busy: set[_Requester] = set()
        self._subscription: _Subscription | None = None
        self._closed = False

    def request(self, envelope: bytes, timeout: float) -> Deferred[bytes]:
        if self._closed:
            return fail(ConnectionError("the link is closed"))
        return Deferred.fromCoroutine(self._exchange(envelope, timeout))

    def subscribe(self, port: int, subscriber: Subscriber) -> None:
        if self._subscription is not None or self._closed:
            return
        self._subscription = _Subscription(self._factory, self._host, port)
        self._subscription.on_publish = subscriber.published
        own = hashlib.sha1(subscriber.id.encode(), usedforsecurity=False).hexdigest().encode()
        for topic in (b"broadcast", own) if self._filtering else (b"",):
            self._subscription.socket.set(zmq.SUBSCRIBE, topic)
        self._subscription.sent()

    def close(self) -> Deferred[None]:
        self._closed = True
        for requester in list(self._busy):
            if requester.reply is not None:
                requester.reply.errback(ConnectionError("the link is closed"))
        for connection in (self._standing, self._subscription):
            if connection is not None:
                connection.shutdown()
        return succeed(None)

    async def _exchange(self, envelope: bytes, timeout: float) -> bytes:
        def timed_out(result: object, seconds: float) -> bytes:
            raise TimeoutError(f"no reply in {seconds} seconds")

        requester = self._standing
        if requester is None or requester in self._busy:
            requester = _Requester(self._factory, self._host, self._port)
            self._standing = self._standing or requester
        self._busy.add(requester)
        try:
            return await requester.ask(envelope).addTimeout(timeout, self._factory.reactor, timed_out)
        finally:
            self._busy.remove(requester)
            if requester is self._standing and requester.reply is not None:
                self._standing = None
            if requester is not self._standing:
                requester.shutdown()
