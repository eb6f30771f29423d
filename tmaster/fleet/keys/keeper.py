"""Keeps the AES key and the session secret, so that a restart makes no minion authenticate again."""

import math
from collections.abc import Callable
from typing import Protocol

from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from tmaster.errors import StorageError
from tmaster.runtime.clock import wall_time
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.tasks import Tasks
from tmaster.runtime.threads import Threads
from tmaster.storage.secrets import Secrets, SecretStore

from .fleet import FleetKeys, new_secrets
from .ring import KeyRing
from .rotation import Rotation, RotationPhase

SAVE_RETRY_SECONDS = 1.0


class SecretKeeper(Protocol):
    """All that KeyRotationService does differently for a single master and for one of a cluster."""

    def load(self) -> Secrets:
        """Gives FleetKeys the stored secrets, or new ones. It blocks."""

    def started(self) -> None:
        """Called once the start has dealt with what was stored, and before any port opens. It blocks."""

    def decides(self) -> bool:
        """Whether this master is the one to replace the key just now."""

    async def request(self) -> bool:
        """Asks for a rotation. False if that has to be tried again."""

    async def replace(self) -> bool:
        """Puts a new AES key in force. False if another master's change came first."""

    async def tick(self) -> None:
        """Passes on what has changed since the last call."""

    async def close(self) -> None: ...


class LocalSecrets:
    """A single master's. Memory is the truth, and the file follows it."""

    _log = Logger()

    def __init__(
        self,
        clock: IReactorTime,
        master_fingerprint: Callable[[], str],
        ring: KeyRing,
        fleet: FleetKeys,
        rotation: Rotation,
        store: SecretStore,
        disk: Threads,
        tasks: Tasks,
        metrics: Metrics,
    ) -> None:
        self._clock = clock
        self._master_fingerprint = master_fingerprint
        self._ring = ring
        self._fleet = fleet
        self._rotation = rotation
        self._store = store
        self._disk = disk
        self._tasks = tasks
        self._unsaved = False
        self._saving: Deferred[None] | None = None
        self._save_failed_at = -math.inf
        self._unreadable = metrics.counter("secrets_read_failures_total", "Starts that found the secrets unreadable.")
        ring.subscribe(self._note_change)

    def load(self) -> Secrets:
        now, stored = wall_time(self._clock), self._read()
        secrets = stored or new_secrets(self._master_fingerprint(), now)
        self._fleet.restore(secrets, now, is_new=stored is None)
        is_asked = self._store.take_dropfile()
        if stored is None:
            self._rotation.rotated(self._ring.accepted())
        elif is_asked:
            self._rotation.request(self._clock.seconds())
        self._ring.announce_departed(secrets.accepted)
        return secrets

    def started(self) -> None:
        self._store.save(self._snapshot())  # The new serial ceiling must be stored before any publish.
        self._unsaved = False

    def decides(self) -> bool:
        return True

    async def request(self) -> bool:
        self._rotation.request(self._clock.seconds())
        self._unsaved = True
        return True

    async def replace(self) -> bool:
        self._rotation.rotated(self._ring.accepted())
        self._unsaved = True
        self._fleet.rotate(wall_time(self._clock))
        return True

    async def tick(self) -> None:
        may_retry = self._clock.seconds() - self._save_failed_at >= SAVE_RETRY_SECONDS
        if self._unsaved and self._saving is None and may_retry:
            self._saving = saving = self._tasks.spawn("key-rotation", self._save())
            saving.addCallback(self._saved)

    async def close(self) -> None:
        if self._saving is not None:
            await self._saving
        if self._unsaved:
            await self._save()

    def _read(self) -> Secrets | None:
        try:
            stored = self._store.load()
        except StorageError as error:
            self._unreadable.inc()
            self._log.error("{error}; making new keys, so every minion will authenticate again", error=error)
            return None
        return stored if stored and stored.master == self._master_fingerprint() else None

    def _note_change(self, _: object) -> None:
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

    def _snapshot(self) -> Secrets:
        due = self._rotation.phase(self._clock.seconds()) is not RotationPhase.STEADY
        return self._fleet.snapshot(self._ring.fingerprints(), list(self._rotation.exposed), rotation_due=due)
