"""Minion data, targeting, the mine and resources."""

from dataclasses import dataclass

from tmaster.commands.requests.mine import mine_commands, resource_commands
from tmaster.fleet.keys.directory import KeyDirectory
from tmaster.fleet.minions.data import MinionData
from tmaster.fleet.minions.mine import Mine
from tmaster.fleet.minions.resolver import TargetResolver
from tmaster.fleet.minions.resources import Resources
from tmaster.runtime.tasks import Chore
from tmaster.runtime.watcher import Watcher
from tmaster.storage.files.minions import FileMinionChanges, ResourceGrainsBank

from .base import Area, Base
from .stores import Stores

_SWEEP_SECONDS = 300


@dataclass(kw_only=True)
class MinionsArea(Area):
    resolver: TargetResolver
    data: MinionData
    mine: Mine
    resources: Resources


def build_minions(base: Base, stores: Stores, keys: KeyDirectory) -> MinionsArea:
    """Its services start after the keys'."""
    config, process, store = base.config.minions, base.config.process, stores.minions
    watcher = Watcher(base.reactor, "minion-data-watcher")
    changes = FileMinionChanges(process.cachedir, watcher)
    data = MinionData(config, store, changes, keys, base.reactor, base.disk, base.tasks, base.metrics)
    bank = ResourceGrainsBank(process.cachedir, process.state_dir) if config.minion_data_cache else None
    resources = Resources(store, bank, data, keys, base.reactor, base.slow, base.tasks, config.grains_bytes)
    resolver = TargetResolver(config, keys, data, resources, base.slow)
    mine = Mine(config, keys, data, resolver, base.reactor)

    keys.subscribe(data.key_changed)
    keys.subscribe(resources.key_changed)
    base.events.subscribe(data.runner_finished, "salt/run/")
    announce = config.minion_data_cache and config.minion_data_cache_events

    return MinionsArea(
        resolver=resolver,
        data=data,
        mine=mine,
        resources=resources,
        services=[watcher, data, resources],
        chores=[Chore("minion-data", _SWEEP_SECONDS, data.sweep)],
        minion_commands=[*mine_commands(mine), *resource_commands(resources, base.events if announce else None)],
        reloaders=[lambda new: resolver.reconfigure(new.minions), lambda new: mine.reconfigure(new.minions)],
    )
