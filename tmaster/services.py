"""The plugin's entry points, and the master as a service for other Twisted applications. See docs/embedding.md."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from inspect import isawaitable
from typing import Any, ClassVar

from twisted.application.service import IService, IServiceCollection, Service
from twisted.internet.defer import Deferred
from twisted.logger import Logger
from twisted.python import usage

from tmaster.access.auth.operator import system_operator
from tmaster.app import preflight
from tmaster.app.accounts import account_to_become
from tmaster.app.wiring.assembly import Substitutes, assemble
from tmaster.config.changes import Changes, compare
from tmaster.config.loader import config_from_mapping, load_config
from tmaster.config.model import Config
from tmaster.embedding import reloading
from tmaster.embedding.api import Api
from tmaster.embedding.awaiting import Reply
from tmaster.embedding.lifetime import RunState
from tmaster.errors import ConfigError, Problem
from tmaster.runtime.service import OrderedService
from tmaster.runtime.turns import Turns

__all__ = ["MasterService", "Options", "makeService"]

ConfigSource = Config | Mapping[str, Any] | str | os.PathLike[str]


class Options(usage.Options):
    synopsis = "[-c PATH]"
    optParameters: ClassVar = [["config", "c", None, "The config file, or the folder that holds `master`."]]


def makeService(options: Options) -> IService:
    from twisted.internet import reactor

    from tmaster.app.daemon.plugin import load_or_exit, run_as_daemon

    config = load_or_exit(options["config"])
    try:
        master = MasterService(config, reactor, _embedded=False)
    except ConfigError as error:
        raise SystemExit(f"tmaster cannot start:\n{error}") from None
    return run_as_daemon(config, options, master, master._parts.base.metrics)


class MasterService(OrderedService, Api):
    """A whole master, which runs once. It takes no signal, sets up no logging and changes no folder.

    `config` is the config file, its folder, or a mapping of what the file would hold. Raises ConfigError.
    """

    _log = Logger()

    def __init__(
        self, config: ConfigSource, reactor: Any, *, _substitutes: Substitutes | None = None, _embedded: bool = True
    ) -> None:
        self.config = _load(config)
        self._embedded = _embedded  # Otherwise the daemon makes the folders and logs the warnings.
        Api.__init__(self, assemble(self.config, reactor, _substitutes or Substitutes()))
        OrderedService.__init__(self, "tmaster", *self._parts.services)
        self.name = None  # A collection refuses two services of one name.
        self.reloaders: list[reloading.Reloader] = [each for area in self._parts.areas for each in area.reloaders]
        self._reloading = Turns(1)
        self._stopping = Turns(1)
        self._parts.access.functions.add_runner("master.reload", self._reload_for_operator)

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
            return await self._reload(config)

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
            Deferred.fromCoroutine(self._stop()).addBoth(lambda _: self._stopping.release())

    async def _stop(self) -> None:
        bound = [each for each in _leaves(self) if _binds_early(each) and not each.running]
        await super().stopService()
        for service in bound:
            with self._log.failuresHandled("{service} did not stop cleanly", service=service.name):
                if isawaitable(stopping := service.stopService()):
                    await stopping

    async def _reload_for_operator(self) -> dict[str, list[str]]:
        changes = await self._reload(None)
        return {"applied": list(changes.applied), "needs_restart": list(changes.need_restart)}

    async def _reload(self, source: ConfigSource | None) -> Changes:
        async with self._reloading:
            source = self.config.source if source is None else source
            if source is None:
                raise ConfigError([Problem("this master was not configured from a file")])
            new, changes = await self._parts.base.disk.run(self._read_anew, source)
            settled = reloading.apply(self.reloaders, self.config, new)
            self.config = new
            await settled
        if self._embedded:
            self._log_warnings(new)
        self._log.info("reloaded; applied: {names}", names=", ".join(changes.applied) or "no changed setting")
        if changes.need_restart:
            self._log.warn("these settings need a restart: {names}", names=", ".join(changes.need_restart))
        return changes

    def _read_anew(self, source: ConfigSource) -> tuple[Config, Changes]:
        written, reactor = _load(source), self._parts.base.reactor
        reloading.check(self.config, written, reactor)
        changes = compare(self.config, written)
        if not changes.need_restart:
            return written, changes
        new = reloading.in_force(self.config, written, changes.need_restart)
        reloading.check(self.config, new, reactor)
        return new, changes

    def _log_warnings(self, config: Config) -> None:
        for warning in config.warnings:
            self._log.warn("{problem}", problem=warning)


def _load(config: ConfigSource) -> Config:
    if isinstance(config, Config):
        return config
    return config_from_mapping(config) if isinstance(config, Mapping) else load_config(config)


def _leaves(service: Any) -> Iterator[Any]:
    if not IServiceCollection.providedBy(service):
        yield service
        return
    for child in service:
        yield from _leaves(child)


def _binds_early(service: object) -> bool:
    """Such a service may hold a port without ever having run."""
    return getattr(type(service), "privilegedStartService", None) is not Service.privilegedStartService
