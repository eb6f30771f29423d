"""What every area is built from. Only wiring sees these bundles; classes name what they need."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from twisted.application.service import IService

from tmaster.commands.requests.table import LocalCommands, MinionCommands
from tmaster.config.model import Config
from tmaster.fleet.events import EventBus
from tmaster.runtime.admission import LargeLane
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.tasks import Chore, Tasks
from tmaster.runtime.threads import InlineThreads, ThreadPoolService, Threads

DISK_THREADS = 8
SLOW_THREADS = 16
SOURCE_THREADS = 256  # The pool of workers decides how many of them are used.


@dataclass(frozen=True)
class Base:
    config: Config
    reactor: Any  # zope.interface cannot spell "all of these interfaces".
    metrics: Metrics
    tasks: Tasks
    events: EventBus
    crypto: Threads  # RSA: one thread for each core.
    publishing: Threads  # Signs publishes, which must not queue behind a fleet's pillars.
    disk: Threads  # Local reads and writes.
    slow: Threads  # Whatever waits on something else: git, PAM, LDAP.
    sources: Threads = field(default_factory=InlineThreads)  # An embedder's blocking external pillars.
    large_lane: LargeLane = field(default_factory=LargeLane)  # The ports fill it, and the bus may hold it.


def build_base(config: Config, reactor: Any, substitute: Threads | None) -> tuple[Base, list[ThreadPoolService]]:
    metrics = Metrics()
    sizes = {"crypto": len(os.sched_getaffinity(0)), "publishing": 1, "disk": DISK_THREADS, "slow": SLOW_THREADS}
    sizes["sources"] = SOURCE_THREADS
    pools = {} if substitute else {name: ThreadPoolService(reactor, name, size) for name, size in sizes.items()}
    threads = {name: substitute or pools[name] for name in sizes}
    metrics.gauge(
        "thread_calls",
        "Calls that run in a thread or wait for one.",
        lambda: {(name,): pool.unfinished for name, pool in pools.items()},
        "pool",
    )
    base = Base(
        config, reactor, metrics, Tasks(reactor, metrics), EventBus(reactor, metrics), large_lane=LargeLane(), **threads
    )
    return base, list(pools.values())


@dataclass(kw_only=True)
class Area:
    """What an area adds to the master. Each area's subclass also names the objects that others use."""

    services: list[IService] = field(default_factory=list)
    chores: list[Chore] = field(default_factory=list)
    minion_commands: MinionCommands = field(default_factory=list)
    local_commands: LocalCommands = field(default_factory=list)
    reloaders: list[Callable[[Config], object]] = field(default_factory=list)  # Apply the `live` options.
