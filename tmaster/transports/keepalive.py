"""How a connection lives through an outage of the network, on every transport.

A minion sends nothing on its publish connection. If the master gave that up while no packet passes, the minion would
not hear of it, and would stay deaf until its own keepalive probes, five minutes later. So the master holds on for the
keepalive time, after which a stock minion has given up too.

Meanwhile TCP backs off, to two minutes between tries, and every later job waits behind the one that is stuck. So
`Retries` has each stuck connection tried every few seconds, and jobs flow as soon as the link is back.
"""

import contextlib
import socket
from collections.abc import Callable, Iterable

from twisted.internet.interfaces import IReactorTime
from twisted.internet.task import LoopingCall

from tmaster.config.network import NetworkConfig

from .kernel import as_socket, queued_bytes, unsent_bytes

TCP_RTO_MAX_MS = 44  # From <linux/tcp.h>. Linux has it since 6.15.
HURRIED_MS, USUAL_MS = 3000, 120_000
LOOK_SECONDS = 4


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


class Retries(LoopingCall):
    """What was sent and lost is sent again sooner. What could not be sent, for want of a route, is pushed.

    The short timer cannot simply be on for all: with nothing in flight, Linux gives up after 15 tries however quick.
    """

    def __init__(self, clock: IReactorTime, descriptors: Callable[[], Iterable[int]]) -> None:
        super().__init__(self._look)
        self.clock = clock
        self._descriptors = descriptors
        self._hurried: set[int] = set()

    def _look(self) -> None:
        waiting = [descriptor for descriptor in self._descriptors() if queued_bytes(descriptor)]
        in_flight = {descriptor for descriptor in waiting if queued_bytes(descriptor) > unsent_bytes(descriptor)}
        for descriptor in in_flight | self._hurried:
            _set(descriptor, TCP_RTO_MAX_MS, HURRIED_MS if descriptor in in_flight else USUAL_MS)
        for descriptor in waiting:
            _set(descriptor, socket.TCP_NODELAY, 1)  # Setting it sends what waits.
        self._hurried = in_flight


def _set(descriptor: int, option: int, value: int) -> None:
    with contextlib.suppress(OSError), as_socket(descriptor) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, option, value)
