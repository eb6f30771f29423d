"""Reactions, the schedule, engines, returners, and the runners that are not native."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tmaster.access import Operations
from tmaster.automation.custom_runners import CustomRunners
from tmaster.automation.engines import Supervisor
from tmaster.automation.event_return import EventReturn
from tmaster.automation.job_mirror import ReturnerMirror
from tmaster.automation.logs import ActivityLog
from tmaster.automation.reactor.manage import ManageEvents, ReactionRunners
from tmaster.automation.reactor.performer import Performer
from tmaster.automation.reactor.service import Reactions, Render
from tmaster.automation.schedule import Scheduler
from tmaster.automation.stats import Stats
from tmaster.config.model import Config
from tmaster.content.pool.folders import site_folders
from tmaster.errors import TmasterError
from tmaster.fleet.jobs.cache import JobCache
from tmaster.runtime.service import Lifecycle
from tmaster.runtime.tasks import Chore
from tmaster.storage.files.disk import make_folder

from .base import Area, Base
from .workers import WorkersArea


@dataclass(kw_only=True)
class AutomationArea(Area):
    reactions: Reactions


def build_automation(
    base: Base,
    workers: WorkersArea,
    operations: Operations,
    render: Render,
    jobs: JobCache,
    is_leader: Callable[[], bool] = lambda: True,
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
    folders = site_folders(base.config.workers, process.state_dir / "site")
    CustomRunners(workers.site, folders, base.config.workers.runner_seconds).register(operations.functions)
    manage = ManageEvents(runners, operations, base.events, base.tasks)

    activity = ActivityLog(base.config.logs, base.events, base.reactor)

    def reload(new: Config) -> None:
        activity.reconfigure(new.logs)
        reactions.reconfigure(new.automation)
        scheduler.reconfigure(new.automation)

    area = AutomationArea(reactions=reactions, services=[activity], reloaders=[reload])
    # Salt's `queue` runners expect it of the master. A folder outside `cachedir` is the operator's to make.
    if (queues := Path(base.config.opts["sqlite_queue_dir"])).is_relative_to(process.cachedir):
        area.services.append(Lifecycle("queue-folder", start=lambda: make_folder(queues, 0o755)))
    _add_event_returners(area, base, workers)
    _add_job_returners(area, base, workers, jobs)
    area.services += [reactions, Lifecycle("manage-reactions", start=manage.start, stop=manage.stop), scheduler]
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
    if config.event_return:
        area.services.append(Lifecycle("event-return", start=lambda: base.events.fire("salt/event_listen/start", {})))


def _add_job_returners(area: Area, base: Base, workers: WorkersArea, jobs: JobCache) -> None:
    config = base.config.automation
    for returner in dict.fromkeys((config.ext_job_cache, config.master_job_cache)):
        if not returner or returner == "local_cache":
            continue
        mirror = ReturnerMirror(
            returner,
            takes_returns=not config.ext_job_cache,  # With that, minions store their returns themselves.
            takes_end_times=base.config.jobs.job_cache_store_endtime,
            site=workers.site,
            clock=base.reactor,
            tasks=base.tasks,
            metrics=base.metrics,
        )
        jobs.add_mirror(mirror)
        area.services.append(Lifecycle(f"returner-{returner}", start=mirror.start))
        if returner == config.master_job_cache:
            area.chores.append(Chore("expire-returner-jobs", base.config.process.loop_interval, mirror.expire, True))


def _add_engines(area: Area, base: Base, workers: WorkersArea, operations: Operations) -> None:
    config = base.config.automation

    async def run_runner(asked: Mapping[str, Any]) -> Any:
        operator = operations.system_operator("Site")
        outcome = await operations.run_runner(operator, asked["fun"], asked["args"], asked["kwargs"])
        if not outcome.success and isinstance(outcome.value, str):
            raise TmasterError(outcome.value)
        return outcome.value

    workers.workers.serve("site.runner", run_runner)
    workers.workers.serve("site.has_runner", lambda name: operations.functions.find("runner", name) is not None)
    orders = [
        (engine.name, {"kind": "engine", "name": f"{engine.module}.start", "kwargs": dict(engine.options)})
        for engine in config.engines
        if engine.module != "reactor"  # Salt's way of starting what always runs here.
    ]
    orders += [(name, {"kind": "process", "name": name}) for name in config.ext_processes]
    area.services += [
        Supervisor(name, order, workers.site_apart, base.reactor, base.tasks, base.metrics) for name, order in orders
    ]
