"""A reload: all that can change live is applied or none of it, and nothing else is."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from twisted.internet.defer import Deferred, DeferredList
from twisted.logger import Logger

from tmaster.automation.reactor.rules import read_rules
from tmaster.config.model import Config, sections
from tmaster.config.paths import derive_paths
from tmaster.config.schema import BadValue, options_of
from tmaster.errors import ConfigError, Problem, TmasterError
from tmaster.sansio.targeting.target import Target

Reloader = Callable[[Config], object]

_log = Logger()


def in_force(running: Config, written: Config, need_restart: Sequence[str]) -> Config:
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


def check(running: Config, config: Config, build: Callable[[Config], object]) -> None:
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


def apply(reloaders: Sequence[Reloader], running: Config, new: Config) -> Deferred[Any]:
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
