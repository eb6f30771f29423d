"""What the master does by itself: the reactor, the schedule, batches, engines and returners."""

from collections.abc import Callable, Set
from dataclasses import dataclass
from functools import partial

from tmaster.access import Operations
from tmaster.access.worker_calls import WorkerCalls
from tmaster.automation.batches import INDEX_SECONDS, Batches
from tmaster.automation.custom_runners import CustomRunners
from tmaster.automation.engines import Supervisor
from tmaster.automation.event_return import EventReturn
from tmaster.automation.job_mirror import ReturnerMirror
from tmaster.automation.log_services import ActivityLog
from tmaster.automation.reactor.manage import ManageEvents, ReactionRunners
from tmaster.automation.reactor.performer import Performer
from tmaster.automation.reactor.service import Reactions, Render
from tmaster.automation.schedule import Scheduler
from tmaster.automation.stats import Stats
from tmaster.content.module_sync import module_folders
from tmaster.fleet.jobs.cache import JobCache
from tmaster.runtime.tasks import Chore

from .base import Area, Base
from .stores import Stores
from .workers import WorkersArea


@dataclass(kw_only=True)
class AutomationArea(Area):
    reactions: Reactions
    batches: Batches
    custom_runners: CustomRunners


def build_automation(
    base: Base,
    stores: Stores,
    workers: WorkersArea,
    operations: Operations,
    render: Render,
    jobs: JobCache,
    connected: Callable[[], Set[str]],
    is_leader: Callable[[], bool],
) -> AutomationArea:
    config, process = base.config.automation, base.config.process
    reactions = Reactions(
        config,
        events=base.events,
        render=render,
        performer=Performer(operations, process.user or "root"),
        clock=base.reactor,
        disk=base.disk,
        tasks=base.tasks,
        metrics=base.metrics,
    )
    scheduler = Scheduler(
        config,
        clock=base.reactor,
        operations=operations,
        site=workers.site,
        events=base.events,
        tasks=base.tasks,
        metrics=base.metrics,
        master_id=process.id,
        is_leader=is_leader,
    )
    runners = ReactionRunners(reactions)
    runners.register(operations.functions)
    folders = module_folders(base.config.workers, process.state_dir / "site")
    custom_runners = CustomRunners(workers.site, folders, base.config.workers.runner_seconds)
    custom_runners.register(operations.functions)
    manage = ManageEvents(runners, operations, base.events, base.tasks)
    activity = ActivityLog(base.config.logs, base.events, base.reactor)
    batches = Batches(
        stores.batches, operations, connected, base.events, base.disk, base.tasks, base.reactor, base.metrics
    )
    area = AutomationArea(
        reactions=reactions,
        batches=batches,
        custom_runners=custom_runners,
        services=[batches, activity],
        chores=[Chore("adopt-batches", INDEX_SECONDS, batches.adopt_indexed)],
        reloaders=[
            lambda new: activity.reconfigure(new.logs),
            lambda new: reactions.reconfigure(new.automation),
            lambda new: scheduler.reconfigure(new.automation),
        ],
    )
    _add_event_returners(area, base, workers)
    _add_job_returners(area, base, stores, workers, jobs)
    area.services += [reactions, manage, scheduler]
    _add_engines(area, base, workers, operations)
    if config.master_stats:
        stats = Stats(base.metrics, base.events, config.master_stats_event_iter)
        area.chores.append(Chore("master-stats", config.master_stats_event_iter, stats.report))
    return area


def _add_event_returners(area: Area, base: Base, workers: WorkersArea) -> None:
    config = base.config.automation
    area.services += [
        EventReturn(
            returner,
            config,
            events=base.events,
            site=workers.site,
            clock=base.reactor,
            tasks=base.tasks,
            metrics=base.metrics,
        )
        for returner in config.event_return
    ]


def _add_job_returners(area: Area, base: Base, stores: Stores, workers: WorkersArea, jobs: JobCache) -> None:
    config = base.config.automation
    for returner in dict.fromkeys((config.ext_job_cache, config.master_job_cache)):
        if not returner or returner == "local_cache":
            continue
        mirror = ReturnerMirror(
            returner,
            takes_returns=not config.ext_job_cache,  # With that, minions store their returns themselves.
            takes_end_times=base.config.jobs.job_cache_store_endtime,
            is_clock_sure=partial(stores.retention.is_clock_sure, base.config.jobs.keep_seconds),
            site=workers.site,
            clock=base.reactor,
            tasks=base.tasks,
            metrics=base.metrics,
        )
        jobs.add_mirror(mirror)
        area.services.append(mirror)
        if returner == config.master_job_cache:
            area.chores.append(Chore("expire-returner-jobs", base.config.process.loop_interval, mirror.expire, True))


def _add_engines(area: Area, base: Base, workers: WorkersArea, operations: Operations) -> None:
    config = base.config.automation
    calls = WorkerCalls(operations, base.events)
    workers.workers.serve("site.runner", calls.run_for_module)
    workers.workers.serve("site.has_runner", calls.has_runner)
    orders = [
        (engine.name, {"kind": "engine", "name": f"{engine.module}.start", "kwargs": dict(engine.options)})
        for engine in config.engines
        if engine.module != "reactor"  # Salt's way of starting what always runs here.
    ]
    orders += [(name, {"kind": "process", "name": name}) for name in config.ext_processes]
    area.services += [
        Supervisor(name, order, workers.site_apart, base.reactor, base.tasks, base.metrics) for name, order in orders
    ]
