"""From files or a mapping to a checked `Config`, with every mistake reported at once."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from tmaster.errors import ConfigError, Problem

from . import sdb
from .catalogue import Catalogue, Effect, read_catalogue
from .identity import master_id
from .model import Config, sections
from .paths import derive_paths
from .salt_yaml import Where
from .schema import BadValue, Option, describe, options_of
from .sources import Sources, main_file

_OURS = "tmaster"
_ABSENT = object()


def load_config(path: str | os.PathLike[str] | None = None) -> Config:
    """`path` is the main file, or the folder that holds `master`. Raises ConfigError."""
    sources = Sources()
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
    declared = {option.path: option for _, section in sections() for _, option in options_of(section)}
    given = _look_up_references(sources, declared)
    _check_our_names(sources, given.get(_OURS), (_OURS,), declared)
    _check_salt_names(sources, given, declared, catalogue)
    given |= derive_paths(given)
    given |= _derived(sources, given)
    built = {name: _build_section(sources, given, section) for name, section in sections()}
    if sources.errors:
        raise ConfigError(_in_order(sources.errors))
    opts = _opts(given, declared, catalogue)
    warnings = _in_order(sources.warnings)
    return Config(**built, opts=opts, source=sources.main, files_read=sources.files(), warnings=warnings)


def _look_up_references(sources: Sources, declared: Mapping[Where, Option]) -> dict[str, Any]:
    def failed(message: str, where: Where) -> None:
        # A reference must never be taken for the password that it stands for. Site code may look up its own.
        report = sources.error if where[:1] in declared or where[0] == _OURS else sources.warn
        report(message, where)

    resolved: dict[str, Any] = sdb.resolve(sources.values, sources.values, failed)
    return resolved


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
            values[name] = parse_option(option, _find(given, option.path))
        except BadValue as error:
            sources.error(error.message, (*option.path, *error.where))
    if len(values) < len(section.__dataclass_fields__):
        return None
    try:
        return section(**values)
    except BadValue as error:
        sources.error(error.message, error.where)


def parse_option(option: Option, value: Any) -> Any:
    if value is _ABSENT or (value is None and not _takes_null(option)):
        return option.parse(option.default)
    try:
        return option.parse(value)
    except (OverflowError, RecursionError) as error:  # As `re` raises for an outsize pattern.
        raise BadValue(f"too large: {error}") from None


def _takes_null(option: Option) -> bool:
    try:
        return option.parse(None) is None
    except BadValue:
        return False


def _find(values: Any, path: Where) -> Any:
    for step in path:
        if not isinstance(values, dict) or step not in values:
            return _ABSENT
        values = values[step]
    return values


def _check_our_names(sources: Sources, group: Any, where: Where, declared: Mapping[Where, Option]) -> None:
    if group is None or where in declared:
        return
    if not isinstance(group, dict):
        sources.error(f"expected a map, found {describe(group)}", where)
        return
    ours = [path for path in declared if path[0] == _OURS]
    known = {path[len(where)] for path in ours if path[: len(where)] == where}
    for name, value in group.items():
        if name in known:
            _check_our_names(sources, value, (*where, name), declared)
        elif meant := _nearest(name, known, 0.7) or _elsewhere(name, ours):
            sources.error(f"no such option; did you mean {meant}?", (*where, name))
        else:
            sources.error(f"no such option; there are {', '.join(sorted(known))}", (*where, name))


def _elsewhere(name: object, ours: Iterable[Where]) -> str | None:
    """Where an option of this name belongs, for one that is indented wrongly."""
    return next((".".join(path) for path in ours if name in (path[-1], ".".join(path), ".".join(path[1:]))), None)


def _check_salt_names(
    sources: Sources, given: Mapping[str, Any], declared: Mapping[Where, Option], catalogue: Catalogue
) -> None:
    honoured = {path[0] for path in declared} | {_OURS}
    for name, value in given.items():
        effect = catalogue.effects.get(name)
        if name in honoured or effect is Effect.QUIET:
            continue
        if effect is None:
            # Unknown names are allowed: sites keep their own settings and profiles here.
            if str(name).startswith(f"{_OURS}."):
                sources.error(f"write this as nested maps under `{_OURS}:`", (name,))
            elif str(name).startswith("\xa0"):  # Pasted from a web page, it has fallen out of the option above it.
                sources.error("this line is indented with no-break spaces; use plain ones", (name,))
            elif meant := _nearest(name, honoured | catalogue.effects.keys(), 0.85):
                sources.warn(f"not an option of Salt's or tmaster's; did you mean {meant}?", (name,))
        elif catalogue.is_default(name, value):
            continue
        elif effect is Effect.REFUSES:
            sources.error("tmaster does not honour this option, and will not start without its protection", (name,))
        else:
            sources.warn("tmaster does not honour this option", (name,))


def _nearest(name: object, known: Iterable[str], likeness: float) -> str | None:
    import difflib

    return next(iter(difflib.get_close_matches(str(name)[:100].lower(), sorted(known), 1, likeness)), None)


def _opts(given: Mapping[str, Any], declared: Mapping[Where, Option], catalogue: Catalogue) -> dict[str, Any]:
    ours = {path[0]: option for path, option in declared.items() if len(path) == 1}
    opts = dict(catalogue.defaults)
    opts |= {
        name: _plain(option.default) for name, option in ours.items() if name in opts and option.default is not None
    }
    for name, value in given.items():
        if value is not None or name not in opts or name not in ours or _takes_null(ours[name]):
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
