"""Worker processes."""

import logging
import os
from dataclasses import dataclass

from tmaster.config.model import Config
from tmaster.workers import Workers
from tmaster.workers.pool import PoolLimits, WorkerPool
from tmaster.workers.process import worker_program

from .base import Area, Base

SPARE_WORKERS = 30


@dataclass(kw_only=True)
class WorkersArea(Area):
    workers: Workers


def build_workers(base: Base, workers: Workers | None = None) -> WorkersArea:
    """Tests pass an `InlineWorkers`."""
    area = WorkersArea(workers=workers or _pool(base))
    if isinstance(area.workers, WorkerPool):
        area.services.append(area.workers)

    def configure(config: Config) -> None:
        area.workers.configure("opts", dict(config.opts))
        area.workers.configure("log_level", _log_level(config))

    configure(base.config)
    area.reloaders.append(configure)
    return area


def _pool(base: Base) -> WorkerPool:
    config = base.config.workers
    cores = config.cores or len(os.sched_getaffinity(0))
    most = config.most or cores + SPARE_WORKERS
    limits = PoolLimits(min(cores, most), most, config.waiting, config.deadline, config.idle_seconds)
    return WorkerPool(base.reactor, base.metrics, "workers", worker_program(config.memory_mb), limits)


def _log_level(config: Config) -> int:
    """The lowest that any of the master's logs takes, so that workers send nothing in vain."""
    levels = dict.fromkeys(("all", "garbage", "trace", "debug"), logging.DEBUG)
    levels |= dict.fromkeys(("profile", "info"), logging.INFO)
    return min(levels.get(str(config.opts.get(name)), logging.WARNING) for name in ("log_level", "log_level_logfile"))
