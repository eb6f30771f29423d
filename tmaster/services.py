"""The plugin's entry points, and the master as a service for other Twisted applications."""

import os
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from twisted.application.service import IService
from twisted.internet.defer import Deferred, DeferredLock
from twisted.logger import Logger
from twisted.python import usage

from tmaster.config.changes import Changes, compare
from tmaster.config.loader import config_from_mapping, load_config
from tmaster.config.model import Config
from tmaster.errors import ConfigError, Problem
from tmaster.runtime.service import OrderedService
from tmaster.wiring.assembly import Substitutes, assemble
from tmaster.wiring.files import check_files
from tmaster.wiring.pillar import check_pillar


class Options(usage.Options):
    synopsis = "[-c PATH]"
    optParameters: ClassVar = [["config", "c", None, "The config file, or the folder that holds `master`."]]


def makeService(options: Options) -> IService:
    from twisted.internet import reactor

    from tmaster.daemon.plugin import load_or_exit, run_as_daemon

    config = load_or_exit(options["config"])
    try:
        master = MasterService(config, reactor)
    except ConfigError as error:
        raise SystemExit(f"tmaster cannot start:\n{error}") from None
    return run_as_daemon(config, options, master)


class MasterService(OrderedService):
    """A whole master. It takes no signal, sets up no logging and changes no folder."""

    _log = Logger()

    def __init__(
        self,
        config: Config | Mapping[str, Any] | str | os.PathLike[str],
        reactor: Any,
        *,
        _substitutes: Substitutes | None = None,
    ) -> None:
        if not isinstance(config, Config):
            config = config_from_mapping(config) if isinstance(config, Mapping) else load_config(config)
        self.config = self._started_with = config
        self._parts = assemble(config, reactor, _substitutes or Substitutes())
        self._reloading = DeferredLock()
        self.reloaders: list[Callable[[Config], object]] = [
            reloader for area in self._parts.areas for reloader in area.reloaders
        ]
        self._parts.access.functions.add_runner("master.reload", self._reload_for_operator)
        super().__init__("tmaster", *self._parts.services)

    def reload(self) -> Deferred[Changes]:
        """Reads the config file again and applies what can change live. A ConfigError leaves the old one in force."""
        return self._reloading.run(self._reload)

    async def _reload_for_operator(self) -> dict[str, list[str]]:
        changes = await self.reload()
        return {"applied": list(changes.applied), "needs_restart": list(changes.need_restart)}

    async def _reload(self) -> Changes:
        if self.config.source is None:
            raise ConfigError([Problem("this master was not configured from a file")])
        new = await self._parts.base.disk.run(load_config, self.config.source)
        check_files(new)
        check_pillar(new)
        changes = Changes(compare(self.config, new).applied, compare(self._started_with, new).need_restart)
        self.config = new
        for reloader in self.reloaders:
            reloader(new)
        self._log.info("reloaded; applied: {names}", names=", ".join(changes.applied) or "no changed setting")
        if changes.need_restart:
            self._log.warn("these settings need a restart: {names}", names=", ".join(changes.need_restart))
        return changes
