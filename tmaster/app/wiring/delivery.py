"""From a saved job to the publish ports."""

from collections.abc import Sequence
from dataclasses import dataclass

from twisted.internet.defer import maybeDeferred

from tmaster.fleet.delivery.dispatch import Dispatcher
from tmaster.fleet.delivery.held import HeldJobs
from tmaster.fleet.delivery.probe import Prober
from tmaster.fleet.delivery.publisher import Publisher
from tmaster.fleet.delivery.resend import Resender
from tmaster.fleet.delivery.roll_call import RollCall
from tmaster.fleet.delivery.transmitter import Transmitter
from tmaster.fleet.keys.eviction import Eviction
from tmaster.fleet.minions.departures import Departures
from tmaster.fleet.minions.presence import Presence
from tmaster.fleet.minions.presence_events import PresenceEvents
from tmaster.runtime.service import Lifecycle
from tmaster.runtime.tasks import Chore
from tmaster.sansio.wire.envelope import CURRENT_VERSION
from tmaster.sansio.wire.peer import Outlet
from tmaster.storage.files.held import FileUnreadStore

from .base import Area, Base
from .jobs import JobsArea
from .keys import KeysArea
from .minions import MinionsArea
from .sharing import Sharing


@dataclass(kw_only=True)
class DeliveryArea(Area):
    """Its listener stands between the request ports and the publish ports, and sends what still waits at a stop."""

    dispatcher: Dispatcher
    held: HeldJobs
    presence: Presence
    publisher: Publisher
    prober: Prober
    resender: Resender


def build_delivery(
    base: Base, keys: KeysArea, minions: MinionsArea, jobs: JobsArea, outlets: Sequence[Outlet], sharing: Sharing
) -> DeliveryArea:
    config, clock, ring, events, metrics = base.config.keys, base.reactor, keys.directory, base.events, base.metrics
    has_syndics = base.config.jobs.order_masters
    presence = sharing.presence(outlets)
    presence.subscribe(Departures(clock, metrics).note)
    eviction = Eviction(clock, ring, presence, outlets)
    all_outlets = [*outlets, *sharing.other_outlets()]
    transmitter = Transmitter(
        clock,
        config,
        lambda: keys.master_keys().key,
        ring,
        keys.fleet,
        keys.rotation,
        presence,
        all_outlets,
        base.publishing,
        metrics,
    )
    hosts_of, carrier = minions.resources.hosts_of, sharing.carrier(transmitter)
    publisher = Publisher(
        clock, ring, keys.fleet, keys.rotation, hosts_of, carrier, base.tasks, metrics, has_syndics=has_syndics
    )
    prober = Prober(clock, publisher, metrics)
    store, unread = sharing.held_store(), FileUnreadStore(base.config.process.state_dir)
    resender = Resender(clock, ring, keys.fleet, presence, publisher, prober, unread, base.disk, events, metrics)
    held = HeldJobs(
        clock, config, store, ring, presence, publisher, prober, resender, base.disk, base.tasks, events, metrics
    )
    roll_call = RollCall(
        clock,
        ring,
        presence,
        all_outlets,
        lambda absent: prober.ask(absent if sharing.is_leader() else ()),
        admits_old_minions=config.minimum_auth_version < CURRENT_VERSION,
    )
    presence.is_complete = lambda: sharing.knows_everyone() and roll_call.is_complete()

    def on_return(minion: str, jid: str) -> bool:
        resender.returned(minion, jid)
        return prober.intercept(minion, jid)

    def start() -> None:
        resender.start()
        held.start()

    async def drain() -> None:
        await held.stop()
        prober.stop()
        eviction.stop()
        await publisher.when_idle()
        if len(publisher):
            await maybeDeferred(keys.rotation_service.rotate)
            await publisher.when_idle()
        await resender.stop()

    jobs.returns.intercept(on_return)
    confirm = sharing.confirmation(publisher)
    return DeliveryArea(
        dispatcher=Dispatcher(config, ring, presence, publisher, held, has_syndics=has_syndics, confirm=confirm),
        held=held,
        presence=presence,
        publisher=publisher,
        prober=prober,
        resender=resender,
        listeners=[Lifecycle("delivery", start=start, stop=drain)],
        chores=[
            Chore("roll-call", 1, roll_call.check),
            Chore("resends", 1, resender.check),
            Chore("held-jobs", 1, held.check),
            *(_presence_chores(base, presence) if config.presence_events else ()),
        ],
    )


def _presence_chores(base: Base, presence: Presence) -> list[Chore]:
    events = PresenceEvents(presence, base.events)
    return [
        Chore("presence-changes", 1, events.report_changes, once_per_cluster=True),
        Chore("presence", base.config.process.loop_interval, events.report, once_per_cluster=True),
    ]
