"""Worker processes, custom modules and the Salt helper."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass

from twisted.logger import globalLogPublisher

from tmaster.automation.log_services import LogHandlerService
from tmaster.config.installed_salt import find_salt
from tmaster.config.model import Config
from tmaster.content.fileserver.server import FileServer
from tmaster.content.module_sync import ModuleSync, SyncingWorkers, module_folders
from tmaster.content.pool import Workers
from tmaster.content.pool.limits import ENGINE_LIMITS, fetcher_limits, helper_limits, worker_limits
from tmaster.content.pool.pool import WorkerPool
from tmaster.content.pool.process import helper_program, worker_program
from tmaster.content.pool.site import Site
from tmaster.runtime.metrics import Metrics

from .base import Area, Base

_GIT_TASKS = {f"git.{name}": f"tmaster.worker.git.fetcher:{name}_task" for name in ("fetch", "export")}


@dataclass(kw_only=True)
class WorkersArea(Area):
    workers: Workers
    site: Site
    site_apart: Callable[[], tuple[Site, list[WorkerPool]]]  # In processes of its own, which the caller stops.


def build_workers(base: Base, workers: Workers | None = None, *, files: FileServer | None = None) -> WorkersArea:
    """Tests pass an `InlineWorkers`. Without `files`, no custom module comes from the file server."""
    config = base.config.workers
    python, why_no_salt = find_salt(config)
    folder = base.config.process.state_dir / "site"
    programs = [worker_program(config.memory_mb), *([helper_program(python, config.memory_mb)] if python else [])]
    pool = WorkerPool(base.reactor, base.metrics, "workers", programs[0], worker_limits(config))
    helpers = [
        WorkerPool(base.reactor, base.metrics, "salt_helpers", one, helper_limits(config)) for one in programs[1:]
    ]
    sync = ModuleSync(base.reactor, base.disk, files, folder, config) if files else None
    fronts = [SyncingWorkers(workers or pool, sync), *(SyncingWorkers(helper, None) for helper in helpers)]

    def site_on(chosen: list[Workers]) -> Site:
        return Site(chosen[0], chosen[1] if python else None, why_no_salt)

    def site_apart() -> tuple[Site, list[WorkerPool]]:
        pools = [WorkerPool(base.reactor, Metrics(), "apart", program, ENGINE_LIMITS) for program in programs]
        return site_on([front.alike(one) for front, one in zip(fronts, pools, strict=True)]), pools

    def configure(latest: Config) -> None:
        for front in fronts:
            _configure(front, base.config, latest, why_no_salt)

    site = site_on([*fronts])
    handler_folders = module_folders(config, folder)["log_handler"]
    log_handlers = LogHandlerService(
        base.config.logs, handler_folders, globalLogPublisher, site, base.reactor, base.tasks, base.metrics
    )
    configure(base.config)
    fronts[0].serve("salt.call", site.call_in_salt)
    fronts[0].serve("salt.has", site.salt_has)
    fronts[0].serve("site.event", lambda event: base.events.fire(str(event["tag"]), dict(event["data"])))
    return WorkersArea(
        workers=fronts[0],
        site=site,
        site_apart=site_apart,
        services=[*helpers, pool, log_handlers],
        reloaders=[configure, lambda new: log_handlers.reconfigure(new.logs)],
    )


class FilePools:
    """For git and Salt's back ends. Apart from the workers, since a fetch must have no cap on its memory."""

    def __init__(self, base: Base) -> None:
        self._first = config = base.config
        program, limits = worker_program(0, _GIT_TASKS), fetcher_limits(math.inf, idle_seconds=5)
        self.fetchers = WorkerPool(base.reactor, base.metrics, "git_fetchers", program, limits)
        self.helpers = None
        if python := find_salt(config.workers)[0]:
            limits = fetcher_limits(config.git.fetch_seconds, idle_seconds=120)
            self.helpers = WorkerPool(base.reactor, base.metrics, "file_helpers", helper_program(python, 0), limits)
        self.reconfigure(config)

    def reconfigure(self, config: Config) -> None:
        if self.helpers:
            _configure(self.helpers, self._first, config, "")


def _configure(workers: Workers, first: Config, latest: Config, why_no_salt: str) -> None:
    folder = first.process.state_dir / "site"
    site = {"folders": module_folders(first.workers, folder), "mirror": str(folder), "why_no_salt": why_no_salt}
    workers.configure("opts", latest.site_opts())
    workers.configure("site", {**site, "config_file": str(latest.source or "")})
    workers.configure("log_level", max(latest.logs.lowest_level, logging.DEBUG))  # They send nothing in vain.
