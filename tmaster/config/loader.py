"""From files or a mapping to a checked `Config`, with every mistake reported at once."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from tmaster.errors import ConfigError, Problem
from tmaster.sansio.salt_yaml import Where

from . import sdb
from .catalogue import Catalogue, read_catalogue
from .identity import master_id
from .installed_salt import find_salt
from .mistakes import OURS, check_digits, check_names, our_groups
from .model import Config, declared_options, sections
from .paths import derive_paths
from .schedule import JOB_KEYS, ScheduledJob
from .schema import BadValue, Option, options_of, suggestion, takes_null
from .sources import ABSENT, Sources, find, main_file
from .workers import WorkersConfig


def load_config(path: str | os.PathLike[str] | None = None) -> Config:
    """`path` is the main file, or the folder that holds `master`. Raises ConfigError."""
    sources = Sources(groups=our_groups(declared_options()))
    sources.read(main_file(path))
    return _build(sources)


def config_from_mapping(mapping: Mapping[str, Any]) -> Config:
    """`mapping` is what the file would hold; paths may be Path objects. Raises ConfigError."""
    sources = Sources(_plain(mapping))
    for option in ("include", "default_include"):
        if sources.values.get(option) and "conf_file" not in mapping:  # With it, this is another Config's `opts`.
            sources.error("only a configuration file can include others", (option,))
    return _build(sources)


def _build(sources: Sources) -> Config:
    catalogue = read_catalogue()
    declared = declared_options()
    given = _look_up_references(sources, declared)
    check_names(sources, given, declared, catalogue)
    given |= derive_paths(given)
    given |= _derived(sources, given)
    built = {name: _build_section(sources, given, section) for name, section in sections()}
    if sources.errors:
        raise ConfigError(_in_order(sources.errors))
    _check_schedule(sources, built["automation"].schedule)
    check_digits(sources, declared)
    opts = _opts(given, declared, catalogue)
    warnings, notes = _in_order(sources.warnings), _in_order(sources.notes)
    return Config(**built, opts=opts, source=sources.main, files_read=sources.files(), warnings=warnings, notes=notes)


def _look_up_references(sources: Sources, declared: Mapping[Where, Option]) -> dict[str, Any]:
    def failed(message: str, where: Where) -> None:
        # Custom modules may look up a reference in an option of their own for themselves.
        report = sources.error if where[:1] in declared or where[0] == OURS else sources.warn
        report(message, where)

    def salt() -> tuple[str, str]:
        workers = _build_section(sources, sources.values, WorkersConfig)
        return find_salt(workers) if workers else ("", "the options that name it have a mistake")

    return sdb.resolve(sources.values, salt, failed)


def _derived(sources: Sources, given: Mapping[str, Any]) -> dict[str, Any]:
    derived = {"id": master_id(given, str(given["root_dir"]))}
    derived["utils_dirs"] = given.get("utils_dirs") or [os.path.join(str(given["extension_modules"]), "utils")]
    if sources.main:
        derived |= {"conf_file": str(sources.main), "config_dir": given.get("config_dir") or str(sources.main.parent)}
    if given.get("environment") and not given.get("saltenv"):
        derived["saltenv"] = given["environment"]
    if isinstance(given.get("hash_type"), str):
        derived["hash_type"] = given["hash_type"].lower()
    for name in ("auto_accept", "open_mode"):
        # Salt takes nothing but a bare true for these two. A switch of masters must not open the door.
        if str(given.get(name)).strip().lower() in ("true", "yes", "on", "1") and given[name] is not True:
            sources.warn("is off, as in Salt: only an unquoted true turns it on", (name,))
            derived[name] = False
    return derived


def _build_section(sources: Sources, given: Mapping[str, Any], section: type[Any]) -> Any:
    values = {}
    for name, option in options_of(section):
        try:
            values[name] = parse_option(option, find(given, option.path))
        except BadValue as error:
            sources.error(error.message, (*option.path, *error.where))
    if len(values) < len(section.__dataclass_fields__):
        return None
    try:
        return section(**values)
    except BadValue as error:
        sources.error(error.message, error.where)


def parse_option(option: Option, value: Any) -> Any:
    if value is ABSENT or (value is None and not takes_null(option.parse)):
        return option.parse(option.default)
    try:
        return option.parse(value)
    except (OverflowError, RecursionError) as error:  # As `re` raises for an outsize pattern.
        raise BadValue(f"too large: {error}") from None


def _check_schedule(sources: Sources, jobs: Iterable[ScheduledJob]) -> None:
    for job in jobs:
        for entry, key in job.ignored:
            unknown = f"tmaster does not honour this setting{suggestion(key, JOB_KEYS)}"
            sources.warn("has no effect beside an interval" if key in JOB_KEYS else unknown, ("schedule", entry, key))


def _opts(given: Mapping[str, Any], declared: Mapping[Where, Option], catalogue: Catalogue) -> dict[str, Any]:
    ours = {path[0]: option for path, option in declared.items() if len(path) == 1}
    opts = dict(catalogue.defaults)
    opts |= {
        name: _plain(option.default) for name, option in ours.items() if name in opts and option.default is not None
    }
    for name, value in given.items():
        if value is not None or name not in opts or name not in ours or takes_null(ours[name].parse):
            opts[name] = value
    return opts | {"__role": "master"}


def _plain(value: Any) -> Any:
    """A copy, in the types that YAML gives."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _in_order(problems: Iterable[Problem]) -> tuple[Problem, ...]:
    return tuple(sorted(dict.fromkeys(problems), key=lambda problem: (problem.file or "", problem.line or 0)))
