"""Worker processes, site code and the Salt helper."""

import logging
import math
import os
from collections.abc import Callable
from dataclasses import dataclass

from twisted.logger import Logger

from tmaster.config.model import Config
from tmaster.content.fileserver.server import FileServer
from tmaster.content.pool import Workers
from tmaster.content.pool.folders import site_folders
from tmaster.content.pool.mirror import MirroringWorkers, SiteMirror
from tmaster.content.pool.pool import PoolLimits, WorkerPool
from tmaster.content.pool.process import worker_program
from tmaster.content.pool.salt_helper import find_salt, helper_program
from tmaster.content.pool.site import Site
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.service import Lifecycle

from .base import Area, Base

SPARE_WORKERS = 30
HELPER_IDLE_SECONDS = 1800  # Salt takes seconds to start.

_ALONE = PoolLimits(cores=1, most=1, waiting=1, deadline=math.inf, idle_seconds=0)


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
        site = {"folders": site_folders(config, folder), "mirror": str(folder), "why_no_salt": why_no_salt}
        for front in fronts:
            front.configure("opts", latest.site_opts())
            front.configure("site", {**site, "config_file": str(latest.source or "")})
            front.configure("log_level", _log_level(latest))

    def warn_of_missing_salt() -> None:
        if config.salt_helper and config.salt_python and not python:
            Logger(namespace=__name__).warn("{problem}", problem=why_no_salt)

    site = site_on([*fronts])
    configure(base.config)
    fronts[0].serve("salt.call", site.call_in_salt)
    fronts[0].serve("salt.has", site.salt_has)
    fronts[0].serve("site.event", lambda event: base.events.fire(str(event["tag"]), dict(event["data"])))
    return WorkersArea(
        workers=fronts[0],
        site=site,
        site_apart=site_apart,
        services=[Lifecycle("salt-helper-check", start=warn_of_missing_salt), *helpers, pool],
        reloaders=[configure],
    )


def _limits(whole: Config) -> tuple[PoolLimits, PoolLimits]:
    config = whole.workers
    cores = config.cores or len(os.sched_getaffinity(0))
    most = config.most or cores + SPARE_WORKERS
    helper_cores = min(cores, config.most_helpers // 2)
    return (
        PoolLimits(min(cores, most), most, config.waiting, config.deadline, config.idle_seconds),
        PoolLimits(helper_cores, config.most_helpers, config.waiting, config.deadline, HELPER_IDLE_SECONDS),
    )


def _log_level(config: Config) -> int:
    """The lowest that any of the master's logs takes, so that workers send nothing in vain."""
    levels = dict.fromkeys(("all", "garbage", "trace", "debug"), logging.DEBUG)
    levels |= dict.fromkeys(("profile", "info"), logging.INFO)
    return min(levels.get(str(config.opts.get(name)), logging.WARNING) for name in ("log_level", "log_level_logfile"))
