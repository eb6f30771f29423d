"""From a saved job to the publish ports. `fleet/delivery` has the map."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from tmaster.fleet.delivery.attendance import SAVE_SECONDS, Attendance
from tmaster.fleet.delivery.dispatch import Dispatcher
from tmaster.fleet.delivery.held import HeldJobs
from tmaster.fleet.delivery.latecomers import Latecomers
from tmaster.fleet.delivery.probe import Prober
from tmaster.fleet.delivery.proxies import Proxies
from tmaster.fleet.delivery.publisher import Carrier, Publisher
from tmaster.fleet.delivery.resend import Resender
from tmaster.fleet.delivery.roll_call import RollCall
from tmaster.fleet.delivery.transmitter import Transmitter
from tmaster.fleet.keys.fleet import FleetKeys
from tmaster.fleet.minions.eviction import Eviction
from tmaster.fleet.minions.presence import Presence
from tmaster.fleet.minions.presence_events import Departures, PresenceEvents
from tmaster.runtime.tasks import Chore
from tmaster.sansio.wire.envelope import CURRENT_VERSION
from tmaster.sansio.wire.peer import Outlet
from tmaster.storage.files.attendance import AttendanceFile
from tmaster.storage.files.held import FileUnreadStore

from .base import Area, Base
from .jobs import JobsArea
from .keys import KeysArea
from .minions import MinionsArea
from .stores import Stores


@dataclass(kw_only=True)
class DeliveryArea(Area):
    """Its services stop before the publish ports, and send what still waits."""

    dispatcher: Dispatcher
    held: HeldJobs
    latecomers: Latecomers
    attendance: Attendance
    presence: Presence
    publisher: Publisher
    prober: Prober
    resender: Resender


def build_delivery(
    base: Base,
    stores: Stores,
    keys: KeysArea,
    minions: MinionsArea,
    jobs: JobsArea,
    outlets: Sequence[Outlet],
    *,
    presence: Presence,
    rotate: Callable[[], Awaitable[object]],
    is_leader: Callable[[], bool],
    shared_carrier: Callable[[FleetKeys, Transmitter], Carrier] | None,
) -> DeliveryArea:
    config, clock, events, metrics, tasks = base.config.keys, base.reactor, base.events, base.metrics, base.tasks
    ring, fleet, rotation, has_syndics = keys.directory, keys.fleet, keys.rotation, base.config.jobs.order_masters
    proxies = Proxies(ring, presence)
    transmitter = Transmitter(
        clock,
        config,
        keys.succession,
        ring,
        fleet,
        rotation,
        presence,
        proxies,
        outlets,
        base.publishing,
        metrics,
    )
    carrier = shared_carrier(fleet, transmitter) if shared_carrier else transmitter
    hosts_of = minions.resources.hosts_of
    publisher = Publisher(
        clock, ring, fleet, rotation, rotate, hosts_of, carrier, tasks, metrics, has_syndics=has_syndics
    )
    prober = Prober(clock, publisher, metrics)
    unread = FileUnreadStore(base.config.process.state_dir)
    resender = Resender(clock, ring, fleet, proxies, publisher, prober, unread, base.disk, events, metrics)
    held = HeldJobs(
        clock, config, stores.held, ring, presence, publisher, prober, resender, base.disk, tasks, events, metrics
    )
    latecomers = Latecomers(clock, ring, presence, publisher, prober, metrics)
    attendance = Attendance(AttendanceFile(base.config.process.state_dir), ring, presence, latecomers, base.disk, tasks)
    dispatcher = Dispatcher(config, ring, proxies, publisher, held, latecomers, tasks, has_syndics=has_syndics)
    admits_old_minions = config.minimum_auth_version < CURRENT_VERSION
    roll_call = RollCall(clock, ring, presence, prober, is_leader, admits_old_minions=admits_old_minions)
    presence.subscribe(Departures(clock, metrics).note)
    jobs.returns.intercept(resender.intercept)

    chores = [
        Chore("roll-call", 1, roll_call.check),
        Chore("resends", 1, resender.check),
        Chore("held-jobs", 1, held.check),
        Chore("latecomers", 1, latecomers.check),
        Chore("attendance", SAVE_SECONDS, attendance.save),
    ]
    if config.presence_events:
        announcer = PresenceEvents(presence, events)
        chores += [
            Chore("presence-changes", 1, announcer.report_changes, once_per_cluster=True),
            Chore("presence", base.config.process.loop_interval, announcer.report, once_per_cluster=True),
        ]
    return DeliveryArea(
        dispatcher=dispatcher,
        held=held,
        latecomers=latecomers,
        attendance=attendance,
        presence=presence,
        publisher=publisher,
        prober=prober,
        resender=resender,
        services=[
            resender,
            publisher,
            Eviction(clock, ring, presence, outlets),
            prober,
            held,
            latecomers,
            attendance,
            dispatcher,
        ],
        chores=chores,
    )
