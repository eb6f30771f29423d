"""The one queue through which every publish goes, in order. It is narrowed here, and then handed to a carrier."""

import math
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from twisted.application.service import Service
from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from tmaster.errors import LimitExceeded
from tmaster.fleet.keys.directory import Change, KeyChange, KeyDirectory
from tmaster.fleet.keys.fleet import FleetKeys
from tmaster.fleet.keys.rotation import Rotation, RotationPhase
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.tasks import Tasks
from tmaster.runtime.waiters import Waiters
from tmaster.sansio.wire.job import Job

from . import narrowing

MAX_WAITING = 10_000
LONGEST_WAIT_SECONDS = 600.0  # Only a lost database takes that long, and by then nobody expects the job.
SHARE_SECONDS = 2.0
_BATCH = 16


@dataclass(slots=True)
class Delivery:
    job: Job
    minions: set[str]
    exclusive: bool = False  # No other minion may run it, even one that matches its target.
    expires: float = math.inf
    # Whether, and for how long, a minion's memory of recent jids may be relied on: see resend.py.
    repeatable: bool = True
    first_sent: dict[str, int] = field(default_factory=dict)
    give_up_at: float = math.inf


class Addressed(NamedTuple):
    job: Job
    recipients: Collection[str] | None  # Whose connections need it. None is for all.


class Carrier(Protocol):
    is_shared: bool  # It hands jobs to the other masters of a cluster too.

    async def carry(self, jobs: list[Addressed], sent: Callable[[int], None]) -> None:
        """Calls `sent` with the epoch of the key as the jobs go out. If it does not, they are addressed anew."""


class Publisher(Service):
    name = "publisher"

    def __init__(
        self,
        clock: IReactorTime,
        keys: KeyDirectory,
        fleet: FleetKeys,
        rotation: Rotation,
        rotate: Callable[[], Awaitable[object]],
        hosts_of: Callable[[Iterable[str]], Collection[str]],
        carrier: Carrier,
        tasks: Tasks,
        metrics: Metrics,
        *,
        has_syndics: bool,
    ) -> None:
        self._clock = clock
        self._keys = keys
        self._rotation = rotation
        self._rotate = rotate
        self._hosts_of = hosts_of
        self._carrier = carrier
        self._tasks = tasks
        self._has_syndics = has_syndics
        self._waiting: deque[Delivery] = deque()
        self._carried: list[Delivery] = []  # With the carrier, and not yet sent.
        self._pumping = False
        self._idle = Waiters()
        self._listeners: list[Callable[[Delivery, int], object]] = []
        self._log = ThrottledLog(clock, Logger())
        self._given_up = metrics.counter("publishes_given_up_total", "Jobs that waited too long to be sent.")
        metrics.gauge("publishes_waiting", "Publishes that wait, mostly for a rotation.", self.__len__)
        keys.subscribe(self._on_key_change)
        fleet.on_rotation(self._resume)

    def __len__(self) -> int:
        return len(self._waiting)

    async def stopService(self) -> None:
        """Sends what still waits, even if that takes a rotation which is not due."""
        super().stopService()
        await self._when_idle()
        if self._waiting:
            await self._rotate()
            await self._when_idle()

    def on_sent(self, listener: Callable[[Delivery, int], object]) -> None:
        """The listener also gets the epoch of the key."""
        self._listeners.append(listener)

    def require_room(self, promised: int = 0) -> None:
        if len(self._waiting) + promised >= MAX_WAITING:
            raise LimitExceeded(f"{MAX_WAITING} jobs are waiting to be published")

    def send(self, delivery: Delivery, *, has_room: bool = False) -> None:
        if not has_room:
            self.require_room()
        if delivery.expires == math.inf:
            delivery.give_up_at = self._clock.seconds() + LONGEST_WAIT_SECONDS
        self._waiting.append(delivery)
        self._resume()

    def withdraw(self, jid: str) -> None:
        self._waiting = deque(delivery for delivery in self._waiting if delivery.job.jid != jid)

    async def when_shared(self) -> None:
        """In a cluster: until the other masters can send what is queued too, or it is clear that it has to wait."""
        if self._carrier.is_shared:
            await self._when_idle().addTimeout(SHARE_SECONDS, self._clock, lambda result, seconds: None)

    def _when_idle(self) -> Deferred[None]:
        """Fires when all is sent that can be without a rotation."""
        return self._idle.wait(unless=not self._pumping)

    def _on_key_change(self, key: KeyChange) -> None:
        if key.change is Change.REVOKED:
            for delivery in (*self._carried, *self._waiting):
                delivery.minions.discard(key.minion)

    def _resume(self) -> None:
        if self._waiting and not self._pumping:
            self._pumping = True
            self._tasks.spawn("publish", self._pump())

    async def _pump(self) -> None:
        try:
            while batch := self._next_batch():
                await self._carrier.carry(batch, self._note_sent)
                self._waiting.extendleft(reversed(self._carried))
                self._carried = []
        finally:
            self._carried = []
            self._pumping = False
            self._idle.release()

    def _next_batch(self) -> list[Addressed]:
        batch: list[Addressed] = []
        accepted = self._keys.accepted()
        now = self._clock.seconds()
        while self._waiting and len(batch) < _BATCH:
            delivery = self._waiting[0]
            delivery.minions -= {minion for minion in self._rotation.exposed if minion not in accepted}
            if now >= delivery.give_up_at:
                self._given_up.inc()
                self._log.error("job {jid} is not sent: it has had to wait for ten minutes", jid=delivery.job.jid)
            is_late = now >= min(delivery.expires, delivery.give_up_at)
            if is_late or not (delivery.minions or (self._has_syndics and not delivery.exclusive)):
                self._waiting.popleft()
                continue
            job = self._addressed(delivery, delivery.minions <= accepted, now)
            if job is None:
                self._rotation.publish_waits()
                break
            self._carried.append(self._waiting.popleft())
            is_for_all = self._has_syndics and not delivery.exclusive
            batch.append(Addressed(job, None if is_for_all else set(self._hosts_of(delivery.minions))))
        return batch

    def _addressed(self, delivery: Delivery, only_minions: bool, now: float) -> Job | None:
        """The job with a target that no revoked minion matches. None if it has to wait for the rotation."""
        job, exposed, phase = delivery.job, self._rotation.exposed, self._rotation.phase(now)
        if phase is RotationPhase.BARRED:
            return None
        # A target cannot tell a new key from the old one under the same id. A syndic ignores targets. And the minion
        # of a resource reads a rewritten target in another way.
        can_narrow = exposed.isdisjoint(delivery.minions) and only_minions and not self._has_syndics
        if exposed and not can_narrow and phase is RotationPhase.GATHERING:
            return None
        if delivery.exclusive:
            return narrowing.only(job, delivery.minions)
        if not exposed or not can_narrow:
            return job
        narrowed = None if narrowing.is_by_id(job) else narrowing.without(job, exposed)
        return narrowed or narrowing.only(job, delivery.minions)

    def _note_sent(self, epoch: int) -> None:
        sent, self._carried = self._carried, []
        for delivery in sent:
            for listener in self._listeners:
                listener(delivery, epoch)
