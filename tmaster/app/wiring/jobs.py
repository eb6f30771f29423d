"""The job cache, and what minions send to it and to the bus."""

from collections.abc import Callable
from dataclasses import dataclass

from tmaster.commands.requests.events import EventCommands
from tmaster.commands.requests.returns import ReturnCommands
from tmaster.fleet.jobs.cache import JobCache
from tmaster.fleet.jobs.returns import Returns
from tmaster.fleet.jobs.senders import Senders
from tmaster.fleet.jobs.unfinished import RECORD_SECONDS, UnfinishedRunners
from tmaster.fleet.jobs.waiting import ReturnWaiter
from tmaster.fleet.keys.directory import KeyDirectory
from tmaster.runtime.tasks import Chore

from .base import Area, Base
from .stores import Stores

CHECKPOINT_SECONDS = 15


@dataclass(kw_only=True)
class JobsArea(Area):
    cache: JobCache
    returns: Returns
    waiter: ReturnWaiter
    senders: Senders


def build_jobs(base: Base, stores: Stores, keys: KeyDirectory, owner_of: Callable[[str], str | None]) -> JobsArea:
    """`owner_of` names the minion that registered a resource."""
    process, config, clock = base.config.process, base.config.jobs, base.reactor
    damage, cutoff, slot = stores.job_damage, stores.retention.cutoff, stores.jid_slot
    cache = JobCache(config, process.id, stores.jobs, damage, base.disk, base.tasks, clock, base.metrics, cutoff, slot)
    returns = Returns(cache, base.events, clock, base.metrics)
    waiter = ReturnWaiter(cache, base.events, clock)
    unfinished = UnfinishedRunners(cache, runner_returns=base.config.access.runner_returns)
    base.events.subscribe(unfinished.hear, "salt/run/")
    senders = Senders(config, keys, owner_of, process.cachedir / "syndics", base.disk)

    return JobsArea(
        cache=cache,
        returns=returns,
        waiter=waiter,
        senders=senders,
        services=[cache, waiter, senders],
        chores=[
            Chore("expire-jobs", process.loop_interval, cache.expire, once_per_cluster=True),
            Chore("checkpoint-jobs", CHECKPOINT_SECONDS, cache.checkpoint),
            Chore("record-runners", RECORD_SECONDS, unfinished.record),
            Chore("read-syndics", process.loop_interval, senders.read_records),
            Chore("report-damage", 1, damage.report),
        ],
        minion_commands=[
            *ReturnCommands(returns, cache, senders, clock, base.metrics).commands(),
            *EventCommands(base.events, cache, senders, clock, base.metrics).commands(),
        ],
        reloaders=[
            lambda new: cache.reconfigure(new.jobs),
            lambda new: senders.reconfigure(new.jobs),
            lambda new: unfinished.reconfigure(runner_returns=new.access.runner_returns),
        ],
    )
