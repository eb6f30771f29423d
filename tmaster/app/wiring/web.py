"""The web port: the REST API, the console and the metrics."""

from collections.abc import Callable
from dataclasses import dataclass

from twisted.internet.interfaces import IProtocolFactory

from tmaster.automation.runs.control import RunControl
from tmaster.commands.runners.awaited import AwaitedRunners
from tmaster.config.model import Config
from tmaster.runtime.clock import wall_time
from tmaster.runtime.tasks import Chore

from .access import AccessArea
from .base import Area, Base
from .delivery import DeliveryArea
from .jobs import JobsArea
from .keys import KeysArea
from .minions import MinionsArea
from .record import RecordArea


@dataclass(kw_only=True)
class WebArea(Area):
    port: Callable[[], int | None] = lambda: None  # The one that is bound, once the master has started.


def build_web(
    base: Base,
    keys: KeysArea,
    minions: MinionsArea,
    jobs: JobsArea,
    delivery: DeliveryArea,
    access: AccessArea,
    runs: RunControl,
    record: RecordArea,
    awaited: AwaitedRunners,
    is_ready: Callable[[], list[str]],
) -> WebArea:
    """`is_ready` gives the reasons why the master is not."""
    config, process, clock, metrics = base.config.web, base.config.process, base.reactor, base.metrics
    if config.port is None:
        return WebArea()
    # twisted.web takes time and memory that a master without a web port should not spend.
    from tmaster.web.clients import Clients
    from tmaster.web.hooks import Hooks
    from tmaster.web.monitoring import SAMPLE_SECONDS, LoadHistory, Monitoring
    from tmaster.web.overview.jobs import JobOverview
    from tmaster.web.overview.key_listing import KeyOverview
    from tmaster.web.overview.minions import MinionOverview
    from tmaster.web.overview.record import RecordOverview
    from tmaster.web.pages import Pages
    from tmaster.web.resources import Endpoint, Responder
    from tmaster.web.run_page import RunPage
    from tmaster.web.runs import RunRoutes
    from tmaster.web.salt_api import SaltApi
    from tmaster.web.server import HttpServer, WebPort
    from tmaster.web.sessions import Cookies, Sessions
    from tmaster.web.streams import REVIEW_SECONDS, EventStreams

    operations, audit, ring = access.operations, access.audit, keys.directory
    # The masters of a cluster share their key and their sessions. Any other may share only its key.
    own = "" if base.config.cluster.database else f"{process.id} {process.cachedir}"
    cookies = Cookies(lambda: keys.master_fingerprint() + own)
    streams = EventStreams(
        config, base.config.bus.max_event_size, operations, access.logins, cookies, audit, base.events, clock, metrics
    )
    sessions, pages, history = (
        Sessions(access.logins, cookies, streams.close_for),
        Pages(config, base.disk),
        LoadHistory(metrics),
    )
    clients = Clients(base.config, operations, clock)
    hooks = Hooks(config, sessions, base.events, audit)
    monitoring = Monitoring(config, sessions, operations, metrics, history, is_ready)
    fleet = MinionOverview(
        config, process.id, operations, record.health, minions.data, minions.resolver, audit, base.slow
    )
    key_overview = KeyOverview(operations, ring, process.hash_type, audit, base.slow)
    ring.on_file_read(key_overview.key_changed)
    routes = [
        *sessions.routes(),
        *SaltApi(clients, sessions, operations, jobs.cache, base.slow, pages.front_page).routes(),
        *hooks.routes(),
        *streams.routes(),
        *monitoring.routes(),
        *fleet.routes(),
        *key_overview.routes(),
        *RunPage(clients, operations, jobs.cache, delivery.presence, base.slow).routes(),
        *RunRoutes(runs, clients).routes(),
        *JobOverview(operations, jobs.cache, record.runners, runs, awaited, audit, base.slow).routes(),
        *RecordOverview(operations, record.runners).routes(),
        *pages.routes(),
    ]
    responder = Responder(config, sessions, base.slow, clock, metrics)
    server = HttpServer(config, Endpoint(responder, routes), clock, base.tasks, metrics)
    port = WebPort(clock, server, _with_tls(base, server))

    def reload(new: Config) -> None:
        for part in (server, responder, monitoring, hooks, streams, fleet):
            part.reconfigure(new.web)
        clients.reconfigure(new)
        base.tasks.spawn("review-streams", streams.review(clock.seconds()))

    return WebArea(
        port=lambda: port.port,
        services=[port],
        chores=[
            Chore("sample-load", SAMPLE_SECONDS, lambda now: history.sample(wall_time(clock))),
            Chore("review-streams", REVIEW_SECONDS, streams.review),
        ],
        reloaders=[reload],
    )


def _with_tls(base: Base, server: IProtocolFactory) -> IProtocolFactory:
    if (tls := base.config.web.tls) is None:
        return server
    from twisted.protocols.tls import TLSMemoryBIOFactory

    from tmaster.transports.tls import ServerContexts

    wrapped = TLSMemoryBIOFactory(ServerContexts(tls), False, server, base.reactor)
    wrapped.noisy = False
    return wrapped
