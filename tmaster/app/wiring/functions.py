"""The native runners and wheel functions."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from tmaster.automation.returner_jobs import ReturnerJobs
from tmaster.commands.runners.auth import AuthRunners
from tmaster.commands.runners.awaited import AwaitedRunners
from tmaster.commands.runners.banks import BankRunners
from tmaster.commands.runners.cache import CacheRunners
from tmaster.commands.runners.config import ConfigRunners
from tmaster.commands.runners.diagnostics import DiagnosticRunners, error
from tmaster.commands.runners.event import EventRunners
from tmaster.commands.runners.execute import execute
from tmaster.commands.runners.fileserver import FileServerRunners
from tmaster.commands.runners.fleet import FleetRunners
from tmaster.commands.runners.held import HeldRunners
from tmaster.commands.runners.jobs import JobRunners
from tmaster.commands.runners.manage import ManageRunners
from tmaster.commands.runners.mine import MineRunners
from tmaster.commands.runners.pillar_diff import PillarDiffRunner
from tmaster.commands.runners.rekey import RekeyRunners
from tmaster.commands.runners.saltutil import SyncRunners
from tmaster.commands.wheel.config import ConfigWheel
from tmaster.commands.wheel.key import KeyWheel
from tmaster.commands.wheel.key_pairs import KeyPairWheel
from tmaster.commands.wheel.roots import RootsWheel
from tmaster.config.model import Config

from .access import AccessArea
from .base import Area, Base
from .delivery import DeliveryArea
from .files import FilesArea
from .jobs import JobsArea
from .keys import KeysArea
from .minions import MinionsArea
from .pillar import PillarArea
from .workers import WorkersArea


@dataclass(kw_only=True)
class FunctionsArea(Area):
    awaited: AwaitedRunners


class LiveConfig:
    """For the functions that show or follow the configuration in force."""

    def __init__(self, config: Config) -> None:
        self._config = config

    def current(self) -> Config:
        return self._config

    def reconfigure(self, config: Config) -> None:
        self._config = config


def build_functions(
    base: Base,
    keys: KeysArea,
    minions: MinionsArea,
    jobs: JobsArea,
    delivery: DeliveryArea,
    files: FilesArea,
    pillar: PillarArea,
    access: AccessArea,
    workers: WorkersArea,
    rotate: Callable[[], Awaitable[object]],
) -> FunctionsArea:
    config, process, functions = base.config, base.config.process, access.functions
    private = (process.pki_dir, process.cachedir)
    live = LiveConfig(config)
    external = config.automation.ext_job_cache or config.automation.master_job_cache
    job_runners = JobRunners(jobs.cache, partial(ReturnerJobs, workers.site), external, config.bus.max_event_size)
    base.events.subscribe(job_runners.runner_event, "salt/run/")
    awaited = AwaitedRunners(
        jobs.cache, keys.directory, delivery.dispatcher, delivery.held, access.operations.running_function, base.reactor
    )
    for module in (
        awaited,
        job_runners,
        AuthRunners(access.logins),
        CacheRunners(minions.resolver, minions.data, minions.mine, pillar.service),
        ConfigRunners(live.current),
        DiagnosticRunners(base.reactor),
        EventRunners(base.events),
        FileServerRunners(files.server, files.git_pillar),
        FleetRunners(keys.directory, delivery.presence, minions.resolver, minions.resources),
        HeldRunners(delivery.held),
        ManageRunners(keys.directory, delivery.presence),
        MineRunners(minions.mine, process.id),
        PillarDiffRunner(live.current, pillar.service, files.git_pillar, minions.resolver, base.disk),
        RekeyRunners(config, keys.succession, keys.directory, rotate, base.disk),
        SyncRunners(live.current, files.server, base.disk),
        ConfigWheel(live.current, base.slow),
        KeyWheel(keys.directory, keys.master_public_pem, process.pki_dir, process.hash_type, base.disk),
        KeyPairWheel(
            config.keys, keys.directory, keys.master_public_pem, process.pki_dir, process.hash_type, base.slow
        ),
        RootsWheel("file_roots", lambda: live.current().files.file_roots, private, mode=0o644),
        RootsWheel("pillar_roots", lambda: live.current().pillar.pillar_roots, private, mode=0o640),
    ):
        module.register(functions)
    if config.opts.get("cache") == "localfs":  # Any other is Salt's to reach.
        BankRunners(process.cachedir, minions.data, base.disk).register(functions)
    functions.add_runner("salt.execute", execute)
    functions.add_wheel("error.error", error)
    functions.add_wheel("minions.connected", lambda: sorted(delivery.presence.connected()))
    return FunctionsArea(awaited=awaited, reloaders=[live.reconfigure])
