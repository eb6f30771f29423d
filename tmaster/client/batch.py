"""A job that moves through its minions a few at a time."""

import math
import time
from collections import deque

from .errors import NoMinions
from .following import Run
from .jobs import Order, Result, Status
from .master import MasterCommands


def share_of(amount: int | str, total: int) -> float:
    """`amount` is a count, or a percentage of `total` such as "10%"."""
    text = str(amount).strip()
    try:
        share = float(text[:-1]) * total / 100 if text.endswith("%") else int(text)
    except ValueError:
        share = -1
    if not 0 <= share < math.inf:
        raise ValueError(f"expected a count or a percentage, found {text!r}")
    return share


class Batch(Run):
    """A ping goes first, so that minions match the target themselves, as they do without a batch.

    The job then goes by id to those who answered. Once more than `max_failures` have failed or fallen silent, no more
    are started; those at work are still awaited.
    """

    def __init__(
        self,
        master: MasterCommands,
        timeout: float | None,
        order: Order,
        size: int | str,
        max_failures: int | str | None,
        pause: float,
    ) -> None:
        if order.hold or order.metadata.get("hold"):
            raise ValueError("a batch cannot be held: returning minions would run it all at once")
        if not share_of(size, 100):
            raise ValueError("a batch needs a size above zero")
        share_of(max_failures or 0, 100)
        super().__init__(master, timeout)
        self._order = order
        self._size = size
        self._max_failures = max_failures
        self._pause = pause
        self._is_pinging = True
        self._queue: deque[str] = deque()
        self._total = 0
        self._failures = 0
        self._resting: deque[float] = deque()  # When each slot that was just vacated opens again.

    def start(self) -> None:
        order = self._order
        self.publish(Order(order.target, "test.ping", target_type=order.target_type, delimiter=order.delimiter))
        self.jobs.clear()  # The ping is not one of the caller's.

    @property
    def done(self) -> bool:
        return super().done and not self._queue

    def poll(self, wait: float) -> list[Result]:
        if self._is_pinging:
            return self._gather(super().poll(wait))
        # Starting comes first, so that the caller has seen every result before more minions are touched.
        if results := self._skip_rest() if self._has_failed() else self._fill_slots():
            return results
        results = super().poll(wait)
        for result in results:
            # These answered the ping, so one that has gone since may have been brought down by the job.
            self._failures += not result.ok
            self._resting.append(time.monotonic() + self._pause)
        return results

    def _gather(self, pings: list[Result]) -> list[Result]:
        self._queue += (ping.minion for ping in pings if ping.answered)
        if super().done:
            self._is_pinging = False
            self._queue = deque(sorted(self._queue))
            self._total = len(self._queue)
        return [ping._replace(jid=None) for ping in pings if not ping.answered]

    def _has_failed(self) -> bool:
        return self._max_failures is not None and self._failures > share_of(self._max_failures, self._total)

    def _skip_rest(self) -> list[Result]:
        skipped = [Result(minion, Status.SKIPPED) for minion in self._queue]
        self._queue.clear()
        return skipped

    def _fill_slots(self) -> list[Result]:
        while self._resting and self._resting[0] <= time.monotonic():
            self._resting.popleft()
        free = max(1, int(share_of(self._size, self._total))) - self.unreported - len(self._resting)
        minions = [self._queue.popleft() for _ in range(min(free, len(self._queue)))]
        try:
            if minions:
                self.publish(self._order._replace(target=minions))
        except NoMinions:
            return [Result(minion, Status.UNKNOWN) for minion in minions]
        return []
