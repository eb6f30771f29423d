"""The publish key of a cluster. Every master keeps track of the whole fleet, and the leader replaces the key.

Each master's `Rotation` gets the same inputs: revocations as records, and publishes and hand-outs as messages. So any
can take the lead at any time, and each knows which ids to leave out of its jobs meanwhile.
"""

from collections.abc import Callable
from dataclasses import replace

from twisted.application.service import Service
from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IReactorTime
from twisted.internet.task import LoopingCall
from twisted.logger import Logger

from tmaster.config.pki import KeysConfig
from tmaster.fleet.events import EventBus
from tmaster.fleet.keys.directory import Change, KeyChange
from tmaster.fleet.keys.fleet import FleetKeys, new_secrets
from tmaster.fleet.keys.ring import KeyRing
from tmaster.fleet.keys.rotation import LONGEST_WAVE_SECONDS, MAX_EXPOSED, Rotation, RotationPhase
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.tasks import Tasks
from tmaster.runtime.threads import Threads
from tmaster.storage.conflict import Conflict
from tmaster.storage.postgres.feed import News
from tmaster.storage.postgres.log import Message
from tmaster.storage.postgres.records import NO_VALUE, Record, RecordKind
from tmaster.storage.postgres.secrets import SharedSecretStore, secrets_in
from tmaster.storage.secrets import Secrets

from .link import ClusterLink
from .messages import Messages

TICK_SECONDS = 0.2
_HANDED, _PUBLISH_WAITS = "handed", "publish-waits"


class SharedFleetKeys(FleetKeys):
    """A session key rests on the position at which the minion's key was accepted, which every master knows."""

    def __init__(self, session_seconds: float, accepted_at: Callable[[str], int]) -> None:
        super().__init__(session_seconds)
        self._accepted_at = accepted_at

    def adopt(self, secrets: Secrets) -> None:
        self._replace_publish_keys(secrets.publish_keys, secrets.epoch, secrets.rotated_at)

    def forget_session(self, minion: str) -> None:
        self._sessions.pop(minion, None)

    def forget_sessions(self) -> None:
        self._sessions.clear()

    def _generation(self, minion: str) -> int:
        return self._accepted_at(minion)


class SharedRotation(Service):
    name = "key-rotation"
    _log = Logger()

    def __init__(
        self,
        clock: IReactorTime,
        config: KeysConfig,
        master_fingerprint: Callable[[], str],
        ring: KeyRing,
        fleet: SharedFleetKeys,
        rotation: Rotation,
        store: SharedSecretStore,
        take_dropfile: Callable[[], bool],
        link: ClusterLink,
        messages: Messages,
        threads: Threads,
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
        self._take_dropfile = take_dropfile
        self._link = link
        self._messages = messages
        self._threads = threads
        self._events = events
        self._loop = LoopingCall(lambda: tasks.spawn("key-rotation", self._tick()))
        self._loop.clock = clock
        self._stopped: Deferred[LoopingCall] | None = None
        self._position = NO_VALUE  # Of the secrets.
        self._must_ask = False
        self.on_hand_out: Callable[[str, int], object] = lambda minion, epoch: None  # By another master.
        self._rotations = metrics.counter("key_rotations_total", "Replacements of the publish key.")
        ring.subscribe(self._on_key_change)
        fleet.on_hand_out(self._tell_of_hand_out)
        messages.handle(_HANDED, self._hear_of_hand_out)
        messages.handle(_PUBLISH_WAITS, self._hear_that_publish_waits)

    def startService(self) -> None:
        super().startService()
        now = self._clock.seconds()
        self._position, secrets = self._store.load_or_create(new_secrets(self._master_fingerprint(), now))
        self._secrets = secrets
        self._fleet.restore(secrets, now, is_new=False)
        for minion in secrets.exposed:
            self._expose(minion)
        if secrets.rotation_due:
            self._rotation.request(now)
        mid_wave = secrets.epoch > 0 and 0 <= now - secrets.rotated_at < LONGEST_WAVE_SECONDS
        self._rotation.restarted(now, mid_wave=mid_wave)
        self._stopped = self._loop.start(TICK_SECONDS, now=False)

    def stopService(self) -> Deferred[LoopingCall] | None:
        super().stopService()
        if self._loop.running:
            self._loop.stop()
        return self._stopped

    async def rotate(self) -> None:
        """Does nothing if a key has gone, or another master has rotated, since this one last looked."""
        now, fleet = self._clock.seconds(), self._fleet
        secrets = replace(self._secrets, epoch=fleet.epoch + 1, publish_keys=fleet.next_publish_keys(), rotated_at=now)
        secrets = replace(secrets, exposed=[], rotation_due=False)
        try:
            await self._threads.run(self._store.save, secrets, replaces=self._position, seen=self._link.seen)
        except Conflict:
            await self._link.catch_up()
            return
        await self._link.catch_up()
        self._rotations.inc()
        self._log.info("the publish key is replaced")
        self._events.fire("key", {"rotate_aes_key": True})

    def take(self, news: News) -> None:
        """The ring has taken in the keys of the same news. What is exposed in it was revoked after its secrets."""
        secrets = [record for record in news.records if record.kind == RecordKind.SECRETS and record.value]
        if secrets and secrets[-1].position != self._position:
            self._adopt(secrets[-1])
        for kind, name, value, position in news.records:
            if kind == RecordKind.EXPOSED and value is not None and position >= self._position:
                self._expose(name)

    def _adopt(self, record: Record) -> None:
        self._must_ask |= record.position < self._position  # From a backup: whoever went since may hold this key.
        self._position, self._secrets = record.position, secrets_in(record.value or b"")
        self._rotation.rotated(self._ring.accepted())
        self._fleet.adopt(self._secrets)

    def _expose(self, minion: str) -> None:
        if minion and (self._config.rotate_aes_key or not self._ring.fingerprint(minion)):
            self._rotation.revoked(minion)
        if not minion or self._config.rotate_aes_key or len(self._rotation.exposed) > MAX_EXPOSED:
            self._rotation.request(self._clock.seconds())

    def _on_key_change(self, key: KeyChange) -> None:
        if key.change is Change.REVOKED:
            self._fleet.forget_session(key.minion)
            self._expose(key.minion)
        elif not self._config.rotate_aes_key:
            self._rotation.exposed.discard(key.minion)

    def _tell_of_hand_out(self, minion: str, epoch: int) -> None:
        self._rotation.handed_out(minion, self._clock.seconds())
        self._messages.say(Message(_HANDED, minion, str(epoch).encode()))

    def _hear_of_hand_out(self, message: Message) -> None:
        if int(message.body) == self._fleet.epoch:
            self._rotation.handed_out(message.name, self._clock.seconds())
        self.on_hand_out(message.name, int(message.body))

    def _hear_that_publish_waits(self, message: Message) -> None:
        if self._link.is_leader() and int(message.name) == self._fleet.epoch:
            if (
                self._rotation.phase(self._clock.seconds()) is RotationPhase.STEADY
            ):  # A key went there alone, if briefly.
                self._rotation.request(self._clock.seconds())
            self._rotation.publish_waits()

    async def _tick(self) -> None:
        self._must_ask |= self._take_dropfile()
        if not self._link.is_current():
            return
        now, lifetime, leads = self._clock.seconds(), self._config.publish_session, self._link.is_leader()
        is_old = bool(lifetime) and now - self._fleet.rotated_at >= lifetime
        if self._must_ask or (leads and is_old and self._rotation.phase(now) is RotationPhase.STEADY):
            await self._threads.run(self._store.request_rotation)
            self._must_ask = False
            await self._link.catch_up()
        elif leads and self._rotation.is_due(now):
            await self.rotate()
        elif not leads and self._rotation.is_publish_waiting:
            self._messages.say(Message(_PUBLISH_WAITS, str(self._fleet.epoch)))
