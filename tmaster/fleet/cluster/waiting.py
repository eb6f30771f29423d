"""Keeps minions' requests waiting while this master may not know of a revocation.

A refusal would be worse. A minion repeats a refused request at once and gives up after the third, and it gives up for
good on a refused authentication. A return that waits here is stored when the database is back, even if its minion has
left. Each keeps its place in `runtime/admission.py`, so the transports push back before the bounds here are reached.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple, Protocol

from twisted.internet.interfaces import IReactorTime

from tmaster.errors import TmasterError
from tmaster.runtime.metrics import Metrics
from tmaster.sansio.wire.addresses import KnownAddresses
from tmaster.sansio.wire.envelope import Clear, parse_from
from tmaster.sansio.wire.peer import Peer, Receiver, Reply
from tmaster.storage.postgres.feed import News

from .link import ClusterLink

MAX_WAITING = 20_000
MAX_WAITING_BYTES = 256 * 2**20
STRANGERS_SHARE = 0.25  # Of both. The rest is kept for minions' returns.
LONGEST_WAIT_SECONDS = 600.0
LONGEST_CLEAR_WAIT_SECONDS = 10.0  # A minion repeats an authentication after five.
_PER_TURN = 500


class _Request(NamedTuple):
    peer: Peer
    body: bytes
    reply: Reply
    step_aside: Callable[[], object]
    since: float


class _Gateway(Receiver, Protocol):
    def refusal(self, peer: Peer, error: TmasterError) -> bytes: ...


class WaitingRequests:
    """An operator's command passes, and fails by itself if it needs the database. So none runs long after its time."""

    def __init__(
        self, clock: IReactorTime, link: ClusterLink, gateway: _Gateway, addresses: KnownAddresses, metrics: Metrics
    ) -> None:
        self._clock = clock
        self._link = link
        self._gateway = gateway
        self._addresses = addresses
        self._sealed: deque[_Request] = deque()
        self._clear: deque[_Request] = deque()
        self._bytes = 0
        self.hello, self.closed = gateway.hello, gateway.closed
        self._dropped = metrics.counter("requests_unanswered_total", "Requests that waited for the database in vain.")
        metrics.gauge("requests_waiting", "Requests that wait for the database.", self.__len__)
        link.on_current(self._release)

    def __len__(self) -> int:
        return len(self._sealed) + len(self._clear)

    def request(self, peer: Peer, body: bytes, reply: Reply, step_aside: Callable[[], object]) -> None:
        try:
            queue = None if self._link.is_current() else self._queue_for(peer, body)
        except TmasterError as error:
            # Never passed on: a moment later the rate may allow it, and it would be served.
            reply(self._gateway.refusal(peer, error))
            return
        if queue is None:
            self._gateway.request(peer, body, reply, step_aside)
        elif not self._has_room(queue, peer, len(body)):
            self._dropped.inc()
            reply(None)
        else:
            self._bytes += len(body)
            queue.append(_Request(peer, body, reply, step_aside, self._clock.seconds()))

    def expire(self, now: float) -> None:
        for queue, seconds in ((self._sealed, LONGEST_WAIT_SECONDS), (self._clear, LONGEST_CLEAR_WAIT_SECONDS)):
            while queue and now - queue[0].since >= seconds:
                self._dropped.inc()
                self._take(queue).reply(None)

    def _queue_for(self, peer: Peer, body: bytes) -> deque[_Request] | None:
        envelope = parse_from(peer, body, self._addresses, self._clock.seconds())
        if not isinstance(envelope, Clear):
            return self._sealed
        return self._clear if envelope.load.get("cmd") in ("_auth", "ping") else None

    def _has_room(self, queue: deque[_Request], peer: Peer, size: int) -> bool:
        share = 1 if self._addresses.is_known(peer.address) else STRANGERS_SHARE
        return len(queue) < share * MAX_WAITING and self._bytes + size <= share * MAX_WAITING_BYTES

    def _take(self, queue: deque[_Request]) -> _Request:
        self._bytes -= len(queue[0].body)
        return queue.popleft()

    def _release(self, news: News) -> None:
        for _ in range(_PER_TURN):
            if not (queue := self._sealed or self._clear) or not self._link.is_current():
                return
            self._gateway.request(*self._take(queue)[:-1])
        self._link.wake()
