"""How large each pool may grow."""

import contextlib
import math
import os
from dataclasses import dataclass
from pathlib import Path

from tmaster.config.workers import WorkersConfig

HELPER_IDLE_SECONDS = 1800  # Salt takes seconds to start.


@dataclass(frozen=True)
class PoolLimits:
    cores: int
    most: int
    waiting: int
    deadline: float  # The default. A call with a later one is long.
    idle_seconds: float
    asleep_after: float = 0  # Until then a call counts as computing, whatever it does.


ENGINE_LIMITS = PoolLimits(cores=1, most=1, waiting=1, deadline=math.inf, idle_seconds=0)


def worker_limits(config: WorkersConfig) -> PoolLimits:
    most = config.most or _cores(config) + _fitting(megabytes=32, at_least=40, at_most=256)
    return PoolLimits(_cores(config), most, config.waiting, config.deadline, config.idle_seconds)


def helper_limits(config: WorkersConfig) -> PoolLimits:
    most = config.most_helpers or _fitting(megabytes=100, at_least=20, at_most=128)
    return PoolLimits(_cores(config), most, config.waiting, config.deadline, HELPER_IDLE_SECONDS)


def fetcher_limits(deadline: float, idle_seconds: float) -> PoolLimits:
    """Quick fetches queue for two processes. A hanging server delays no other."""
    return PoolLimits(cores=2, most=20, waiting=100_000, deadline=deadline, idle_seconds=idle_seconds, asleep_after=1)


def _cores(config: WorkersConfig) -> int:
    return config.cores or len(os.sched_getaffinity(0))


def _fitting(megabytes: int, at_least: int, at_most: int) -> int:
    """How many processes of that size fit into a quarter of the machine's memory, or of the container's."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with contextlib.suppress(OSError, ValueError):  # There is no such limit.
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(max(memory // 4 // (megabytes * 2**20), at_least), at_most)
