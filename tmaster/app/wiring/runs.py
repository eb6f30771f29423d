"""Orchestrations and rollouts."""

from collections.abc import Callable
from dataclasses import dataclass

from tmaster.access.functions import Fallback
from tmaster.automation.runs.cancelling import JobCanceller
from tmaster.automation.runs.context import Surroundings
from tmaster.automation.runs.control import RunControl
from tmaster.automation.runs.runners import StateRunners
from tmaster.automation.runs.service import ADOPT_SECONDS, Runs
from tmaster.commands.requests.runs import run_commands
from tmaster.runtime.tasks import Chore

from .access import AccessArea
from .base import Area, Base
from .delivery import DeliveryArea
from .functions import LiveConfig
from .jobs import JobsArea
from .stores import Stores
from .workers import WorkersArea


@dataclass(kw_only=True)
class RunsArea(Area):
    control: RunControl


def build_runs(
    base: Base,
    stores: Stores,
    jobs: JobsArea,
    delivery: DeliveryArea,
    access: AccessArea,
    workers: WorkersArea,
    custom_runners: Fallback,
    is_leader: Callable[[], bool],
) -> RunsArea:
    config, live = base.config, LiveConfig(base.config)
    parts = Surroundings(
        operations=access.operations,
        workers=workers.workers,
        cache=jobs.cache,
        events=base.events,
        clock=base.reactor,
        connected=delivery.presence.connected,
        away=delivery.dispatcher.away,
        is_leader=is_leader,
        is_shared=config.cluster.database is not None,
        is_syndic=jobs.senders.is_syndic,
        has_syndics=config.jobs.order_masters,
        master_id=config.process.id,
        step_seconds=config.workers.runner_seconds,
    )
    runs = Runs(
        stores.runs, parts, base.disk, base.tasks, base.metrics, stores.retention.cutoff, config.access.open_runs
    )
    canceller = JobCanceller(
        access.operations, jobs.cache, jobs.returns, delivery.dispatcher.withdraw, base.events, access.audit
    )
    control = RunControl(runs, parts, canceller, access.audit)
    StateRunners(runs, control, parts, live.current, custom_runners).register(access.functions)
    return RunsArea(
        control=control,
        services=[runs],
        chores=[
            Chore("adopt-runs", ADOPT_SECONDS, runs.adopt_open),
            Chore("expire-runs", config.process.loop_interval, runs.expire, once_per_cluster=True),
        ],
        local_commands=run_commands(control, access.operators.authenticate),
        reloaders=[live.reconfigure, lambda new: runs.reconfigure(new.access.open_runs)],
    )
