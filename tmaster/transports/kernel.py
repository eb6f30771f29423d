"""What Linux knows of a connection, by its descriptor. Of one that is gone, each figure is 0."""

import contextlib
import fcntl
import socket
import struct
import sys
from collections.abc import Iterator

_TCP_INFO = struct.Struct("=120xQQ")  # `tcpi_bytes_acked` and `tcpi_bytes_received`, from <linux/tcp.h>.
_SIOCOUTQ, _SIOCOUTQNSD = 0x5411, 0x894B  # From <linux/sockios.h>.


def acknowledged_bytes(descriptor: int) -> int:
    return _counts(descriptor)[0]


def received_bytes(descriptor: int) -> int:
    return _counts(descriptor)[1]


def queued_bytes(descriptor: int) -> int:
    """Those that the peer has not acknowledged, sent or not."""
    return _ask(descriptor, _SIOCOUTQ)


def unsent_bytes(descriptor: int) -> int:
    return _ask(descriptor, _SIOCOUTQNSD)


@contextlib.contextmanager
def as_socket(descriptor: int) -> Iterator[socket.socket]:
    """It stays its owner's to close."""
    connection = socket.socket(socket.AF_INET6, socket.SOCK_STREAM, 0, descriptor)  # Its addresses are the longest.
    try:
        yield connection
    finally:
        connection.detach()


def _ask(descriptor: int, request: int) -> int:
    try:
        return int.from_bytes(fcntl.ioctl(descriptor, request, b"\0\0\0\0"), sys.byteorder)
    except OSError:
        return 0


def _counts(descriptor: int) -> tuple[int, ...]:
    try:
        with as_socket(descriptor) as connection:
            return _TCP_INFO.unpack(connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size))
    except (OSError, struct.error):
        return 0, 0
