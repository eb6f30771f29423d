"""The AES key of a cluster. Every master keeps track of the whole fleet, and the leader replaces the key.

Each master's `Rotation` gets the same inputs: revocations as records, and publishes and hand-outs as messages. So any
can take the lead at any time, and each knows which ids to leave out of its jobs meanwhile. The database is the truth:
a new key is in force on a master, the leader included, only when it comes back in the news.
"""

from collections.abc import Callable
from dataclasses import replace

from twisted.internet.interfaces import IReactorTime

from tmaster.errors import Conflict
from tmaster.fleet.keys.fleet import FleetKeys, new_secrets
from tmaster.fleet.keys.ring import KeyRing
from tmaster.fleet.keys.rotation import Rotation, RotationPhase
from tmaster.runtime.clock import wall_time
from tmaster.runtime.threads import Threads
from tmaster.storage.postgres.feed import News
from tmaster.storage.postgres.key_tables import key_of
from tmaster.storage.postgres.log import Message
from tmaster.storage.postgres.records import NO_VALUE, Record, RecordKind
from tmaster.storage.postgres.secrets import SharedSecretStore, secrets_in
from tmaster.storage.secrets import Secrets

from .link import ClusterLink
from .messages import Messages

HANDED_OUT = "handed"  # The name is the minion's id, and the body the key's epoch.
_PUBLISH_WAITS = "publish-waits"


class SharedSecrets:
    """The SecretKeeper of a master in a cluster."""

    def __init__(
        self,
        clock: IReactorTime,
        master_fingerprint: Callable[[], str],
        ring: KeyRing,
        fleet: FleetKeys,
        rotation: Rotation,
        store: SharedSecretStore,
        link: ClusterLink,
        messages: Messages,
        threads: Threads,
    ) -> None:
        self._clock = clock
        self._master_fingerprint = master_fingerprint
        self._ring = ring
        self._fleet = fleet
        self._rotation = rotation
        self._store = store
        self._link = link
        self._messages = messages
        self._threads = threads
        self._position = NO_VALUE  # Of the secrets.
        self._is_from_backup = False  # Whoever was revoked since the backup may hold this key.
        link.on_records(self._take)
        fleet.on_hand_out(lambda minion, epoch: messages.say(Message(HANDED_OUT, minion, str(epoch).encode())))
        messages.handle(HANDED_OUT, self._hear_of_hand_out)
        messages.handle(_PUBLISH_WAITS, self._hear_that_publish_waits)

    def load(self) -> Secrets:
        now = wall_time(self._clock)
        self._position, self._secrets = self._store.load_or_create(new_secrets(self._master_fingerprint(), now))
        self._fleet.restore(self._secrets, now, is_new=False)
        return self._secrets

    def started(self) -> None:
        """Serials come from the database, so there is nothing to store."""

    def decides(self) -> bool:
        return self._link.is_current() and self._link.is_leader()

    async def request(self) -> bool:
        if not self._link.is_current():
            return False
        await self._threads.run(self._store.request_rotation)
        await self._link.catch_up()
        return True

    async def replace(self) -> bool:
        fleet = self._fleet
        secrets = replace(
            self._secrets,
            epoch=fleet.epoch + 1,
            publish_keys=fleet.next_publish_keys(),
            rotated_at=wall_time(self._clock),
            exposed=[],
            rotation_due=False,
        )
        try:
            await self._threads.run(self._store.save, secrets, replaces=self._position, seen=self._link.seen)
        except Conflict:  # A key has gone, or another master has rotated, since this one last looked.
            await self._link.catch_up()
            return False
        await self._link.catch_up()
        return True

    async def tick(self) -> None:
        if self._is_from_backup and await self.request():
            self._is_from_backup = False
        if self._rotation.is_publish_waiting and self._link.is_current() and not self._link.is_leader():
            self._messages.say(Message(_PUBLISH_WAITS, str(self._fleet.epoch)))

    async def close(self) -> None:
        """Every change was stored as it was made."""

    def _take(self, news: News) -> None:
        """Minions' keys come first, then the secrets, and then the ids that were revoked after those."""
        for record in news.records:
            if record.kind == RecordKind.KEY:
                state, minion = key_of(record.name)
                self._ring.refresh(state, minion)
                self._fleet.forget_session(minion)
        if news.had_gap:
            self._ring.accepted()  # Takes in the key files that were mended.
            self._fleet.forget_sessions()
        secrets = [record for record in news.records if record.kind == RecordKind.SECRETS and record.value]
        if secrets and secrets[-1].position != self._position:
            self._adopt(secrets[-1])
        for kind, name, value, position in news.records:
            if kind == RecordKind.EXPOSED and value is not None and position >= self._position:
                if name:
                    self._rotation.revoked(name, self._clock.seconds(), is_back=bool(self._ring.fingerprint(name)))
                else:
                    self._rotation.request(self._clock.seconds())

    def _adopt(self, record: Record) -> None:
        self._is_from_backup |= record.position < self._position
        self._position, self._secrets = record.position, secrets_in(record.value or b"")
        self._rotation.rotated(self._ring.accepted())
        self._fleet.adopt(self._secrets)

    def _hear_of_hand_out(self, message: Message) -> None:
        if int(message.body) == self._fleet.epoch:
            self._rotation.handed_out(message.name, self._clock.seconds())

    def _hear_that_publish_waits(self, message: Message) -> None:
        if self._link.is_leader() and int(message.name) == self._fleet.epoch:
            now = self._clock.seconds()
            if self._rotation.phase(now) is RotationPhase.STEADY:  # Only the sender saw a key go, if briefly.
                self._rotation.request(now)
            self._rotation.publish_waits()
