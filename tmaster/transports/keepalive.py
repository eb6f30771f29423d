"""How a connection lives through an outage of the network, on every transport.

A minion sends nothing on its publish connection. If the master gave that up while no packet passes, the minion would
not hear of it, and would stay deaf until its own keepalive probes, five minutes later. So the master holds on for the
keepalive time, after which a stock minion has given up too. And it sends again what was not acknowledged every few
seconds, where TCP would back off to two minutes, so that jobs flow as soon as the link is back.
"""

import contextlib
import socket

from tmaster.config.network import NetworkConfig

TCP_RTO_MAX_MS = 44  # From <linux/tcp.h>.
LONGEST_RETRANSMISSION_MS = 3000


def tune_listener(listener: socket.socket, config: NetworkConfig) -> None:
    """Each accepted connection inherits the options."""
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, config.tcp_keepalive)
    keepalive = {
        socket.TCP_KEEPIDLE: config.tcp_keepalive_idle,
        socket.TCP_KEEPCNT: config.tcp_keepalive_cnt,
        socket.TCP_KEEPINTVL: config.tcp_keepalive_intvl,
    }
    for option, value in keepalive.items():
        if value > 0:
            listener.setsockopt(socket.IPPROTO_TCP, option, value)
    # The kernel sends no keepalive while data waits for its receipt, so that gets as long.
    idle, count, interval = (listener.getsockopt(socket.IPPROTO_TCP, option) for option in keepalive)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, min(1000 * (idle + count * interval), 2**31 - 1))
    with contextlib.suppress(OSError):  # Linux has it since 6.15.
        listener.setsockopt(socket.IPPROTO_TCP, TCP_RTO_MAX_MS, LONGEST_RETRANSMISSION_MS)
