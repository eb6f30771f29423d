"""Options: automation."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .schedule import ScheduledJob, parse_schedule
from .schema import (
    BadValue,
    anything,
    describe,
    flag,
    integer,
    list_of,
    map_of,
    maybe,
    number,
    option,
    path,
    text,
    within,
)


@dataclass(frozen=True)
class Rule:
    """The files to render for each event whose tag matches the glob."""

    tag: str
    files: tuple[str, ...]


@dataclass(frozen=True)
class EngineEntry:
    name: str
    module: str
    options: Mapping[str, Any] = field(repr=False)


def parse_rules(value: Any) -> tuple[Rule, ...]:
    entries = list_of(map_of(list_of(text)))(value)
    return tuple(Rule(tag, files) for entry in entries for tag, files in entry.items())


def _reactor(value: Any) -> tuple[Rule, ...] | Path:
    return path(value) if value and isinstance(value, str) else parse_rules(value)


def _engines(value: Any) -> tuple[EngineEntry, ...]:
    return tuple(engine for entry in list_of(_engine_entry)(value) for engine in entry)


def _engine_entry(entry: Any) -> list[EngineEntry]:
    if not isinstance(entry, str | Mapping):
        raise BadValue(f"expected an engine's name, or a map from it to its options; found {describe(entry)}")
    named = map_of(map_of(anything))({entry: None} if isinstance(entry, str) else entry)
    return [
        EngineEntry(
            name,
            within(text, options.get("engine_module", name), name, "engine_module"),
            {key: item for key, item in options.items() if key != "engine_module"},
        )
        for name, options in named.items()
    ]


def _class_name(value: Any) -> str:
    parts = text(value).split(".")
    if len(parts) < 2 or not all(part.isidentifier() for part in parts):
        raise BadValue(f"expected module.Class, found {value!r}")
    return text(value)


@dataclass(frozen=True)
class AutomationConfig:
    """Automation"""

    reactor: tuple[Rule, ...] | Path = option(
        [], _reactor, "Reactions: a list of `tag glob: [files]`, or the name of a file that holds one.", live=True
    )
    reactor_worker_hwm: int = option(
        10_000, integer(1), "Events that may wait for the same reaction files. More are dropped.", live=True
    )
    reactor_worker_threads: int = option(
        10, integer(1), "Runner and wheel calls that the same reaction files may have running.", live=True
    )
    schedule: tuple[ScheduledJob, ...] = option(
        {}, parse_schedule, "Runners that the master starts in time.", live=True
    )
    schedule_returner: tuple[str, ...] = option(
        [], list_of(text), "Returners that get the result of every scheduled job.", live=True
    )
    engines: tuple[EngineEntry, ...] = option([], _engines, "Engines, each kept running in a process of its own.")
    ext_processes: tuple[str, ...] = option(
        [], list_of(_class_name), "Classes, as `module.Class`, each kept running in a process of its own."
    )
    event_return: tuple[str, ...] = option("", list_of(text), "Returners that store events.")
    event_return_queue: int = option(0, integer(0, 50_000), "Events to collect before they are stored.")
    event_return_queue_max_seconds: float = option(
        0, number(), "Seconds after which collected events are stored anyway. 0 is never."
    )
    event_return_whitelist: tuple[str, ...] = option([], list_of(text), "If set, only tags that match are stored.")
    event_return_blacklist: tuple[str, ...] = option([], list_of(text), "Tags that match are not stored.")
    master_job_cache: str = option(
        "local_cache", text, "A returner that gets every job and return. The local job cache is kept too."
    )
    ext_job_cache: str | None = option("", maybe(text), "A returner that gets every job, and to which minions return.")
    master_stats: bool = option(False, flag, "Fire `salt/stats/tmaster` with each command's count and mean time.")
    master_stats_event_iter: float = option(60, number(0.1), "Seconds between those events.")
