"""Pillar, master tops and the rendering of single files."""

from dataclasses import dataclass
from functools import partial

from tmaster.access.worker_calls import WorkerCalls
from tmaster.commands.requests.pillar import pillar_commands
from tmaster.commands.runners.pillar import PillarRunners
from tmaster.config.model import Config
from tmaster.content.fileserver.server import FileServer, split_url
from tmaster.content.pillar.cache import PillarCache
from tmaster.content.pillar.embedded import EmbeddedPillars
from tmaster.content.pillar.gpg import Decrypter
from tmaster.content.pillar.grains import GrainGuard
from tmaster.content.pillar.service import PillarService
from tmaster.errors import ConfigError, Problem
from tmaster.runtime.tasks import Chore
from tmaster.worker.render.sources import sls_name

from .access import AccessArea
from .base import Area, Base
from .files import FilesArea
from .minions import MinionsArea
from .workers import WorkersArea

_SWEEP_SECONDS = 600


@dataclass(kw_only=True)
class PillarArea(Area):
    service: PillarService
    embedded: EmbeddedPillars


def build_pillar(
    base: Base, workers: WorkersArea, files: FilesArea, minions: MinionsArea, access: AccessArea | None = None
) -> PillarArea:
    """Without `access` there are no `pillar` runners, and templates can call no runner."""
    config, pool = base.config, workers.workers
    check_pillar(config)
    folder = config.process.cachedir / "pillar_cache"
    cache = PillarCache(config.pillar, folder, base.events, base.reactor, base.disk, base.tasks)
    service = PillarService(
        config,
        workers=pool,
        guard=GrainGuard(config.pillar, minions.data, base.events, base.metrics),
        cache=cache,
        data=minions.data,
        events=base.events,
        clock=base.reactor,
        metrics=base.metrics,
    )
    embedded = EmbeddedPillars(pool, base.sources)
    pool.serve("ext_pillar", embedded.answer)
    pool.serve("gpg", Decrypter(base.slow).answer)
    pool.serve("file", lambda asked: files.server.read(*split_url(asked["url"], asked["env"])))
    pool.serve("sls_names", partial(_sls_names, files.server))
    pool.serve("git_trees", lambda asked: files.git_pillar.trees(**asked))
    if access:
        PillarRunners(service).register(access.functions)
        pool.serve("runner", WorkerCalls(access.operations, base.events).run_for_template)

    return PillarArea(
        service=service,
        embedded=embedded,
        chores=[Chore("pillar-cache", _SWEEP_SECONDS, cache.sweep)],
        minion_commands=pillar_commands(service),
        reloaders=[service.reconfigure],
    )


def check_pillar(config: Config) -> None:
    if config.pillar.pinned_grains and not config.minions.minion_data_cache:
        raise ConfigError([Problem("tmaster.pillar.pinned_grains needs minion_data_cache, which keeps the pins")])


async def _sls_names(server: FileServer, env: str) -> list[str]:
    return sorted(sls_name(path) for path in (await server.listing(env)).files if path.endswith(".sls"))
