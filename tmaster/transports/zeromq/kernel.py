"""What Linux knows of a connection that libzmq owns. Of one that is gone, each figure is 0."""

import fcntl
import socket
import struct

_TCP_INFO = struct.Struct("=120xQQ")  # `tcpi_bytes_acked` and `tcpi_bytes_received`, from <linux/tcp.h>.
_SIOCOUTQNSD = 0x894B  # From <linux/sockios.h>.
_ZERO = bytes(4)


def acknowledged_bytes(descriptor: int) -> int:
    return _counts(descriptor)[0]


def received_bytes(descriptor: int) -> int:
    return _counts(descriptor)[1]


def has_unsent(descriptor: int) -> bool:
    try:
        return fcntl.ioctl(descriptor, _SIOCOUTQNSD, _ZERO) != _ZERO
    except OSError:
        return False


def _counts(descriptor: int) -> tuple[int, ...]:
    try:
        connection = socket.socket(socket.AF_INET, socket.SOCK_STREAM, 0, descriptor)
        try:
            return _TCP_INFO.unpack(connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size))
        finally:
            connection.detach()
    except (OSError, struct.error):
        return 0, 0
