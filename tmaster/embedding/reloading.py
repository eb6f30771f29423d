"""A reload: all that can change live is applied or none of it, and nothing else is.

1. In a thread, the configuration is loaded, and a whole master is built from it and dropped, to find its mistakes.
2. Each option that needs a restart keeps its running value, and that mixture is checked likewise.
3. In one turn of the reactor, every reloader gets it. If one fails, those before it get the old one back.
"""

import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from twisted.internet.defer import Deferred, DeferredList
from twisted.logger import Logger

from tmaster.automation.reactor.rules import read_rules
from tmaster.config.changes import Changes, compare
from tmaster.config.loader import config_from_mapping, load_config
from tmaster.config.model import Config, sections
from tmaster.config.paths import derive_paths
from tmaster.config.schema import BadValue, options_of
from tmaster.errors import ConfigError, Problem, TmasterError
from tmaster.runtime.threads import Threads
from tmaster.runtime.turns import Turns
from tmaster.sansio.targeting.target import Target

ConfigSource = Config | Mapping[str, Any] | str | os.PathLike[str]
Reloader = Callable[[Config], object]

_log = Logger()


def load(source: ConfigSource) -> Config:
    if isinstance(source, Config):
        return source
    return config_from_mapping(source) if isinstance(source, Mapping) else load_config(source)


class Reloads:
    """`config` is the configuration in force."""

    def __init__(
        self, config: Config, reloaders: Sequence[Reloader], build: Callable[[Config], object], disk: Threads
    ) -> None:
        self.config = config
        self._reloaders = list(reloaders)
        self._build = build
        self._disk = disk
        self._turns = Turns(1)

    def add(self, reloader: Reloader) -> None:
        self._reloaders.append(reloader)

    async def run(self, source: ConfigSource | None) -> Changes:
        async with self._turns:
            source = self.config.source if source is None else source
            if source is None:
                raise ConfigError([Problem("this master was not configured from a file")])
            new, changes = await self._disk.run(self._read, source)
            settled = _apply(self._reloaders, self.config, new)
            self.config = new
            await settled
        _log.info("reloaded; applied: {names}", names=", ".join(changes.applied) or "no changed setting")
        if changes.need_restart:
            _log.warn("these settings need a restart: {names}", names=", ".join(changes.need_restart))
        return changes

    async def runner(self) -> dict[str, list[str]]:
        changes = await self.run(None)
        return {"applied": list(changes.applied), "needs_restart": list(changes.need_restart)}

    def _read(self, source: ConfigSource) -> tuple[Config, Changes]:
        new = load(source)
        _check(self.config, new, self._build)
        changes = compare(self.config, new)
        if changes.need_restart:
            new = _in_force(self.config, new, changes.need_restart)
            _check(self.config, new, self._build)
        return new, changes


def _in_force(running: Config, written: Config, need_restart: Sequence[str]) -> Config:
    """What was written, but with the running value of each option that needs a restart, also in `opts`."""
    changed: dict[str, Any] = {}
    opts = {**written.opts, **{name: running.opts[name] for name in derive_paths({}) if name in running.opts}}
    for name, section in sections():
        kept = {}
        for field, option in options_of(section):
            if ".".join(option.path) in need_restart:
                kept[field] = getattr(getattr(running, name), field)
                opts = _with_old_value(opts, running.opts, option.path)
        try:
            changed[name] = dataclasses.replace(getattr(written, name), **kept)
        except BadValue as error:
            raise ConfigError([Problem(f"this change needs a restart: {error.message}")]) from None
    return dataclasses.replace(written, opts=opts, **changed)


def _check(running: Config, config: Config, build: Callable[[Config], object]) -> None:
    """Raises ConfigError for what loading cannot find. It blocks, and changes nothing."""
    # A master starts with these faults, as Salt's does. A reload must not bring in new ones.
    known = set(_faults(running))
    problems = [Problem(fault) for fault in _faults(config) if fault not in known]
    try:
        build(config)  # Each area checks its own options as it is built.
    except ConfigError as error:
        problems += error.problems
    if problems:
        raise ConfigError(problems)


def _apply(reloaders: Sequence[Reloader], running: Config, new: Config) -> Deferred[Any]:
    """All at once. If one reloader fails, those that have seen the new configuration get the old one back.

    The result fires when the work that they have left to threads is done.
    """
    results = []
    for count, reloader in enumerate(reloaders, 1):
        try:
            results.append(reloader(new))
        except Exception as error:
            for undo in reloaders[:count]:
                with _log.failuresHandled("the old configuration was not wholly restored"):
                    undo(running)
            if isinstance(error, TmasterError | OSError) and not isinstance(error, ConfigError):
                raise ConfigError([Problem(str(error))]) from None
            raise
    return DeferredList([result for result in results if isinstance(result, Deferred)])


def _with_old_value(new: Any, old: Any, path: Sequence[str]) -> dict[str, Any]:
    new, old = (dict(each) if isinstance(each, Mapping) else {} for each in (new, old))
    name, *deeper = path
    if deeper:
        new[name] = _with_old_value(new.get(name), old.get(name), deeper)
    elif name in old:
        new[name] = old[name]
    else:
        new.pop(name, None)
    result: dict[str, Any] = new
    return result


def _faults(config: Config) -> Iterator[str]:
    for name in config.minions.nodegroups:
        try:
            Target(name, "nodegroup").parse(config.minions.nodegroups)
        except TmasterError as error:
            yield f"nodegroups.{name}: {error}"
    if isinstance(config.automation.reactor, Path):
        try:
            read_rules(config.automation.reactor)
        except TmasterError as error:
            yield f"reactor: {error}"
