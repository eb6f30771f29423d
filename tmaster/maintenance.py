"""What the master does as time passes: its chores, and replacing the AES key."""

from collections.abc import Callable, Iterable
from inspect import isawaitable

from twisted.application.service import Service
from twisted.internet.defer import Deferred, DeferredList
from twisted.internet.interfaces import IReactorTime
from twisted.internet.task import LoopingCall
from twisted.logger import Logger

from tmaster.config.pki import KeysConfig
from tmaster.fleet.events import EventBus
from tmaster.fleet.keys.directory import Change, KeyChange
from tmaster.fleet.keys.fleet import FleetKeys
from tmaster.fleet.keys.keeper import SecretKeeper
from tmaster.fleet.keys.ring import KeyRing
from tmaster.fleet.keys.rotation import LONGEST_WAVE_SECONDS, Rotation, RotationPhase
from tmaster.runtime.clock import wall_time
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.tasks import Chore, Tasks

ROTATION_TICK_SECONDS = 0.2


class MaintenanceService(Service):
    """Each chore has a loop of its own: it never overlaps itself, and its failure or delay touches no other."""

    name = "maintenance"

    def __init__(
        self, clock: IReactorTime, chores: Iterable[Chore], tasks: Tasks, is_leader: Callable[[], bool] = lambda: True
    ) -> None:
        self._clock = clock
        self._chores = tuple(chores)
        self._tasks = tasks
        self._is_leader = is_leader
        self._loops: list[tuple[LoopingCall, Deferred[LoopingCall]]] = []

    def startService(self) -> None:
        super().startService()
        for chore in self._chores:
            loop = LoopingCall(lambda chore: self._tasks.spawn(chore.name, self._perform(chore)), chore)
            loop.clock = self._clock
            self._loops.append((loop, loop.start(chore.interval, now=False)))

    def stopService(self) -> Deferred[object]:
        super().stopService()
        loops, self._loops = self._loops, []
        for loop, _ in loops:
            loop.stop()
        return DeferredList([finished for _, finished in loops]).addCallback(lambda _: None)

    async def _perform(self, chore: Chore) -> None:
        if chore.once_per_cluster and not self._is_leader():
            return
        if isawaitable(work := chore.run(self._clock.seconds())):
            await work


class KeyRotationService(Service):
    """Feeds `Rotation` its inputs, and has the AES key replaced when that says so.

    A rotation is asked for by a revoked key, by a stock tool's dropfile, and by age (`publish_session`).
    `fleet/keys/rotation.py` has the rules.
    """

    name = "key-rotation"
    _log = Logger()

    def __init__(
        self,
        clock: IReactorTime,
        config: KeysConfig,
        ring: KeyRing,
        fleet: FleetKeys,
        rotation: Rotation,
        secrets: SecretKeeper,
        take_dropfile: Callable[[], bool],
        tasks: Tasks,
        events: EventBus,
        metrics: Metrics,
    ) -> None:
        self._clock = clock
        self._lifetime = config.publish_session
        self._ring = ring
        self._fleet = fleet
        self._rotation = rotation
        self._secrets = secrets
        self._take_dropfile = take_dropfile
        self._tasks = tasks
        self._events = events
        self._loop = LoopingCall(lambda: tasks.spawn("key-rotation", self._tick()))
        self._loop.clock = clock
        self._stopped: Deferred[LoopingCall] | None = None
        self._is_asked = False
        self._rotations = metrics.counter("key_rotations_total", "Replacements of the AES key.")
        ring.subscribe(self._on_key_change)
        fleet.on_hand_out(lambda minion, epoch: rotation.handed_out(minion, clock.seconds()))

    def startService(self) -> None:
        super().startService()
        stored, now = self._secrets.load(), self._clock.seconds()
        for minion in stored.exposed:
            self._rotation.revoked(minion, now, is_back=bool(self._ring.fingerprint(minion)))
        if stored.rotation_due:
            self._rotation.request(now)
        self._rotation.restarted(now, mid_wave=stored.epoch > 0 and 0 <= self._key_age() < LONGEST_WAVE_SECONDS)
        self._tasks.spawn("key-rotation", self._rotate_if_due())
        self._secrets.started()
        self._stopped = self._loop.start(ROTATION_TICK_SECONDS, now=False)

    async def stopService(self) -> None:
        super().stopService()
        if self._stopped is not None:
            self._loop.stop()
            await self._stopped
            await self._secrets.close()

    async def rotate(self) -> None:
        if await self._secrets.replace():
            self._rotations.inc()
            self._log.info("the AES key is rotated")
            self._events.fire("key", {"rotate_aes_key": True})

    def _on_key_change(self, key: KeyChange) -> None:
        if key.change is Change.REVOKED:
            self._fleet.revoke(key.minion)
            self._rotation.revoked(key.minion, self._clock.seconds())
        else:
            self._rotation.accepted(key.minion)

    async def _tick(self) -> None:
        try:
            await self._rotate_if_due()
            self._is_asked |= self._take_dropfile()  # One `lstat`, which costs less than handing it to a thread.
            if self._is_asked or self._is_too_old():
                self._is_asked = not await self._secrets.request()
        finally:
            await self._secrets.tick()

    async def _rotate_if_due(self) -> None:
        if self._secrets.decides() and self._rotation.is_due(self._clock.seconds()):
            await self.rotate()

    def _is_too_old(self) -> bool:
        is_steady = self._rotation.phase(self._clock.seconds()) is RotationPhase.STEADY
        return 0 < self._lifetime <= self._key_age() and is_steady and self._secrets.decides()

    def _key_age(self) -> float:
        return wall_time(self._clock) - self._fleet.rotated_at
