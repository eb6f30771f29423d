"""The whole master: its areas, in the order in which they depend on each other, and the service tree."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from twisted.application.service import IService

from tmaster.commands.requests.gateway import Gateway
from tmaster.config.model import Config
from tmaster.config.network import NetworkConfig
from tmaster.content.pool.interface import Workers
from tmaster.errors import ConfigError, Problem
from tmaster.fleet.events import EventBus
from tmaster.maintenance import MaintenanceService
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.service import Lifecycle, OrderedService
from tmaster.runtime.tasks import Tasks
from tmaster.runtime.threads import ThreadPoolService, Threads
from tmaster.sansio.wire.addresses import KnownAddresses

from .access import AccessArea, build_access
from .automation import build_automation
from .base import Area, Base
from .batches import build_batches
from .bus import build_bus
from .delivery import DeliveryArea, build_delivery
from .files import FilesArea, build_files
from .functions import build_functions
from .gateway import build_gateway, cores
from .jobs import JobsArea, build_jobs
from .keys import KeysArea, build_keys
from .minions import MinionsArea, build_minions
from .pillar import PillarArea, build_pillar
from .ports import PortServices, build_ports, keep_addresses, known_addresses
from .rotation_ping import ping_on_rotate
from .sharing import Sharing
from .status import build_status
from .web import WebArea, build_web
from .workers import WorkersArea, build_workers

DISK_THREADS = 8
SLOW_THREADS = 16


@dataclass(frozen=True)
class Substitutes:
    """What `tmaster.testing` puts in place of threads, processes and sockets."""

    threads: Threads | None = None
    workers: Workers | None = None
    ports: Callable[[Base, NetworkConfig, KnownAddresses], PortServices] = build_ports
    event_sockets: bool = True


@dataclass(frozen=True)
class Assembly:
    base: Base
    keys: KeysArea
    minions: MinionsArea
    files: FilesArea
    workers: WorkersArea
    jobs: JobsArea
    delivery: DeliveryArea
    access: AccessArea
    pillar: PillarArea
    web: WebArea
    sharing: Sharing
    ports: Sequence[PortServices]
    gateway: Gateway
    areas: Sequence[Area]
    services: Sequence[IService]


def assemble(config: Config, reactor: Any, substitutes: Substitutes) -> Assembly:
    base, pools = _build_base(config, reactor, substitutes.threads)
    addresses = known_addresses(config.network)
    ports = [substitutes.ports(base, one, addresses) for one in config.network.listeners]

    sharing = _build_sharing(base, substitutes.threads)
    keys = build_keys(base, sharing)
    minions = build_minions(base, keys.directory, sharing.minion_storage())
    files = build_files(base)
    workers = build_workers(base, substitutes.workers, files=files.server)
    jobs = build_jobs(base, keys.directory, minions.resources.owner_of, sharing.job_store())
    delivery = build_delivery(base, keys, minions, jobs, [one.outlet for one in ports], sharing)
    access = build_access(base, minions, jobs, delivery, workers, sharing.token_store(), sharing.peer_store())
    pillar = build_pillar(base, workers, files, minions, access)
    functions = build_functions(base, keys, minions, jobs, delivery, files, pillar, access, workers)
    ping_on_rotate(base, keys, access, sharing.is_leader)
    batches = build_batches(base, jobs.cache, access.operations, delivery.presence.connected, sharing.batch_files())
    automation = [
        build_status(base, keys, access, ports),
        batches,
        build_automation(base, workers, access.operations, pillar.renderer.render_file, jobs.cache, sharing.is_leader),
    ]
    web = build_web(base, keys, minions, jobs, delivery, access, lambda: _closed_ports(ports) + sharing.problems())
    fronts = [build_bus(base), web] if substitutes.event_sockets else [web]

    kept = keep_addresses(base, addresses)
    shared = sharing.connect(keys, minions, jobs, delivery, access, batches)
    areas = [
        shared,
        kept,
        keys,
        minions,
        files,
        workers,
        jobs,
        delivery,
        access,
        pillar,
        functions,
        *automation,
        *fronts,
    ]
    gateway, sign_ins = build_gateway(base, keys, delivery, addresses, areas)
    receiver = sharing.receiver(gateway, addresses)
    for one in ports:
        one.connect(receiver)
    services = [
        OrderedService("threads", *pools),
        OrderedService("storage", *shared.services, *keys.services, *minions.services, *jobs.services, *kept.services),
        OrderedService("fileserver", *files.services),
        OrderedService("workers", *workers.services, *pillar.services),
        keys.rotation_service,
        OrderedService("publish", *(one.publish for one in ports), *shared.listeners, *delivery.listeners),
        OrderedService("access", *access.services),
        MaintenanceService(reactor, [chore for area in areas for chore in area.chores], base.tasks, sharing.is_leader),
        OrderedService("automation", *(service for area in automation for service in area.services)),
        OrderedService(
            "listeners",
            *(service for area in fronts for service in area.listeners),
            sign_ins,
            *(one.request for one in ports),
            Lifecycle("last-call", stop=delivery.resender.settle_doubts),
            Lifecycle("closing", stop=sharing.closing),
        ),
    ]
    return Assembly(
        base,
        keys,
        minions,
        files,
        workers,
        jobs,
        delivery,
        access,
        pillar,
        web,
        sharing,
        ports,
        gateway,
        areas,
        services,
    )


def _build_sharing(base: Base, threads: Threads | None) -> Sharing:
    if base.config.cluster.database is None:
        return Sharing(base)
    try:
        from .cluster import Cluster
    except ImportError:
        problem = Problem("tmaster.database needs the extra `postgres`: pip install 'psycopg[binary]'")
        raise ConfigError([problem]) from None
    return Cluster(base, threads)


def _closed_ports(ports: Sequence[PortServices]) -> list[str]:
    return [f"the {one.transport} request port is closed" for one in ports if not one.request.running]


def _build_base(config: Config, reactor: Any, substitute: Threads | None) -> tuple[Base, list[ThreadPoolService]]:
    metrics = Metrics()
    sizes = {"crypto": cores(), "publishing": 1, "disk": DISK_THREADS, "slow": SLOW_THREADS}
    pools = {} if substitute else {name: ThreadPoolService(reactor, name, size) for name, size in sizes.items()}
    threads = {name: substitute or pools[name] for name in sizes}
    metrics.gauge(
        "thread_calls",
        "Calls that run in a thread or wait for one.",
        lambda: {(name,): pool.unfinished for name, pool in pools.items()},
        "pool",
    )
    base = Base(config, reactor, metrics, Tasks(reactor, metrics), EventBus(reactor, metrics), **threads)
    return base, list(pools.values())
