"""Keeps jobs for the minions that are on their way back, after a restart or the end of another master.

Nothing tells the master when a ZeroMQ minion has subscribed again, so it cannot know afterwards whether a job reached
it. Therefore an *expected* minion is left out of each job, and gets a copy of its own once it has shown that it hears:
by a subscription under its id, or by answering a probe. That is once, whatever the minion remembers.
"""

from collections import deque
from collections.abc import Iterable

from twisted.application.service import Service
from twisted.internet.interfaces import IReactorTime

from tmaster.fleet.keys.directory import Change, KeyChange, KeyDirectory
from tmaster.fleet.minions.presence import Presence
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.timer import Debouncer
from tmaster.sansio.wire.job import Job

from .probe import Prober
from .publisher import Delivery, Publisher

EXPECTED_SECONDS = 60
KEPT_SECONDS = 30
PROBE_SECONDS = 0.9
GATHER_SECONDS = 0.05


class Latecomers(Service):
    name = "latecomers"

    def __init__(
        self,
        clock: IReactorTime,
        keys: KeyDirectory,
        presence: Presence,
        publisher: Publisher,
        prober: Prober,
        metrics: Metrics,
    ) -> None:
        self._clock = clock
        self._presence = presence
        self._publisher = publisher
        self._prober = prober
        self._expected: dict[str, float] = {}  # Until when.
        self._back: set[str] = set()  # Their jobs are about to go out.
        self._kept: deque[Delivery] = deque()
        self._soon = Debouncer(clock, GATHER_SECONDS, self._deliver)
        self._missed = metrics.counter("latecomers_missed_total", "Jobs whose minion was not back in time.")
        metrics.gauge("minions_expected", "Minions that have yet to come back.", lambda: len(self._expected))
        keys.subscribe(self._on_key_change)
        prober.on_answer(self.confirm)
        presence.subscribe(lambda minion, _: self.confirm(minion) if presence.is_subscribed(minion) else None)

    def __len__(self) -> int:
        return len(self._kept)

    def stopService(self) -> None:
        super().stopService()
        self._soon.flush()

    @property
    def expected(self) -> Iterable[str]:
        return self._expected.keys()

    def expect(self, minions: Iterable[str]) -> None:
        absent = [minion for minion in minions if not self._presence.is_subscribed(minion)]
        self._expected |= dict.fromkeys(absent, self._clock.seconds() + EXPECTED_SECONDS)
        self._back.difference_update(absent)

    def confirm(self, minion: str) -> None:
        if self._expected.pop(minion, None) is not None or any(minion in kept.minions for kept in self._kept):
            self._back.add(minion)
            self._soon.start()

    def among(self, minions: Iterable[str]) -> set[str]:
        """Those that must be left out of a job. That includes whoever is about to get earlier ones."""
        if not (self._expected or self._back):
            return set()
        return {each for each in minions if each in self._expected or each in self._back}

    def keep(self, job: Job, minions: set[str]) -> None:
        self._kept.append(Delivery(job, minions, exclusive=True, expires=self._clock.seconds() + KEPT_SECONDS))
        self._prober.ask(minions - self._back, unless_within=PROBE_SECONDS)

    def owed(self, jid: str) -> set[str]:
        return {minion for kept in self._kept if kept.job.jid == jid for minion in kept.minions}

    def withdraw(self, jid: str) -> bool:
        was_owed = bool(self.owed(jid))
        self._kept = deque(kept for kept in self._kept if kept.job.jid != jid)
        return was_owed

    def check(self, now: float) -> None:
        """Call it about once a second."""
        self._expected = {minion: until for minion, until in self._expected.items() if now < until}
        while self._kept and now >= self._kept[0].expires:
            self._missed.inc(by=len(self._kept.popleft().minions))
        waiting = set[str]().union(*(kept.minions for kept in self._kept))
        self._prober.ask(waiting - self._back, unless_within=PROBE_SECONDS)

    def _on_key_change(self, key: KeyChange) -> None:
        if key.change is Change.REVOKED:
            self._expected.pop(key.minion, None)
            for kept in self._kept:
                kept.minions.discard(key.minion)

    def _deliver(self) -> None:
        back, self._back = self._back, set()
        for kept in self._kept:
            if due := kept.minions & back:
                kept.minions -= due
                self._publisher.send(Delivery(kept.job, due, exclusive=True, expires=kept.expires), has_room=True)
        self._kept = deque(kept for kept in self._kept if kept.minions)
