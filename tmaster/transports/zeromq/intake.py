"""Bounds what libzmq holds for a peer without handing it over.

libzmq limits the size of a frame, but neither the frames of a message nor a peer's subscriptions, and it reads in a
thread of its own. The kernel counts the bytes that each connection has received, so what has come in and has not been
delivered is known. An edge-triggered epoll names the connections on which anything came, so idle ones cost nothing.
"""

import contextlib
import select
import socket
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from twisted.internet.interfaces import IReadWriteDescriptor
from zope.interface import implementer

from tmaster.runtime.timer import Debouncer

PAUSE_SECONDS = 0.02  # Between looks. A peer can overshoot its limit by what its link carries in that time.
FRAMING_BYTES = 11  # The most that ZeroMQ adds to a request.
HEARTBEAT_BYTES_PER_SECOND = 4  # A ping and a pong every ten seconds are 16 bytes.
_BYTES_RECEIVED = struct.Struct("=128xQ")  # In Linux's `struct tcp_info`.
# libzmq may have read the data by the time we ask. Being writable as well keeps the connection in epoll's answer.
_ANY_NEWS = select.EPOLLIN | select.EPOLLOUT | select.EPOLLET


@dataclass(slots=True)
class _Account:
    since: float
    delivered: int = 0
    is_spared: bool = False


@implementer(IReadWriteDescriptor)
class Intake:
    """Calls `check` with the descriptors of the connections that have received something."""

    def __init__(self, reactor: Any, check: Callable[[list[int]], object]) -> None:
        self._reactor = reactor
        self._check = check
        self._accounts: dict[int, _Account] = {}
        self._epoll = select.epoll()
        self._pause = Debouncer(reactor, PAUSE_SECONDS, lambda: reactor.addReader(self))
        reactor.addReader(self)
        # An epoll is never writable. This keeps it in the reactor's own during a pause: to add it anew, the kernel
        # would walk every connection.
        reactor.addWriter(self)

    def watch(self, descriptor: int) -> None:
        self._accounts[descriptor] = _Account(self._reactor.seconds())
        with contextlib.suppress(OSError):  # It is closed already, or is a later connection that is watched.
            self._epoll.register(descriptor, _ANY_NEWS)

    def forget(self, descriptor: int) -> None:
        del self._accounts[descriptor]
        with contextlib.suppress(OSError):  # epoll has let go by itself, if libzmq has closed the socket.
            self._epoll.unregister(descriptor)

    def delivered(self, descriptor: int, size: int, is_trusted: bool) -> None:
        """A trusted connection is spared the next look, so that ordinary requests cost no system call."""
        account = self._accounts[descriptor]
        account.delivered += size + FRAMING_BYTES
        account.is_spared = is_trusted

    def held(self, descriptor: int) -> float:
        account = self._accounts[descriptor]
        heartbeats = abs(self._reactor.seconds() - account.since) * HEARTBEAT_BYTES_PER_SECOND
        return float(_received(descriptor) - account.delivered - heartbeats)

    def close(self) -> None:
        self._pause.cancel()
        self._reactor.removeReader(self)
        self._reactor.removeWriter(self)
        self._epoll.close()

    def doRead(self) -> None:
        self._reactor.removeReader(self)
        self._pause.start()
        stuck = []
        for descriptor, _ in self._epoll.poll(0, len(self._accounts) + 1):
            if (account := self._accounts.get(descriptor)) is not None:
                if not account.is_spared:
                    stuck.append(descriptor)
                account.is_spared = False
        if stuck:
            self._check(stuck)

    def doWrite(self) -> None:
        """Never called."""

    def fileno(self) -> int:
        return self._epoll.fileno()

    def logPrefix(self) -> str:
        return "zeromq-intake"

    def connectionLost(self, reason: object) -> None:
        """The reactor is stopping."""


def _received(descriptor: int) -> int:
    try:
        connection = socket.socket(socket.AF_INET, socket.SOCK_STREAM, 0, descriptor)
        try:
            info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _BYTES_RECEIVED.size)
        finally:
            connection.detach()
        return int(_BYTES_RECEIVED.unpack(info)[0])
    except (OSError, struct.error):  # It is gone.
        return 0
