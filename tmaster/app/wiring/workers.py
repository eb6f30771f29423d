"""Worker processes, site code and the Salt helper."""

import contextlib
import logging
import math
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from twisted.logger import globalLogPublisher

from tmaster.automation.log_services import LogHandlerService
from tmaster.config.installed_salt import find_salt
from tmaster.config.model import Config
from tmaster.content.fileserver.server import FileServer
from tmaster.content.pool import Workers
from tmaster.content.pool.folders import site_folders
from tmaster.content.pool.mirror import MirroringWorkers, SiteMirror
from tmaster.content.pool.pool import PoolLimits, WorkerPool
from tmaster.content.pool.process import helper_program, worker_program
from tmaster.content.pool.site import Site
from tmaster.runtime.metrics import Metrics

from .base import Area, Base

# By default a pool may grow to a quarter of the machine's memory, reckoned at these sizes of a process.
WORKER_BYTES, WORKERS_AT_LEAST, WORKERS_AT_MOST = 32 * 2**20, 40, 256
HELPER_BYTES, HELPERS_AT_LEAST, HELPERS_AT_MOST = 100 * 2**20, 20, 128
HELPER_IDLE_SECONDS = 1800  # Salt takes seconds to start.

_ALONE = PoolLimits(cores=1, most=1, waiting=1, deadline=math.inf, idle_seconds=0)
# Quick fetches queue for two processes. A hanging server delays no other.
_GIT = PoolLimits(cores=2, most=20, waiting=100_000, deadline=math.inf, idle_seconds=5, asleep_after=1)
_GIT_TASKS = {f"git.{name}": f"tmaster.worker.git.fetcher:{name}_task" for name in ("fetch", "export")}


@dataclass(kw_only=True)
class WorkersArea(Area):
    workers: Workers
    site: Site
    site_apart: Callable[[], tuple[Site, list[WorkerPool]]]  # In processes of its own, which the caller stops.


def build_workers(base: Base, workers: Workers | None = None, *, files: FileServer | None = None) -> WorkersArea:
    """Tests pass an `InlineWorkers`. Without `files`, no site code comes from the file server."""
    config = base.config.workers
    python, why_no_salt = find_salt(config)
    folder = base.config.process.state_dir / "site"
    programs = [worker_program(config.memory_mb), *([helper_program(python, config.memory_mb)] if python else [])]
    own_limits, helper_limits = _limits(base.config)
    pool = WorkerPool(base.reactor, base.metrics, "workers", programs[0], own_limits)
    helpers = [WorkerPool(base.reactor, base.metrics, "salt_helpers", one, helper_limits) for one in programs[1:]]
    mirror = SiteMirror(base.reactor, base.disk, files, folder, config) if files else None
    fronts = [MirroringWorkers(workers or pool, mirror), *(MirroringWorkers(helper, None) for helper in helpers)]

    def site_on(chosen: list[Workers]) -> Site:
        return Site(chosen[0], chosen[1] if python else None, why_no_salt)

    def site_apart() -> tuple[Site, list[WorkerPool]]:
        pools = [WorkerPool(base.reactor, Metrics(), "apart", program, _ALONE) for program in programs]
        return site_on([front.alike(one) for front, one in zip(fronts, pools, strict=True)]), pools

    def configure(latest: Config) -> None:
        for front in fronts:
            _configure(front, base.config, latest, why_no_salt)

    site = site_on([*fronts])
    handler_folders = site_folders(config, folder)["log_handler"]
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


class GitPools:
    """Apart from the workers, since a fetch must have no cap on its memory and run no custom module."""

    def __init__(self, base: Base) -> None:
        self._first = config = base.config
        self.fetchers = WorkerPool(base.reactor, base.metrics, "git_fetchers", worker_program(0, _GIT_TASKS), _GIT)
        self.helpers = None
        if python := find_salt(config.workers)[0]:
            limits = replace(_GIT, deadline=config.git.fetch_seconds)
            self.helpers = WorkerPool(base.reactor, base.metrics, "git_helpers", helper_program(python, 0), limits)
        self.reconfigure(config)

    def reconfigure(self, config: Config) -> None:
        if self.helpers:
            _configure(self.helpers, self._first, config, "")


def _configure(workers: Workers, first: Config, latest: Config, why_no_salt: str) -> None:
    folder = first.process.state_dir / "site"
    site = {"folders": site_folders(first.workers, folder), "mirror": str(folder), "why_no_salt": why_no_salt}
    workers.configure("opts", latest.site_opts())
    workers.configure("site", {**site, "config_file": str(latest.source or "")})
    workers.configure("log_level", max(latest.logs.lowest_level, logging.DEBUG))  # They send nothing in vain.


def _limits(whole: Config) -> tuple[PoolLimits, PoolLimits]:
    config = whole.workers
    cores = config.cores or len(os.sched_getaffinity(0))
    share = _memory_bytes() // 4
    most = config.most or cores + min(max(share // WORKER_BYTES, WORKERS_AT_LEAST), WORKERS_AT_MOST)
    most_helpers = config.most_helpers or min(max(share // HELPER_BYTES, HELPERS_AT_LEAST), HELPERS_AT_MOST)
    return (
        PoolLimits(cores, most, config.waiting, config.deadline, config.idle_seconds),
        PoolLimits(cores, most_helpers, config.waiting, config.deadline, HELPER_IDLE_SECONDS),
    )


def _memory_bytes() -> int:
    """The machine's, or the container's."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with contextlib.suppress(OSError, ValueError):  # There is no such limit.
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return memory
