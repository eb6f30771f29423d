"""Bounds what libzmq holds for a peer without handing it over.

libzmq limits the size of a frame, but neither the frames of a message nor a peer's subscriptions. The kernel counts the
bytes that each connection has received, so what has come in and has not been delivered is known. An edge-triggered
epoll names the connections on which anything came, so idle ones cost nothing.

It takes a thread: libzmq files subscriptions in its caller's thread, and does not return while they keep coming.
"""

import contextlib
import os
import select
import threading
import time
from collections.abc import Callable

from twisted.logger import Logger

from tmaster.transports.kernel import received_bytes

PAUSE_SECONDS = 0.01  # Between looks. A peer can overshoot its limit by what its link carries in that time.
SHORT_FRAMING, LONG_FRAMING = 4, 11  # What ZeroMQ adds to a request below 256 bytes, and to any other.
HEARTBEAT_BYTES = 40  # For each of ours. A pong, and a ping of the peer's own, are 16.
# libzmq may have read the data by the time we ask. Being writable as well keeps the connection in epoll's answer.
_ANY_NEWS = select.EPOLLIN | select.EPOLLOUT | select.EPOLLET


class ConnectionTally:
    """Of one connection. The reactor adds what is delivered, and the thread asks what is held."""

    __slots__ = ("_delivered", "_descriptor", "_heartbeat_rate", "_is_spared", "_since")

    def __init__(self, descriptor: int, heartbeat_ms: int) -> None:
        self._descriptor = descriptor
        self._heartbeat_rate = 1000 * HEARTBEAT_BYTES / heartbeat_ms if heartbeat_ms else 0
        self._since = time.monotonic()
        self._delivered = 0
        self._is_spared = False

    def delivered(self, size: int, is_trusted: bool) -> None:
        """A trusted connection is spared the next look, so that ordinary requests cost no system call."""
        self._delivered += size + (SHORT_FRAMING if size < 256 else LONG_FRAMING)
        self._is_spared = is_trusted

    def held(self) -> float:
        if self._is_spared:
            self._is_spared = False
            return 0
        heartbeats = (time.monotonic() - self._since) * self._heartbeat_rate
        return received_bytes(self._descriptor) - self._delivered - heartbeats


class Intake:
    """Calls `look`, in its own thread, with the watched descriptors on which something has happened."""

    _log = Logger()

    def __init__(self, look: Callable[[list[int]], object]) -> None:
        self._look = look
        self._epoll = select.epoll()
        self._wake = os.eventfd(0, os.EFD_CLOEXEC)
        self._epoll.register(self._wake, select.EPOLLIN)
        self._is_closing = False
        self._thread = threading.Thread(target=self._run, name="zeromq-intake", daemon=True)

    def start(self, doorbell: int) -> None:
        """`doorbell` is readable when there are new connections to watch."""
        self._epoll.register(doorbell, select.EPOLLIN)
        self._thread.start()

    def watch(self, descriptor: int) -> None:
        with contextlib.suppress(OSError):  # It is closed already, or is a later connection that is watched.
            self._epoll.register(descriptor, _ANY_NEWS)

    def forget(self, descriptor: int) -> None:
        with contextlib.suppress(OSError):  # epoll has let go by itself, if libzmq has closed the socket.
            self._epoll.unregister(descriptor)

    def close(self) -> None:
        self._is_closing = True
        os.eventfd_write(self._wake, 1)
        self._thread.join()
        self._epoll.close()
        os.close(self._wake)

    def _run(self) -> None:
        while not self._is_closing:
            with self._log.failuresHandled("checking the ZeroMQ connections failed"):
                self._look([descriptor for descriptor, _ in self._epoll.poll(-1, 8192)])
            time.sleep(PAUSE_SECONDS)
