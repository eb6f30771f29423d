"""The record of minions and jobs."""

from dataclasses import dataclass

from tmaster.commands.runners.record import RecordRunners
from tmaster.fleet.record.health import COUNT_SECONDS, FleetHealth
from tmaster.fleet.record.keeper import SEEN_SECONDS, WRITE_SECONDS, RecordKeeper
from tmaster.runtime.tasks import Chore

from .access import AccessArea
from .base import Area, Base
from .delivery import DeliveryArea
from .jobs import JobsArea
from .keys import KeysArea
from .minions import MinionsArea
from .pillar import PillarArea
from .stores import Stores

_EXPIRE_SECONDS = 600


@dataclass(kw_only=True)
class RecordArea(Area):
    keeper: RecordKeeper
    health: FleetHealth
    runners: RecordRunners


def build_record(
    base: Base,
    stores: Stores,
    keys: KeysArea,
    minions: MinionsArea,
    jobs: JobsArea,
    delivery: DeliveryArea,
    pillar: PillarArea,
    access: AccessArea,
) -> RecordArea:
    config, presence, directory, clock = base.config, delivery.presence, keys.directory, base.reactor
    keeper = RecordKeeper(
        config.record,
        config.process.id,
        stores.record,
        jobs.cache,
        presence,
        directory.accepted,
        stores.retention.cutoff,
        clock,
        base.disk,
        base.tasks,
    )
    jobs.cache.on_saved(keeper.job_saved)
    jobs.returns.on_stored(keeper.returned)
    presence.subscribe(keeper.presence_changed)
    directory.subscribe(keeper.key_changed)
    pillar.service.on_served(keeper.pillar_served)
    for prefix in ("salt/run/", "salt/wheel/"):
        base.events.subscribe(keeper.hear_function, prefix)
    health = FleetHealth(keeper, directory, presence, clock, base.slow, base.metrics)
    runners = RecordRunners(
        keeper, health, minions.data, jobs.cache, base.slow, config.process.id, access.operations.running_function
    )
    runners.register(access.functions)
    return RecordArea(
        keeper=keeper,
        health=health,
        runners=runners,
        services=[keeper],
        chores=[
            Chore("write-record", WRITE_SECONDS, keeper.write),
            Chore("note-connected", SEEN_SECONDS, keeper.note_connected),
            Chore("count-health", COUNT_SECONDS, health.count),
            Chore("expire-record", _EXPIRE_SECONDS, keeper.expire, once_per_cluster=True),
        ],
        reloaders=[lambda new: keeper.reconfigure(new.record)],
    )
