"""Sign-ins cost two RSA operations each and come in storms, so they wait their turn here.

Only a few are in the threads at once, so pillars are signed meanwhile. Accepted minions go before the
rest. A minion repeats an unanswered request unchanged: the repeat keeps the first one's place and shares its answer.
"""

from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field

from twisted.internet.defer import Deferred, succeed
from twisted.internet.interfaces import IReactorTime
from twisted.python.failure import Failure

from tmaster.runtime.metrics import Metrics
from tmaster.runtime.waiters import Waiters
from tmaster.sansio.wire.peer import Peer

LONGEST_WAIT_SECONDS = 60.0
MAX_REPEATS = 8
MAX_EARLY_TURNS = 4  # For one id. A public key is no secret, so anyone can ask in an accepted minion's name.


@dataclass(slots=True)
class _Turn:
    work: Callable[[], Awaitable[bytes]]
    minion: str | None  # In the lane of the accepted.
    asked_at: float = 0.0
    waiters: list[tuple[Peer, Deferred[bytes | None]]] = field(default_factory=list)


class AuthenticationQueue:
    def __init__(self, clock: IReactorTime, limit: int, width: int, metrics: Metrics) -> None:
        self._clock = clock
        self._limit = limit
        self._width = width
        self._accepted: OrderedDict[Hashable, _Turn] = OrderedDict()
        self._others: OrderedDict[Hashable, _Turn] = OrderedDict()
        self._running: dict[Hashable, _Turn] = {}
        self._early: dict[str, int] = {}
        self._workers = 0
        self._idle = Waiters()
        self._dropped = metrics.counter("sign_ins_dropped_total", "Sign-ins that got no answer.", "reason")
        metrics.gauge("sign_ins_waiting", "Sign-ins in the queue.", self.__len__)

    def __len__(self) -> int:
        return len(self._accepted) + len(self._others)

    def submit(
        self, key: Hashable, peer: Peer, work: Callable[[], Awaitable[bytes]], *, accepted_as: str | None
    ) -> Deferred[bytes | None]:
        """None means no answer, which makes the minion try again. A refusal could make it give up."""
        turn = self._running.get(key) or self._accepted.get(key) or self._others.get(key)
        if turn is None:
            accepted = accepted_as is not None and self._early.get(accepted_as, 0) < MAX_EARLY_TURNS
            if len(self) >= self._limit:
                if not (accepted and self._others):
                    self._dropped.inc("queue full")
                    return succeed(None)
                self._drop(self._others.popitem()[1], "queue full")
            turn = (self._accepted if accepted else self._others)[key] = _Turn(work, accepted_as if accepted else None)
            self._count(turn, 1)
        answer: Deferred[bytes | None] = Deferred()
        turn.asked_at = self._clock.seconds()
        turn.waiters.append((peer, answer))
        if len(turn.waiters) > MAX_REPEATS:
            turn.waiters.pop(0)[1].callback(None)
        if self._workers < self._width:
            self._workers += 1
            Deferred.fromCoroutine(self._work())
        return answer

    def when_idle(self) -> Deferred[None]:
        return self._idle.wait(unless=not self._workers)

    async def _work(self) -> None:
        while queue := self._accepted or self._others:
            key, turn = queue.popitem(last=False)
            self._count(turn, -1)
            too_old = self._clock.seconds() - turn.asked_at > LONGEST_WAIT_SECONDS
            if too_old or not any(peer.is_open for peer, _ in turn.waiters):
                self._drop(turn, "sender gave up")
                continue
            self._running[key] = turn
            try:
                result = await turn.work()
            except Exception:  # noqa: BLE001 (each waiter gets it)
                failure = Failure()
                for _, waiter in self._running.pop(key).waiters:
                    waiter.errback(failure)
            else:
                for _, waiter in self._running.pop(key).waiters:
                    waiter.callback(result)
        self._workers -= 1
        if not self._workers:
            self._idle.release()

    def _count(self, turn: _Turn, change: int) -> None:
        if turn.minion is not None and (count := self._early.pop(turn.minion, 0) + change):
            self._early[turn.minion] = count

    def _drop(self, turn: _Turn, reason: str) -> None:
        self._dropped.inc(reason)
        for _, waiter in turn.waiters:
            waiter.callback(None)
