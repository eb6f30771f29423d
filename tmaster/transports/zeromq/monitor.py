"""The connections behind a ZeroMQ socket, which libzmq otherwise hides."""

import contextlib
import os
import socket
import struct
from collections.abc import Callable, Iterator
from typing import Any

import zmq
from txzmq import ZmqEndpoint, ZmqFactory

from tmaster.wire.addresses import KnownAddresses
from tmaster.wire.peer import Peer, plain_address

from .sockets import NOBLOCK, Socket

_EVENT = struct.Struct("=HI")
_ACCEPTED, _DISCONNECTED = int(zmq.EVENT_ACCEPTED), int(zmq.EVENT_DISCONNECTED)


class ZmqPeer(Peer):
    __slots__ = ("descriptor", "remote", "route")
    shows_presence = True  # A daemon keeps one request connection open.
    subscribes_apart = True

    def __init__(self, descriptor: int, remote: tuple[str, int] | None, publish_port: int) -> None:
        super().__init__(plain_address(remote[0]) if remote else "", publish_port)
        self.descriptor = descriptor
        self.remote = remote
        self.route: bytes | None = None

    def close(self) -> None:
        """libzmq cannot close one peer, so its socket is shut down under it, if the descriptor is still that peer's."""
        with contextlib.suppress(OSError), _borrowed(self.descriptor) as connection:
            if self.is_open and connection.getpeername()[:2] == self.remote:
                connection.shutdown(socket.SHUT_RDWR)


class Monitor(Socket):
    """libzmq reports a disconnection before it closes the descriptor, so `catch_up` settles whose a descriptor is."""

    socketType: Any = zmq.PAIR

    def __init__(
        self,
        factory: ZmqFactory,
        watched: zmq.Socket[bytes],
        addresses: KnownAddresses,
        publish_port: Callable[[], int],
        on_refused: Callable[[Peer], object],
        on_closed: Callable[[ZmqPeer], object],
    ) -> None:
        self.peers: dict[int, ZmqPeer] = {}
        self._addresses = addresses
        self._publish_port = publish_port
        self._on_refused = on_refused
        self._on_closed = on_closed
        super().__init__(factory)
        endpoint = f"inproc://monitor-{id(self)}"
        watched.monitor(endpoint, _ACCEPTED | _DISCONNECTED)
        self.addEndpoints([ZmqEndpoint("connect", endpoint)])
        self.doRead()

    def catch_up(self) -> None:
        with contextlib.suppress(zmq.Again):
            while True:
                self.read_one()

    def read_one(self) -> None:
        event, descriptor = _EVENT.unpack(self.socket.recv(NOBLOCK))
        self.socket.recv(NOBLOCK)  # The endpoint.
        self._forget(descriptor)
        if event == _ACCEPTED:
            peer = self.peers[descriptor] = ZmqPeer(descriptor, _remote(descriptor), self._publish_port())
            if not self._addresses.admit(peer.address) and peer.remote:
                self._on_refused(peer)
                peer.close()

    def shutdown(self) -> None:
        for descriptor in list(self.peers):
            self._forget(descriptor)
        super().shutdown()

    def _forget(self, descriptor: int) -> None:
        if (peer := self.peers.pop(descriptor, None)) is not None:
            peer.is_open = False
            self._addresses.release(peer.address)
            self._on_closed(peer)


@contextlib.contextmanager
def _borrowed(descriptor: int) -> Iterator[socket.socket]:
    """A duplicate, which stays the same socket even if libzmq closes the original and the number is reused."""
    duplicate = os.dup(descriptor)
    try:
        connection = socket.socket(fileno=duplicate)
    except OSError:
        os.close(duplicate)
        raise
    with connection:
        yield connection


def _remote(descriptor: int) -> tuple[str, int] | None:
    try:
        with _borrowed(descriptor) as connection:
            name = connection.getpeername()
    except OSError:  # It is gone already.
        return None
    return (name[0], name[1]) if isinstance(name, tuple) else None
