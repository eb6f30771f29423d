"""Asks minions for a sign of life, with a ping that reaches neither the event bus nor the job cache.

An answer proves what no connection can: the daemon is subscribed, holds the current key, and has read every
earlier publish.
"""

import math
from collections.abc import Callable, Iterable

from twisted.application.service import Service
from twisted.internet.interfaces import IReactorTime

from tmaster.fleet.jobs.ids import jid_at
from tmaster.runtime.clock import wall_time
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.timer import Debouncer
from tmaster.sansio.wire.job import Job

from .publisher import Delivery, Publisher

JID_SUFFIX = "_0"  # Salt puts a process id here, and no process has this one.
GATHER_SECONDS = 0.05
REPEAT_SECONDS = 2.0
USEFUL_SECONDS = 30.0


class Prober(Service):
    name = "prober"

    def __init__(self, clock: IReactorTime, publisher: Publisher, metrics: Metrics) -> None:
        self._clock = clock
        self._publisher = publisher
        self._wanted: set[str] = set()
        self._unanswered: dict[str, float] = {}  # When each was last asked, oldest first.
        self._last_microsecond = 0
        self._listeners: list[Callable[[str], object]] = []
        self._soon = Debouncer(clock, GATHER_SECONDS, self._send)
        self._asked = metrics.counter("probes_total", "Minions that were asked for a sign of life.")

    def on_answer(self, listener: Callable[[str], object]) -> None:
        self._listeners.append(listener)

    def ask(self, minions: Iterable[str], *, unless_within: float = REPEAT_SECONDS) -> None:
        """Skips those that were asked within that many seconds, and have not answered."""
        now = self._clock.seconds()
        while self._unanswered and now - next(iter(self._unanswered.values())) >= USEFUL_SECONDS:
            del self._unanswered[next(iter(self._unanswered))]
        self._wanted.update(
            minion for minion in minions if now - self._unanswered.get(minion, -math.inf) >= unless_within
        )
        if self._wanted:
            self._soon.start()

    def forget(self, minion: str) -> None:
        self._unanswered.pop(minion, None)

    def intercept(self, minion: str, jid: str) -> bool:
        if len(jid) != 20 + len(JID_SUFFIX) or not jid.endswith(JID_SUFFIX):
            return False
        self.forget(minion)
        for listener in self._listeners:
            listener(minion)
        return True

    def stopService(self) -> None:
        super().stopService()
        self._soon.cancel()

    def _send(self) -> None:
        minions, self._wanted = self._wanted, set()
        now = self._clock.seconds()
        for minion in minions:
            self._unanswered.pop(minion, None)
            self._unanswered[minion] = now
        self._last_microsecond = max(self._last_microsecond + 1, int(wall_time(self._clock) * 1e6))
        job = Job(jid_at(self._last_microsecond) + JID_SUFFIX, "test.ping", [], [], "list", "tmaster")
        self._asked.inc(by=len(minions))
        self._publisher.send(Delivery(job, minions, exclusive=True, expires=now + USEFUL_SECONDS))
