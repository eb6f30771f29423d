"""The connections behind a ZeroMQ socket, which libzmq otherwise hides."""

import contextlib
import errno
import os
import socket
import struct
import threading
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import zmq
from txzmq import ZmqEndpoint, ZmqFactory

from tmaster.errors import LimitExceeded, TmasterError
from tmaster.runtime.descriptors import shortage
from tmaster.runtime.zeromq import NOBLOCK, ZmqSocket
from tmaster.sansio.wire.addresses import KnownAddresses
from tmaster.sansio.wire.peer import Peer, plain_address
from tmaster.transports.kernel import as_socket

from .intake import ConnectionTally, Intake

_EVENT = struct.Struct("=HI")
_ACCEPTED, _DISCONNECTED = int(zmq.EVENT_ACCEPTED), int(zmq.EVENT_DISCONNECTED)


class ZmqPeer(Peer):
    __slots__ = ("account", "descriptor", "is_cut", "remote", "route")
    shows_presence = True  # A daemon keeps one request connection open.
    subscribes_apart = True

    def __init__(
        self, descriptor: int, remote: tuple[str, int] | None, publish_port: int, heartbeat_ms: int = 0
    ) -> None:
        super().__init__(plain_address(remote[0]) if remote else "", publish_port)
        self.descriptor = descriptor
        self.remote = remote
        self.route: bytes | None = None
        self.is_cut = False
        self.account = ConnectionTally(descriptor, heartbeat_ms)

    def close(self, *, reset: bool = False) -> None:
        """libzmq cannot close one peer, so its socket is shut down under it, if the descriptor is still that peer's."""
        with contextlib.suppress(OSError), _borrowed(self.descriptor) as connection:
            if self.is_open and connection.getpeername()[:2] == self.remote:
                self.is_cut = True
                if reset:  # Or a peer that is still sending waits for room until the kernel gives up.
                    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                connection.shutdown(socket.SHUT_RDWR)


class Monitor(ZmqSocket):
    """libzmq reports a disconnection before it closes the descriptor, so `catch_up` settles whose a descriptor is."""

    socketType: Any = zmq.PAIR

    def __init__(
        self,
        factory: ZmqFactory,
        watched: zmq.Socket[bytes],
        addresses: KnownAddresses,
        publish_port: Callable[[], int],
        report: Callable[[Peer, TmasterError], object],
        objection: Callable[[Peer, float], TmasterError | None],
        on_closed: Callable[[ZmqPeer], object],
    ) -> None:
        """`objection` gets a connection and the bytes that libzmq holds of it, and says why it must go.

        It is called in two threads.
        """
        self.peers: dict[int, ZmqPeer] = {}
        self._addresses = addresses
        self._publish_port = publish_port
        self._report = report
        self._objection = objection
        self._reactor: Any = factory.reactor
        self._intake = Intake(self._look)
        self._lock = threading.Lock()  # For the socket, which both threads read.
        self._watched: dict[int, ZmqPeer] = {}  # Ahead of `peers` by the news.
        self._news: deque[Callable[[], object]] = deque()
        self._on_closed = on_closed
        self._heartbeat_ms = int(watched.get(zmq.HEARTBEAT_IVL))
        super().__init__(factory)
        endpoint = f"inproc://monitor-{id(self)}"
        watched.monitor(endpoint, _ACCEPTED | _DISCONNECTED)
        self.addEndpoints([ZmqEndpoint("connect", endpoint)])
        self.doRead()
        self._intake.start(self.fileno())

    def catch_up(self) -> None:
        with contextlib.suppress(zmq.Again):
            while True:
                self.read_one()

    def read_one(self) -> None:
        if not self._news:
            with self._lock:
                self._take_events()
        if not self._news:
            raise zmq.Again
        self._news.popleft()()

    def cut_off(self, peer: ZmqPeer, reason: TmasterError) -> None:
        self._cut_off(peer, reason)
        self.sent()

    def shutdown(self) -> None:
        self._intake.close()
        for descriptor in list(self.peers):
            self._forget(descriptor)
        super().shutdown()

    def _take_events(self) -> None:
        """In either thread, under the lock. What it means to the rest of the master is left to the reactor."""
        with contextlib.suppress(zmq.Again):
            while True:
                event, descriptor = _EVENT.unpack(self.socket.recv(NOBLOCK))
                self.socket.recv(NOBLOCK)  # The endpoint.
                if self._watched.pop(descriptor, None):
                    self._intake.forget(descriptor)
                    self._news.append(partial(self._forget, descriptor))
                if event == _ACCEPTED:
                    peer = ZmqPeer(descriptor, _remote(descriptor), self._publish_port(), self._heartbeat_ms)
                    self._watched[descriptor] = peer
                    self._intake.watch(descriptor)
                    self._news.append(partial(self._admit, peer))

    def _look(self, descriptors: list[int]) -> None:
        """In the intake's thread."""
        with self._lock:
            self._take_events()
        for peer in filter(None, map(self._watched.get, descriptors)):
            if not peer.is_cut and (reason := self._objection(peer, peer.account.held())):
                self._cut_off(peer, reason)
        if self._news:
            self._reactor.callFromThread(self.doRead)

    def _admit(self, peer: ZmqPeer) -> None:
        self.peers[peer.descriptor] = peer
        if not self._addresses.admit(peer.address):
            self._cut_off(peer, LimitExceeded("too many connections (tmaster.limits.stranger_connections)"))
        elif reason := shortage(peer.descriptor, self._addresses.is_own(peer.address)) or self._objection(peer, 0):
            self._cut_off(peer, reason)

    def _cut_off(self, peer: ZmqPeer, reason: TmasterError) -> None:
        if peer.remote and not peer.is_cut:
            self._news.append(partial(self._report, peer, reason))
            peer.close(reset=True)

    def _forget(self, descriptor: int) -> None:
        if (peer := self.peers.pop(descriptor, None)) is not None:
            peer.is_open = False
            self._addresses.release(peer.address)
            self._on_closed(peer)


@contextlib.contextmanager
def _borrowed(descriptor: int) -> Iterator[socket.socket]:
    """A duplicate, which stays the same socket even if libzmq closes the original and the number is reused."""
    with contextlib.ExitStack() as undo:
        try:
            descriptor = os.dup(descriptor)
            undo.callback(os.close, descriptor)
        except OSError as error:
            if error.errno not in (errno.EMFILE, errno.ENFILE):  # Then the original must do, or none would come free.
                raise
        yield undo.enter_context(as_socket(descriptor))


def _remote(descriptor: int) -> tuple[str, int] | None:
    try:
        with _borrowed(descriptor) as connection:
            name = connection.getpeername()
    except OSError:  # It is gone already.
        return None
    return (name[0], name[1]) if isinstance(name, tuple) else None
