"""A master that shares its state through PostgreSQL."""

import contextlib
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from twisted.internet.defer import maybeDeferred

from tmaster.commands.requests.gateway import Gateway
from tmaster.config.model import Config
from tmaster.errors import StorageError
from tmaster.fleet.cluster.events import EventRelay
from tmaster.fleet.cluster.gate import Gate
from tmaster.fleet.cluster.link import ClusterLink
from tmaster.fleet.cluster.local_changes import LocalChanges
from tmaster.fleet.cluster.messages import Messages
from tmaster.fleet.cluster.presence import SharedPresence
from tmaster.fleet.cluster.publishes import SharedCarrier, confirm
from tmaster.fleet.cluster.rotation import SharedFleetKeys, SharedRotation
from tmaster.fleet.delivery.publisher import Carrier, Publisher
from tmaster.fleet.delivery.transmitter import Transmitter
from tmaster.fleet.jobs.cache import EXPIRY_SLICE
from tmaster.fleet.keys.fleet import FleetKeys
from tmaster.fleet.keys.ring import KeyRing
from tmaster.fleet.keys.rotation import Rotation
from tmaster.fleet.minions.presence import Presence
from tmaster.runtime.service import Lifecycle
from tmaster.runtime.tasks import Chore
from tmaster.runtime.threads import ThreadPoolService, Threads
from tmaster.runtime.watcher import Watcher
from tmaster.sansio.wire.addresses import KnownAddresses
from tmaster.sansio.wire.peer import Outlet, Receiver
from tmaster.storage.files.disk import make_folder
from tmaster.storage.files.jobs_batches import BatchFiles
from tmaster.storage.files.minions import FileMinionChanges
from tmaster.storage.files.secrets import FileSecretStore
from tmaster.storage.held import HeldStore
from tmaster.storage.jobs import JobStore
from tmaster.storage.key_store import KeyStore
from tmaster.storage.minions import Document, MinionChanges, MinionStore
from tmaster.storage.peers import PeerStore
from tmaster.storage.postgres.feed import ChangeFeed, News
from tmaster.storage.postgres.held import held_in
from tmaster.storage.postgres.key_tables import key_name, key_of
from tmaster.storage.postgres.log import Message
from tmaster.storage.postgres.minions import document_of
from tmaster.storage.postgres.records import RecordKind
from tmaster.storage.postgres.store import SharedStore
from tmaster.storage.tokens import TokenStore

from .access import AccessArea
from .base import Area, Base
from .delivery import DeliveryArea
from .jobs import JobsArea
from .keys import KeysArea
from .minions import MinionsArea
from .sharing import Sharing

DATABASE_THREADS = 6  # Its own, so that a busy disk or a slow fetch never costs the lease.
LINGER_SECONDS = 0.04  # Between batches of returns. A transaction costs as much as some dozens of small ones.
MARK_SECONDS = 30
_PROBE_ANSWER = "probe-answer"


class Cluster(Sharing):
    def __init__(self, base: Base, substitute: Threads | None) -> None:
        super().__init__(base)
        clock, tasks, metrics = base.reactor, base.tasks, base.metrics
        self._pool = ThreadPoolService(clock, "database", DATABASE_THREADS)
        self._threads = threads = substitute or self._pool
        self.store = store = SharedStore(base.config, clock.seconds, self.is_leader)
        self._feed = ChangeFeed(store)
        self.link = link = ClusterLink(
            clock, self._process.id, store.database, store.log, self._feed, threads, tasks, metrics
        )
        self._messages = Messages(clock, link, store.log, threads, tasks, metrics)
        self._presence = SharedPresence(clock, link, self._messages, metrics)
        self._fleet = SharedFleetKeys(base.config.keys.publish_session, store.key_replica.accepted_at)
        self._key_changes = LocalChanges(clock, store.key_replica.push, threads, tasks)
        self._token_changes = LocalChanges(clock, store.token_replica.push_files, threads, tasks)
        self._watcher = Watcher(clock, "cache-watcher")
        self._minion_changes = _MinionChanges(self._process.cachedir, self._watcher)
        self._keep_seconds = base.config.jobs.keep_seconds

    def is_leader(self) -> bool:
        return self.link.is_leader()

    def problems(self) -> list[str]:
        return self.link.problems()

    def knows_everyone(self) -> bool:
        return self._presence.knows_everyone()

    def key_store(self) -> KeyStore:
        return self.store.keys

    def fleet_keys(self) -> FleetKeys:
        return self._fleet

    def rotation_service(
        self, master_fingerprint: Callable[[], str], ring: KeyRing, fleet: FleetKeys, rotation: Rotation
    ) -> SharedRotation:
        base = self._base
        self._rotation = SharedRotation(
            base.reactor,
            base.config.keys,
            master_fingerprint,
            ring,
            self._fleet,
            rotation,
            self.store.secrets,
            FileSecretStore(self._process.cachedir, self._process.state_dir).take_dropfile,
            self.link,
            self._messages,
            self._threads,
            base.tasks,
            base.events,
            base.metrics,
        )
        return self._rotation

    def minion_storage(self) -> tuple[MinionStore, MinionChanges]:
        return self.store.minions, self._minion_changes

    def job_store(self) -> JobStore:
        return self.store.jobs

    def token_store(self) -> TokenStore:
        return self.store.tokens

    def peer_store(self) -> PeerStore:
        return self.store.peers

    def batch_files(self) -> BatchFiles:
        return self.store.batches

    def held_store(self) -> HeldStore:
        return self.store.held

    def presence(self, outlets: Sequence[Outlet]) -> Presence:
        self._presence.outlets = outlets
        return self._presence

    def other_outlets(self) -> Sequence[Outlet]:
        return [self._presence]

    def carrier(self, transmitter: Transmitter) -> Carrier:
        return SharedCarrier(self.link, self._messages, self._fleet, transmitter, self._key_changes.flush)

    def confirmation(self, publisher: Publisher) -> Callable[[], Awaitable[object]]:
        return partial(confirm, self._base.reactor, publisher)

    def receiver(self, gateway: Gateway, addresses: KnownAddresses) -> Receiver:
        self._presence.on_address = addresses.add
        self._gate = Gate(self._base.reactor, self.link, gateway, addresses, self._base.metrics)
        return self._gate

    def connect(
        self,
        keys: KeysArea,
        minions: MinionsArea,
        jobs: JobsArea,
        delivery: DeliveryArea,
        access: AccessArea,
        batches: Area,
    ) -> Area:
        self._connect_keys(keys.directory)
        self._connect_minions(minions)
        self._connect_delivery(delivery)
        self._connect_batches(batches)
        access.functions.add_runner("cluster.status", self._status)
        jobs.cache.keeps_events = True
        jobs.cache.linger_seconds = LINGER_SECONDS

        def take_slot() -> None:
            jobs.cache.jid_slot = self.link.members.slot

        def join() -> None:
            self.link.join()
            self.link.on_members(take_slot)
            take_slot()
            self._watch_tokens()

        def reload(new: Config) -> None:
            self._keep_seconds = new.jobs.keep_seconds

        interval = self._process.loop_interval
        return Area(
            services=[self._pool, self._watcher, Lifecycle("cluster", start=join, stop=self._leave)],
            listeners=[Lifecycle("cluster-feed", start=self.link.follow, stop=self.link.unfollow)],
            chores=[
                Chore("cluster-requests", 1, lambda now: self._gate.expire(now)),
                Chore("cluster-files", 1, self._push_and_mark),
                Chore("cluster-history", 1, self._copy_history),
                Chore("cluster-marks", MARK_SECONDS, self._save_marks),
                Chore("expire-job-copies", interval, self._expire_job_copies),
                Chore("cluster-expiry", interval, self._prune, once_per_cluster=True),
            ],
            reloaders=[reload],
        )

    def _connect_keys(self, ring: KeyRing) -> None:
        def take(news: News) -> None:
            for record in news.records:
                if record.kind == RecordKind.KEY:
                    state, minion = key_of(record.name)
                    ring.refresh(state, minion)
                    self._fleet.forget_session(minion)
            if news.had_gap:
                ring.accepted()
                self._fleet.forget_sessions()
            self._rotation.take(news)

        ring.on_file_read(lambda state, minion: self._key_changes.note(key_name(state, minion)))
        self.link.on_records(take)

    def _connect_minions(self, minions: MinionsArea) -> None:
        async def take(news: News) -> None:
            if news.had_gap:
                self._minion_changes.tell(None)
            for record in news.records:
                if record.kind == RecordKind.MINION:
                    document, minion = document_of(record.name)
                    self._minion_changes.tell(minion)
                    if document is Document.RESOURCES:
                        await minions.resources.stored_elsewhere(minion, record.value)

        self.link.on_records(take)

    def _connect_delivery(self, delivery: DeliveryArea) -> None:
        messages, resender, tasks = self._messages, delivery.resender, self._base.tasks

        def take(news: News) -> None:
            if news.had_gap:
                resender.lose_track()
            for record in news.records:
                if record.kind == RecordKind.HELD:
                    tasks.spawn(
                        "held-jobs", delivery.held.stored_elsewhere(record.name, held_in(record), record.position)
                    )

        self.link.on_records(take)
        EventRelay(self._base.events, messages, self.store.jobs.stored_events, resender.returned)
        delivery.prober.on_answer(lambda minion: messages.say(Message(_PROBE_ANSWER, minion)))
        messages.handle(_PROBE_ANSWER, lambda message: resender.probe_answered(message.name))
        self._rotation.on_hand_out = resender.handed_out
        self._presence.on_silence = resender.lose_track

    def _connect_batches(self, batches: Area) -> None:
        """A master that no longer leads drops the batches that it ran, and a new leader takes them up."""
        (service,), (adopt,) = batches.services, batches.chores
        led = False

        async def restart() -> None:
            await service.stopService()
            if not self.link.is_closing:
                service.startService()

        def check(news: News) -> None:
            nonlocal led
            if service.running and led != self.is_leader():
                led = not led
                self._base.tasks.spawn("batches", restart())
            elif led and any(record.kind == RecordKind.BATCH for record in news.records):
                self._base.tasks.spawn("batches", maybeDeferred(adopt.run, self._base.reactor.seconds()))

        self.link.on_current(check)

    def closing(self) -> None:
        self.link.is_closing = True

    async def _leave(self) -> None:
        self.closing()
        self._presence.stop()
        for changes in (self._key_changes, self._token_changes):
            with contextlib.suppress(StorageError):  # The next start finds the same changes.
                await changes.stop()
        await self._messages.flush()
        await self.link.leave()

    def _watch_tokens(self) -> None:
        folder = self.store.token_replica.folder
        make_folder(folder, 0o700)
        self._watcher.watch(folder, self._token_file_changed)

    def _token_file_changed(self, name: str | None) -> None:
        if name is not None:
            self._token_changes.note(name)

    def _status(self) -> dict[str, Any]:
        members = self.link.members
        return {
            "masters": sorted(members.alive.values()),
            "leader": members.alive.get(members.leader),
            "ready": not self.problems(),
        }

    async def _push_and_mark(self, now: float) -> None:
        if self.link.is_current():
            await self._key_changes.flush()
            await self._token_changes.flush()
            await self._threads.run(self._feed.save_marks, self._feed.progress(), everything=False)

    async def _save_marks(self, now: float) -> None:
        self._watch_tokens()
        await self._threads.run(self._feed.save_marks, self._feed.progress(), everything=True)

    async def _copy_history(self, now: float) -> None:
        while self._feed.lacks_history and self.link.is_current() and not self.link.is_closing:
            await self._threads.run(self._feed.copy_history)

    async def _expire_job_copies(self, now: float) -> None:
        expire = partial(self._base.disk.run, self.store.jobs.expire_copies, now - self._keep_seconds, EXPIRY_SLICE)
        while self._keep_seconds and not self.link.is_closing and await expire() == EXPIRY_SLICE:
            pass

    async def _prune(self, now: float) -> None:
        await self._threads.run(self.store.prune_records, now - self._keep_seconds if self._keep_seconds else 0)
        while not self.link.is_closing and await self._threads.run(self.store.log.prune):
            pass


class _MinionChanges(FileMinionChanges):
    def tell(self, minion: str | None) -> None:
        self._listener(minion)
