"""What the master does as time passes."""

from collections.abc import Callable, Iterable
from inspect import isawaitable

from twisted.application.service import Service
from twisted.internet.defer import Deferred, DeferredList
from twisted.internet.interfaces import IReactorTime
from twisted.internet.task import LoopingCall
from twisted.logger import Logger

from tmaster.config.pki import KeysConfig
from tmaster.errors import StorageError
from tmaster.fleet.events import EventBus
from tmaster.fleet.keys.directory import Change, KeyChange
from tmaster.fleet.keys.fleet import FleetKeys, new_secrets
from tmaster.fleet.keys.ring import KeyRing
from tmaster.fleet.keys.rotation import LONGEST_WAVE_SECONDS, MAX_EXPOSED, Rotation, RotationPhase
from tmaster.runtime.clock import elapsed
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.tasks import Chore, Tasks
from tmaster.runtime.threads import Threads
from tmaster.storage.secrets import Secrets, SecretStore

ROTATION_TICK_SECONDS = 0.2
SAVE_RETRY_SECONDS = 1.0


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
    """Feeds `Rotation` its inputs, replaces the publish key when that says so, and keeps the secrets stored."""

    name = "key-rotation"

    def __init__(
        self,
        clock: IReactorTime,
        config: KeysConfig,
        master_fingerprint: Callable[[], str],
        ring: KeyRing,
        fleet: FleetKeys,
        rotation: Rotation,
        store: SecretStore,
        disk: Threads,
        tasks: Tasks,
        events: EventBus,
        metrics: Metrics,
    ) -> None:
        self._clock = clock
        self._config = config
        self._master_fingerprint = master_fingerprint
        self._ring = ring
        self._fleet = fleet
        self._rotation = rotation
        self._store = store
        self._disk = disk
        self._tasks = tasks
        self._events = events
        self._log = ThrottledLog(clock, Logger())
        self._loop = LoopingCall(lambda: tasks.spawn("key-rotation", self._tick()))
        self._loop.clock = clock
        self._unsaved = False
        self._saving: Deferred[None] | None = None
        self._save_failed_at = -SAVE_RETRY_SECONDS
        self._rotations = metrics.counter("key_rotations_total", "Replacements of the publish key.")
        self._unreadable = metrics.counter("secrets_read_failures_total", "Starts that found the secrets unreadable.")
        ring.subscribe(self._on_key_change)
        fleet.on_hand_out(lambda minion, epoch: rotation.handed_out(minion, clock.seconds()))

    def startService(self) -> None:
        super().startService()
        now = self._clock.seconds()
        stored = self._load()
        secrets = stored or new_secrets(self._master_fingerprint(), now)
        self._fleet.restore(secrets, now, is_new=stored is None)
        if stored is None:
            self._rotation.rotated(self._ring.accepted())
        for minion in secrets.exposed:
            self._rotation.revoked(minion)
        if (self._store.take_dropfile() and stored) or secrets.rotation_due:
            self._rotation.request(now)
        self._ring.announce_departed(secrets.accepted)
        mid_wave = stored is not None and stored.epoch > 0 and 0 <= now - stored.rotated_at < LONGEST_WAVE_SECONDS
        self._rotation.restarted(now, mid_wave=mid_wave)
        if self._rotation.is_due(now):
            self.rotate()
        self._store.save(self._snapshot())  # The new serial ceiling must be stored before any publish.
        self._unsaved = False
        self._loop.start(ROTATION_TICK_SECONDS, now=False)

    def stopService(self) -> Deferred[None]:
        super().stopService()
        if self._loop.running:
            self._loop.stop()
        return Deferred.fromCoroutine(self._flush())

    def rotate(self) -> None:
        self._rotation.rotated(self._ring.accepted())
        self._rotations.inc()
        self._unsaved = True
        self._log.info("the publish key is replaced")
        self._fleet.rotate(self._clock.seconds())
        self._events.fire("key", {"rotate_aes_key": True})

    def _load(self) -> Secrets | None:
        try:
            stored = self._store.load()
        except StorageError as error:
            self._unreadable.inc()
            self._log.error("{error}; making new keys, so every minion will sign in again", error=error)
            return None
        return stored if stored and stored.master == self._master_fingerprint() else None

    def _on_key_change(self, key: KeyChange) -> None:
        self._unsaved = True
        if key.change is Change.REVOKED:
            self._fleet.revoke(key.minion)
            self._rotation.revoked(key.minion)
            if self._config.rotate_aes_key or len(self._rotation.exposed) > MAX_EXPOSED:
                self._rotation.request(self._clock.seconds())
        elif not self._config.rotate_aes_key:
            self._rotation.exposed.discard(key.minion)

    async def _tick(self) -> None:
        now = self._clock.seconds()
        lifetime = self._config.publish_session
        if lifetime and now - self._fleet.rotated_at >= lifetime and self._rotation.phase(now) is RotationPhase.STEADY:
            self._rotation.request(now)
        if self._rotation.is_due(now):
            self.rotate()
        if self._unsaved and self._saving is None and elapsed(self._save_failed_at, now) >= SAVE_RETRY_SECONDS:
            self._saving = saving = self._tasks.spawn("key-rotation", self._save())
            saving.addCallback(self._saved)
        if self._store.take_dropfile():  # One `lstat`, which costs less than handing it to a thread.
            self._rotation.request(now)
            self._unsaved = True

    async def _save(self) -> None:
        self._unsaved = False
        try:
            await self._disk.run(self._store.save, self._snapshot())
        except (OSError, StorageError):
            self._unsaved, self._save_failed_at = True, self._clock.seconds()
            raise

    def _saved(self, _: object) -> None:
        self._saving = None

    async def _flush(self) -> None:
        if self._saving is not None:
            await self._saving
        if self._unsaved:
            await self._save()

    def _snapshot(self) -> Secrets:
        due = self._rotation.phase(self._clock.seconds()) is not RotationPhase.STEADY
        return self._fleet.snapshot(self._ring.fingerprints(), list(self._rotation.exposed), rotation_due=due)
