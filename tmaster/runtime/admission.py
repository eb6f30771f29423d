"""Back-pressure: under overload a request is read or served later, and never refused.

A stock minion spends its three tries at once on a "busy" answer, so a refusal loses the return. Silence loses nothing:
the request is served late, whether or not its sender still waits. Every transport hands its requests over here.

    the network --> waiting, as it came --> in a lane, being served --> answered
                    `memory`                by size          `--> aside, for a slow command

- A *lane* bounds what is being served, and so every queue behind it. Each size has its own, so that a ping or a pillar
  overtakes a wave of large returns. Strangers have one, so that they hold up nobody else.
- A command that may wait long *steps aside*: it leaves its lane for a much larger budget.
- The large lane stops while a tool that reads the bus is far behind, so that `salt` still prints every return.
- TCP and WebSocket do not read a connection whose request waits, and read a large request only with a `Reservation`
  of memory. The rest of it stays with its sender meanwhile.
- libzmq reads whatever comes, and a minion that times out sends it all again. So there, large requests for which
  `memory` has no room wait in the spool. Only when that is full too is the socket left unread.
"""

from collections.abc import Callable

from twisted.application.service import Service
from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.interfaces import IReactorTime
from twisted.internet.task import LoopingCall
from twisted.logger import Logger

from tmaster.sansio.wire.addresses import KnownAddresses
from tmaster.sansio.wire.peer import Peer, Receiver, Reply

from .budget import Budget
from .metrics import Metrics
from .patience import patiently
from .spool import Spool, Spooled
from .waiters import Waiters

_MIB = 2**20
SMALL_BYTES, LARGE_BYTES = 2 * 1024, 128 * 1024
OVERHEAD_BYTES = 16 * 1024  # Added to each request's size, so that a budget also bounds their number.
SMALL_LANE_BYTES = 128 * _MIB
MEDIUM_LANE_BYTES = 64 * _MIB
LARGE_LANE_BYTES = 24 * _MIB  # Opened and unpacked, a request may take ten times its size.
STRANGERS_LANE_BYTES = 32 * _MIB
ASIDE_BYTES = 1024 * _MIB
MEMORY_BYTES = 192 * _MIB
MAX_OVERDRAWN_BYTES = 1024 * _MIB
PROGRESS_SECONDS, SLOWEST_ARRIVAL_SECONDS = 2, 300
DRAIN_SECONDS = 20  # At a stop.


class LargeLane(Budget):
    def __init__(self) -> None:
        super().__init__(LARGE_LANE_BYTES)
        self._is_held = False
        self._is_draining = False

    def hold(self, wanted: bool) -> None:
        """While it is held, no large request begins."""
        was_held, self._is_held = self._is_held, wanted and not self._is_draining
        if self._is_held and not was_held:
            self.overdraw(LARGE_LANE_BYTES)
        elif was_held and not self._is_held:
            self.give_back(LARGE_LANE_BYTES)

    def drain(self) -> None:
        """At a stop, storing a return comes before showing it."""
        self._is_draining = True
        self.hold(False)


class Admission(Service):
    """Stands between the transports and the receiver. At a stop it serves what still waits."""

    _log = Logger()

    def __init__(
        self,
        clock: IReactorTime,
        receiver: Receiver,
        addresses: KnownAddresses,
        spool: Spool,
        large: LargeLane,
        metrics: Metrics,
    ) -> None:
        self.setName("admission")
        self.receiver = receiver
        self._clock = clock
        self._addresses = addresses
        self._spool = spool
        self._memory, self._aside = Budget(MEMORY_BYTES), Budget(ASIDE_BYTES)
        self._small, self._medium = Budget(SMALL_LANE_BYTES), Budget(MEDIUM_LANE_BYTES)
        self._large, self._strangers = large, Budget(STRANGERS_LANE_BYTES)
        self._waiting: set[Deferred[None]] = set()
        self._drained = Waiters()
        self._delayed = metrics.counter("requests_delayed_total", "Requests that had to wait for their turn.")
        metrics.gauge("requests_delayed", "Whole requests that wait for their turn.", lambda: len(self._waiting))

    def submit(self, peer: Peer, body: bytes, reply: Reply) -> Deferred[None] | None:
        """None if the request is being served. Else it waits, and the result fires when its turn has come."""
        lane = self._lane_of(peer, len(body))
        if lane.try_take(len(body) + OVERHEAD_BYTES):
            self._serve(lane, peer, body, reply)
            return None
        return self._track(Deferred.fromCoroutine(self._serve_later(lane, peer, body, reply)))

    def submit_or_spool(self, peer: Peer, body: bytes, reply: Reply) -> None:
        """For a transport that reads on regardless. It must stop while `is_full`."""
        if not self.needs_reservation(peer, len(body)) or self._memory.used < MEMORY_BYTES:
            self.submit(peer, body, reply)
        else:
            self._track(Deferred.fromCoroutine(self._serve_from_spool(peer, self._spool.put(body), reply)))

    def is_full(self) -> bool:
        return bool(self._waiting) and (self._memory.used > MAX_OVERDRAWN_BYTES or not self._spool.has_room())

    def needs_reservation(self, peer: Peer, size: int) -> bool:
        return size > LARGE_BYTES and self._addresses.is_known(peer.address)

    def reserve(self, size: int, on_granted: Callable[[], object]) -> "Reservation":
        return Reservation(self._clock, self._memory, size, on_granted)

    async def stopService(self) -> None:
        super().stopService()
        self._large.drain()
        if not await patiently(self._clock, DRAIN_SECONDS, self._drained.wait(unless=not self._waiting)):
            self._log.error("{count} requests are not served: the master stops", count=len(self._waiting))
            for waiting in list(self._waiting):
                waiting.cancel()

    def _lane_of(self, peer: Peer, size: int) -> Budget:
        if not self._addresses.is_known(peer.address):
            return self._strangers
        return self._small if size <= SMALL_BYTES else self._medium if size <= LARGE_BYTES else self._large

    def _serve(self, lane: Budget, peer: Peer, body: bytes, reply: Reply) -> None:
        cost = len(body) + OVERHEAD_BYTES

        def step_aside() -> None:
            nonlocal lane
            if self._aside.try_take(cost):
                left, lane = lane, self._aside
                left.give_back(cost)

        def answer(packed: bytes | None) -> None:
            lane.give_back(cost)
            reply(packed)

        self.receiver.request(peer, body, answer, step_aside)

    async def _serve_later(self, lane: Budget, peer: Peer, body: bytes, reply: Reply) -> None:
        cost = len(body) + OVERHEAD_BYTES
        self._memory.overdraw(cost)
        try:
            await lane.take(cost)
            self._serve(lane, peer, body, reply)
        finally:
            self._memory.give_back(cost)

    async def _serve_from_spool(self, peer: Peer, spooled: Spooled, reply: Reply) -> None:
        await self._memory.take(len(spooled))
        try:
            body = await spooled.read()
            await self._large.take(len(body) + OVERHEAD_BYTES)
            self._serve(self._large, peer, body, reply)
        finally:
            self._memory.give_back(len(spooled))

    def _track(self, waiting: Deferred[None]) -> Deferred[None]:
        def forget(failure: object) -> None:
            self._waiting.remove(waiting)
            if not self._waiting:
                self._drained.release()

        self._delayed.inc()
        self._waiting.add(waiting)
        waiting.addErrback(lambda failure: failure.trap(CancelledError))
        waiting.addErrback(lambda failure: self._log.failure("a request that waited is lost", failure))
        return waiting.addCallback(forget)


class Reservation:
    """Memory for one large request while it arrives.

    It lapses if the request arrives too slowly, or a few dead links would block all the others. What has arrived is
    kept, and its connection gets in line again when more comes.
    """

    def __init__(self, clock: IReactorTime, memory: Budget, size: int, on_granted: Callable[[], object]) -> None:
        self.is_over = False
        self._memory = memory
        self._size = size
        self._on_granted = on_granted
        self._arrived = 0
        self._checks = LoopingCall(self._check)
        self._checks.clock = clock
        self._turn = memory.take(size)
        is_late = not self._turn.called
        self._turn.addCallbacks(lambda _: self._begin(is_late), lambda failure: failure.trap(CancelledError))

    @property
    def is_awaited(self) -> bool:
        return not self._turn.called

    def note(self, arrived: int) -> None:
        self._arrived += arrived

    def release(self) -> None:
        self.is_over = True
        self._turn.cancel()
        if self._checks.running:
            self._checks.stop()
            self._memory.give_back(self._size)

    def _begin(self, is_late: bool) -> None:
        self._checks.start(PROGRESS_SECONDS, now=False)
        if is_late:
            self._on_granted()

    def _check(self) -> None:
        arrived, self._arrived = self._arrived, 0
        if arrived / PROGRESS_SECONDS < self._size / SLOWEST_ARRIVAL_SECONDS:
            self.release()
