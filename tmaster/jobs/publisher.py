"""The one queue through which every publish goes: narrowed, numbered, sealed, signed and sent, in order."""

import math
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field

from twisted.internet.defer import Deferred, succeed
from twisted.internet.interfaces import IReactorTime

from tmaster.config.keys import KeysConfig
from tmaster.crypto.rsa import PrivateKey
from tmaster.errors import LimitExceeded
from tmaster.keys.directory import Change, KeyChange, KeyDirectory
from tmaster.keys.fleet import FleetKeys
from tmaster.keys.rotation import Phase, Rotation
from tmaster.minions.presence import Presence
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.tasks import Tasks
from tmaster.runtime.threads import Threads
from tmaster.wire.codec import pack
from tmaster.wire.job import Job
from tmaster.wire.peer import Outlet

from . import narrowing

MAX_WAITING = 10_000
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


class Publisher:
    def __init__(
        self,
        clock: IReactorTime,
        config: KeysConfig,
        master_key: Callable[[], PrivateKey],
        keys: KeyDirectory,
        fleet: FleetKeys,
        rotation: Rotation,
        presence: Presence,
        outlets: Sequence[Outlet],
        hosts_of: Callable[[Iterable[str]], Collection[str]],
        crypto: Threads,
        tasks: Tasks,
        metrics: Metrics,
        *,
        has_syndics: bool,
    ) -> None:
        self._clock = clock
        self._config = config
        self._master_key = master_key
        self._keys = keys
        self._fleet = fleet
        self._rotation = rotation
        self._presence = presence
        self._outlets = outlets
        self._hosts_of = hosts_of
        self._crypto = crypto
        self._tasks = tasks
        self._has_syndics = has_syndics
        self._waiting: deque[Delivery] = deque()
        self._pumping = False
        self._idle_waiters: list[Deferred[None]] = []
        self._listeners: list[Callable[[Delivery], object]] = []
        self._sent = metrics.counter("publishes_total", "Publishes that were sent.")
        metrics.gauge("publishes_waiting", "Publishes that wait, mostly for a rotation.", self.__len__)
        keys.subscribe(self._on_key_change)
        fleet.on_rotation(self._resume)

    def __len__(self) -> int:
        return len(self._waiting)

    def on_sent(self, listener: Callable[[Delivery], object]) -> None:
        self._listeners.append(listener)

    def require_room(self) -> None:
        if len(self._waiting) >= MAX_WAITING:
            raise LimitExceeded(f"{MAX_WAITING} jobs are waiting to be published")

    def send(self, delivery: Delivery) -> None:
        self.require_room()
        self._waiting.append(delivery)
        self._resume()

    def withdraw(self, jid: str) -> None:
        self._waiting = deque(delivery for delivery in self._waiting if delivery.job.jid != jid)

    def when_idle(self) -> Deferred[None]:
        """Fires when all is sent that can be without a rotation."""
        if not self._pumping:
            return succeed(None)
        self._idle_waiters.append(Deferred())
        return self._idle_waiters[-1]

    def _on_key_change(self, key: KeyChange) -> None:
        if key.change is Change.REVOKED:
            for delivery in self._waiting:
                delivery.minions.discard(key.minion)

    def _resume(self) -> None:
        if self._waiting and not self._pumping:
            self._pumping = True
            self._tasks.spawn("publish", self._pump())

    async def _pump(self) -> None:
        try:
            while batch := self._seal_batch():
                loads = [load for load, _ in batch]
                envelopes = await self._crypto.run(self._wrap, loads) if self._signs else self._wrap(loads)
                for envelope, (_, recipients) in zip(envelopes, batch, strict=True):
                    self._sent.inc()
                    for outlet in self._outlets:
                        outlet.publish(envelope, recipients)
        finally:
            self._pumping = False
            waiters, self._idle_waiters = self._idle_waiters, []
            for waiter in waiters:
                waiter.callback(None)

    @property
    def _signs(self) -> bool:
        return self._config.sign_pub_messages

    def _seal_batch(self) -> list[tuple[bytes, Collection[str] | None]]:
        batch: list[tuple[bytes, Collection[str] | None]] = []
        accepted = self._keys.accepted()
        now = self._clock.seconds()
        while self._waiting and len(batch) < _BATCH:
            delivery = self._waiting[0]
            delivery.minions -= {minion for minion in self._rotation.exposed if minion not in accepted}
            if now >= delivery.expires or not (delivery.minions or (self._has_syndics and not delivery.exclusive)):
                self._waiting.popleft()
                continue
            job = self._addressed(delivery, delivery.minions <= accepted, now)
            if job is None:
                self._rotation.publish_waits()
                break
            self._waiting.popleft()
            load = self._fleet.current.seal(pack({**job.to_wire(), "serial": self._fleet.next_serial()}))
            batch.append((load, self._record(delivery, now)))
        return batch

    def _addressed(self, delivery: Delivery, only_minions: bool, now: float) -> Job | None:
        """The job with a target that no revoked minion matches. None if it has to wait for the rotation."""
        job, exposed, phase = delivery.job, self._rotation.exposed, self._rotation.phase(now)
        if phase is Phase.BARRED:
            return None
        # A target cannot tell a new key from the old one under the same id. A syndic ignores targets. And the minion
        # of a resource reads a rewritten target in another way.
        can_narrow = exposed.isdisjoint(delivery.minions) and only_minions and not self._has_syndics
        if exposed and not can_narrow and phase is Phase.GATHERING:
            return None
        if delivery.exclusive:
            return narrowing.only(job, delivery.minions)
        if not exposed or not can_narrow:
            return job
        narrowed = None if narrowing.is_by_id(job) else narrowing.without(job, exposed)
        return narrowed or narrowing.only(job, delivery.minions)

    def _record(self, delivery: Delivery, now: float) -> Collection[str] | None:
        """Tells those who keep track, and returns whose connections need it."""
        recipients = None if self._has_syndics and not delivery.exclusive else set(self._hosts_of(delivery.minions))
        connected = self._presence.connected()
        if recipients is None or any(outlet.anonymous_subscribers for outlet in self._outlets):
            self._rotation.published(connected if self._presence.is_complete() else self._keys.accepted(), now)
        else:
            self._rotation.published(recipients & connected, now)
        for listener in self._listeners:
            listener(delivery)
        return recipients

    def _wrap(self, loads: list[bytes]) -> list[bytes]:
        if not self._signs:
            return [pack({"enc": "aes", "load": load}) for load in loads]
        algorithm, key = self._config.publish_signing_algorithm, self._master_key()
        return [
            pack({"enc": "aes", "load": load, "sig": key.sign(algorithm, load), "sig_algo": algorithm})
            for load in loads
        ]
