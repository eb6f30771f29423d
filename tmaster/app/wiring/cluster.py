"""A master that shares its state through PostgreSQL. `fleet/cluster` says how that works."""

from collections.abc import Sequence
from functools import partial

from tmaster.automation.batches import Batches
from tmaster.commands.requests.gateway import Gateway
from tmaster.fleet.cluster.link import ClusterLink
from tmaster.fleet.cluster.membership import BatchHandover, ClosingNotice, Membership
from tmaster.fleet.cluster.messages import Messages
from tmaster.fleet.cluster.presence import SharedPresence
from tmaster.fleet.cluster.publishes import SharedCarrier
from tmaster.fleet.cluster.relays import DeliveryRelay, EventRelay, MinionDataRelay
from tmaster.fleet.cluster.shared_secrets import SharedSecrets
from tmaster.fleet.cluster.waiting import WaitingRequests
from tmaster.runtime.clock import wall_time
from tmaster.runtime.tasks import Chore
from tmaster.runtime.threads import ThreadPoolService, Threads
from tmaster.runtime.watcher import Watcher
from tmaster.sansio.wire.addresses import KnownAddresses
from tmaster.sansio.wire.peer import Outlet
from tmaster.storage.postgres.feed import ChangeFeed
from tmaster.storage.postgres.record import SharedRecord
from tmaster.storage.postgres.store import SharedStore

from .access import AccessArea
from .base import Area, Base
from .delivery import DeliveryArea
from .keys import KeysArea
from .minions import MinionsArea
from .stores import Stores, job_damage, retention

DATABASE_THREADS = 6  # Its own, so that a busy disk or a slow fetch never costs the lease.


class Cluster:
    """Its `stores`, `presence`, `carrier` and `secrets` take the place of a single master's."""

    def __init__(
        self, base: Base, substitute: Threads | None, outlets: Sequence[Outlet], addresses: KnownAddresses
    ) -> None:
        config, clock, tasks, metrics = base.config, base.reactor, base.tasks, base.metrics
        self._base, self._addresses = base, addresses
        pool, watcher = ThreadPoolService(clock, "database", DATABASE_THREADS), Watcher(clock, "token-watcher")
        self._threads = threads = substitute or pool
        self.store = store = SharedStore(config, partial(wall_time, clock), lambda: self.link.is_leader())
        self.feed = feed = ChangeFeed(store)
        link = ClusterLink(clock, config.process.id, store.database, store.log, feed, threads, tasks, metrics)
        self.link: ClusterLink = link
        self._messages = messages = Messages(clock, link, store.log, threads, tasks, metrics)
        self.stores = Stores(
            keys=store.keys,
            minions=store.minions,
            jobs=store.jobs,
            batches=store.batches,
            runs=store.runs,
            record=SharedRecord(store.database),
            held=store.held,
            tokens=store.tokens,
            peers=store.peers,
            retention=retention(base, lambda: link.seen / 1e6),  # A position is the database's time.
            job_damage=job_damage(base),
            accepted_at=store.key_replica.accepted_at,
            jid_slot=lambda: link.members.slot,
        )
        cutoff = self.stores.retention.cutoff
        self._membership = Membership(
            clock, config.jobs, store, feed, link, messages, cutoff, watcher, threads, base.disk, tasks
        )
        self.presence = SharedPresence(clock, link, messages, outlets, addresses, metrics)
        self.carrier = partial(SharedCarrier, link, messages, self._membership.push_keys)
        self.joining = [pool, watcher, self._membership, self.presence]
        self.closing = ClosingNotice(link, self.presence.take_leave)

    def secrets(self, keys: KeysArea) -> SharedSecrets:
        keys.directory.on_file_read(self._membership.key_file_read)
        return SharedSecrets(
            self._base.reactor,
            keys.master_fingerprint,
            keys.directory,
            keys.fleet,
            keys.rotation,
            self.store.secrets,
            self.link,
            self._messages,
            self._threads,
        )

    def connect(
        self, minions: MinionsArea, delivery: DeliveryArea, access: AccessArea, batches: Batches, gateway: Gateway
    ) -> tuple[WaitingRequests, Area]:
        """Has the areas hear of the other masters. Returns what stands before the gateway, and the link."""
        base, link, messages, membership = self._base, self.link, self._messages, self._membership
        MinionDataRelay(link, minions.data, minions.resources)
        DeliveryRelay(
            link, messages, delivery.held, delivery.prober, delivery.resender, delivery.latecomers, base.tasks
        )
        EventRelay(base.events, messages, self.store.jobs.stored_events, delivery.resender.returned)
        self.presence.on_master_lost(delivery.resender.lose_track)
        self.presence.on_orphaned(delivery.latecomers.expect)
        BatchHandover(link, batches, lambda: batches.adopt_indexed(base.reactor.seconds()), base.tasks)
        access.functions.add_runner("cluster.status", membership.status)
        waiting = WaitingRequests(base.reactor, link, gateway, self._addresses, base.metrics)
        return waiting, Area(
            services=[link],
            chores=[
                Chore("cluster-requests", 1, waiting.expire),
                *membership.chores(base.config.process.loop_interval),
            ],
            reloaders=[lambda new: membership.reconfigure(new.jobs)],
        )
