"""The master as a tree of Twisted services, and the `twistd` plugin's entry points. See docs/embedding.md.

`assemble` is the plan of the whole master. Each `build_*` that it calls joins the classes of one area, in `app/wiring`.
"""

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from twisted.application.service import IService
from twisted.internet.defer import Deferred
from twisted.logger import Logger
from twisted.python import usage

from tmaster.access.operator import system_operator
from tmaster.app import preflight
from tmaster.app.accounts import account_to_become
from tmaster.app.wiring.access import build_access
from tmaster.app.wiring.automation import build_automation
from tmaster.app.wiring.base import Area, Base, build_base
from tmaster.app.wiring.bus import build_bus
from tmaster.app.wiring.delivery import build_delivery
from tmaster.app.wiring.files import build_files
from tmaster.app.wiring.functions import build_functions
from tmaster.app.wiring.gateway import build_gateway
from tmaster.app.wiring.jobs import build_jobs
from tmaster.app.wiring.keys import build_key_rotation, build_keys
from tmaster.app.wiring.minions import build_minions
from tmaster.app.wiring.parts import Parts, Substitutes
from tmaster.app.wiring.pillar import build_pillar
from tmaster.app.wiring.ports import PortServices, connect_ports, keep_addresses, known_addresses
from tmaster.app.wiring.record import build_record
from tmaster.app.wiring.runs import build_runs
from tmaster.app.wiring.status import build_status
from tmaster.app.wiring.stores import build_retention, file_stores
from tmaster.app.wiring.vault import build_vault
from tmaster.app.wiring.web import build_web
from tmaster.app.wiring.workers import build_workers
from tmaster.automation.ping_on_rotate import PingOnRotate
from tmaster.config.changes import Changes
from tmaster.config.model import Config
from tmaster.embedding.api import Api
from tmaster.embedding.awaiting import Reply
from tmaster.embedding.lifetime import RunState
from tmaster.embedding.reloading import ConfigSource, Reloader, Reloads, load
from tmaster.errors import ConfigError, Problem
from tmaster.fleet.delivery.resend import LastCall
from tmaster.fleet.minions.presence import Presence
from tmaster.maintenance import KeyRotationService, MaintenanceService
from tmaster.runtime.clock import install_steady_reactor
from tmaster.runtime.service import OrderedService
from tmaster.runtime.turns import Turns
from tmaster.sansio.wire.addresses import KnownAddresses
from tmaster.sansio.wire.peer import Outlet

if TYPE_CHECKING:
    from tmaster.app.wiring.cluster import Cluster  # It needs psycopg.

__all__ = ["MasterService", "Options", "makeService"]


class Options(usage.Options):
    synopsis = "[-c PATH]"
    optParameters: ClassVar = [["config", "c", None, "The config file, or the folder that holds `master`."]]

    def postOptions(self) -> None:
        install_steady_reactor()  # Now, since `twist` installs the default one before it calls `makeService`.


def makeService(options: Options) -> IService:
    from twisted.internet import reactor

    from tmaster.app.daemon.plugin import load_or_exit, run_as_daemon

    config = load_or_exit(options["config"])
    try:
        master = MasterService(config, reactor, _embedded=False)
    except ConfigError as error:
        raise SystemExit(f"tmaster cannot start:\n{error}") from None
    return run_as_daemon(config, options, master)


def assemble(config: Config, reactor: Any, substitutes: Substitutes | None = None) -> Parts:
    """Builds every part, from the bottom up, and starts nothing. Raises ConfigError."""
    substitutes = substitutes or Substitutes()
    base, thread_pools = build_base(config, reactor, substitutes.threads)

    # For each transport, the request and the publish protocol factory, each on its port.
    addresses = known_addresses(config.network)
    ports = [substitutes.ports(base, listener, addresses) for listener in config.network.listeners]
    outlets = [each.outlet for each in ports]

    # State lies in files, or in the database of a cluster.
    cluster = _cluster(base, substitutes, outlets, addresses) if config.cluster.database is not None else None
    stores = cluster.stores if cluster else file_stores(base)
    is_leader = cluster.link.is_leader if cluster else lambda: True

    # The fleet: its keys, its data, its jobs, and the way to it.
    keys = build_keys(base, stores)
    key_rotation: KeyRotationService = build_key_rotation(base, keys, cluster.secrets(keys) if cluster else None)
    minions = build_minions(base, stores, keys.directory)
    jobs = build_jobs(base, stores, keys.directory, minions.resources.owner_of)
    delivery = build_delivery(
        base,
        stores,
        keys,
        minions,
        jobs,
        outlets,
        presence=cluster.presence if cluster else Presence(outlets, base.metrics),
        rotate=key_rotation.rotate,
        is_leader=is_leader,
        shared_carrier=cluster.carrier if cluster else None,
    )

    # What minions and operators can ask for.
    files = build_files(base)
    workers = build_workers(base, substitutes.workers, files=files.server)
    access = build_access(base, stores, minions, jobs, delivery, workers)
    pillar = build_pillar(base, workers, files, minions, access)
    vault = build_vault(base, keys, minions, delivery, pillar, access, workers)
    functions = build_functions(
        base, keys, minions, jobs, delivery, files, pillar, access, workers, key_rotation.rotate
    )
    record = build_record(base, stores, keys, minions, jobs, delivery, pillar, access)
    status = build_status(base, keys, access, ports)

    # What the master does by itself.
    render, connected = pillar.service.render_file, delivery.presence.connected
    automation = build_automation(base, stores, workers, access.operations, render, jobs.cache, connected, is_leader)
    runs = build_runs(base, stores, jobs, delivery, access, workers, automation.custom_runners, is_leader)
    if config.keys.ping_on_rotate:
        user = config.process.user or "root"
        automation.services.insert(0, PingOnRotate(keys.fleet, access.operations, user, is_leader, base.tasks))

    # The ways in.
    bus = build_bus(base) if substitutes.event_sockets else Area()
    web = build_web(
        base,
        keys,
        minions,
        jobs,
        delivery,
        access,
        runs.control,
        record,
        functions.awaited,
        partial(_why_not_ready, ports, cluster),
    )
    state = [build_retention(stores), keys, minions, jobs, keep_addresses(base, addresses)]
    areas = [
        *state,
        files,
        workers,
        delivery,
        access,
        pillar,
        vault,
        functions,
        record,
        status,
        runs,
        automation,
        bus,
        web,
    ]
    gateway, authentications = build_gateway(base, keys, delivery, addresses, areas)
    receiver, shared = (
        cluster.connect(minions, delivery, access, automation.batches, gateway) if cluster else (gateway, Area())
    )
    areas.append(shared)
    admission = connect_ports(base, ports, receiver, addresses)

    # It starts from the top. It stops from the bottom, and each service waits for the one below.
    tree = [
        OrderedService("threads", *thread_pools),
        OrderedService("storage", *(cluster.joining if cluster else ()), *_services(*state)),
        *record.services,
        OrderedService("content", *_services(files, workers, pillar, vault)),
        key_rotation,
        # Above all that publishes, so that the job of a last reaction still goes out at a stop.
        OrderedService("publish", *(each.publish for each in ports), *_services(shared, delivery)),
        OrderedService("access", *access.services),
        MaintenanceService(reactor, [chore for area in areas for chore in area.chores], base.tasks, is_leader),
        OrderedService("automation", *_services(status, runs, automation)),
        OrderedService("listeners", *_services(bus, web)),
        OrderedService("requests", authentications, admission, *(each.request for each in ports)),
        LastCall(delivery.resender, delivery.attendance.close),
        *([cluster.closing] if cluster else ()),
    ]
    return Parts(
        tree=tree,
        reloaders=[reloader for area in areas for reloader in area.reloaders],
        base=base,
        keys=keys,
        minions=minions,
        jobs=jobs,
        delivery=delivery,
        access=access,
        pillar=pillar,
        runs=runs,
        record=record,
        web=web,
        ports=ports,
        gateway=gateway,
        receiver=receiver,
        cluster=cluster,
    )


class MasterService(OrderedService, Api):
    """A whole master, which runs once. It takes no signal, sets up no logging and changes no folder.

    `config` is the config file, its folder, or a mapping of what the file would hold. Raises ConfigError.
    """

    _log = Logger()

    def __init__(
        self, config: ConfigSource, reactor: Any, *, _parts: Parts | None = None, _embedded: bool = True
    ) -> None:
        config = load(config)
        parts = _parts or assemble(config, reactor)
        OrderedService.__init__(self, None, *parts.tree)  # A collection would refuse two masters of one name.
        Api.__init__(self, parts)
        self._embedded = _embedded  # Otherwise the daemon makes the folders and logs the warnings.
        self._stopping = Turns(1)
        self._reloads = Reloads(config, parts.reloaders, partial(assemble, reactor=reactor), parts.base.disk)
        parts.access.functions.add_runner("master.reload", self._reloads.runner)
        if _embedded:
            self.on_reload(self._log_warnings)

    @property
    def config(self) -> Config:
        return self._reloads.config

    def on_reload(self, reloader: Reloader) -> None:
        self._reloads.add(reloader)

    def privilegedStartService(self) -> None:
        """Binds the ports."""
        with self._starting():
            super().privilegedStartService()

    def startService(self) -> None:
        """Raises ConfigError for a taken port, an unusable folder or key, and the like."""
        with self._starting():
            if self._embedded:
                self._prepare()
            super().startService()
        self._lifetime.begin()

    def stopService(self) -> Deferred[None]:
        """Fires once nothing is left running. It may be called at any time, and again."""
        self._shut_down()
        stopped: Reply[None] = Reply()
        self._stopping.run(stopped.callback, None)
        return stopped

    def reload(self, config: ConfigSource | None = None) -> Deferred[Changes]:
        """Applies what can change live of that configuration, or of the file as it is now.

        With a ConfigError, the old one stays in force.
        """

        async def reload() -> Changes:
            self._parts.access.audit.allowed(self._operator if self._embedded else system_operator("SIGHUP"), "reload")
            return await self._reloads.run(config)

        return self._lifetime.call(reload)

    @contextlib.contextmanager
    def _starting(self) -> Iterator[None]:
        if (phase := self._lifetime.phase) is not RunState.NEW:
            advice = "" if phase is RunState.RUNNING else "; make a new MasterService"
            raise RuntimeError(f"this master {phase.value}{advice}")
        try:
            yield
        except OSError as error:
            explained = ConfigError(list(preflight.file_problems(self.config)) or [Problem(str(error))])
            self._shut_down(explained)
            raise explained from error
        except Exception as error:
            self._shut_down(error)
            raise

    def _prepare(self) -> None:
        from tmaster.app.daemon.process import prepare_folders

        if account := account_to_become(self.config.process.user):
            raise ConfigError([Problem(f"user: an embedded master cannot become {account.name!r}; start it as that")])
        self._log_warnings(self.config)
        if self.config.process.verify_env:
            prepare_folders(self.config.process, None)

    def _shut_down(self, failure: Exception | None = None) -> None:
        if not self._lifetime.is_over:
            self._stopping.acquire()
            self._lifetime.end(failure)
            super().stopService().addBoth(lambda _: self._stopping.release())

    def _log_warnings(self, config: Config) -> None:
        for warning in config.warnings:
            self._log.warn("{problem}", problem=warning)


def _cluster(base: Base, substitutes: Substitutes, outlets: Sequence[Outlet], addresses: KnownAddresses) -> "Cluster":
    try:
        from tmaster.app.wiring.cluster import Cluster
    except ImportError:
        problem = Problem("tmaster.database needs the extra `postgres`: pip install 'psycopg[binary]'")
        raise ConfigError([problem]) from None
    return Cluster(base, substitutes.threads, outlets, addresses)


def _services(*areas: Area) -> list[IService]:
    return [service for area in areas for service in area.services]


def _why_not_ready(ports: Sequence[PortServices], cluster: "Cluster | None") -> list[str]:
    closed = [f"the {each.transport} request port is closed" for each in ports if not each.request.running]
    return closed + (cluster.link.problems() if cluster else [])
