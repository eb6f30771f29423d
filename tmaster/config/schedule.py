"""The entries of the option `schedule`."""

import datetime
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from .schema import BadValue, Parser, describe, flag, integer, list_of, map_of, number, suggestion, text, within

_UNITS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400}
_SHARED = ("enabled", "splay", "skip_function", "skip_during_range")  # Beside the jobs, these count for all of them.
# For suggestions.
JOB_KEYS = (
    *(*_UNITS, *_SHARED, "function", "args", "kwargs", "name", "cron", "when", "once", "once_fmt", "run_on_start"),
    *("maxrunning", "jid_include", "after", "until", "range", "run_after_skip_range", "returner", "metadata"),
    *("return_config", "return_kwargs", "dry_run", "run_explicit", "skip_explicit", "return_job"),
)
_SOME_DAY = datetime.datetime(2000, 1, 1)


@dataclass(frozen=True)
class Period:
    """Moments are kept as text, since one like `5pm` depends on the day."""

    start: str
    end: str
    invert: bool = False


@dataclass(frozen=True)
class ScheduledJob:
    name: str
    function: str
    args: tuple[Any, ...] = field(repr=False)
    kwargs: Mapping[str, Any] = field(repr=False)
    interval: float  # Exactly one of these three is set.
    cron: str
    when: tuple[str, ...]
    enabled: bool
    run_on_start: bool
    splay: tuple[float, float]
    maxrunning: int  # 0 is no limit.
    after: str
    until: str
    range: Period | None
    skip_during_range: Period | None
    skip_function: str
    run_after_skip_range: bool
    run_explicit: tuple[str, ...]
    skip_explicit: tuple[str, ...]
    return_job: bool
    returners: tuple[str, ...]
    for_returners: Mapping[str, Any] = field(repr=False)
    ignored: tuple[tuple[str, str], ...]  # The entry and the key of each setting that has no effect.


def parse_schedule(value: Any) -> tuple[ScheduledJob, ...]:
    entries = dict(map_of(lambda entry: entry)(value))
    shared = {key: entries.pop(key) for key in _SHARED if key in entries}
    for key, parse in zip(_SHARED, (flag, _splay, text, _period), strict=True):
        if shared.get(key) is not None:
            within(parse, shared[key], key)
    return tuple(within(partial(_job, name, shared), entry, name) for name, entry in entries.items())


def moment(words: str, today: datetime.datetime) -> datetime.datetime:
    """What the text leaves out is taken from the start of `today`, the zone included."""
    from dateutil import parser

    return parser.parse(words, default=today.replace(hour=0, minute=0, second=0, microsecond=0, fold=0))


def _job(name: str, shared: Mapping[str, Any], entry: Any) -> ScheduledJob:
    if not isinstance(entry, Mapping):
        raise BadValue(f"expected a map, found {describe(entry)}")
    left = {key: item for key, item in {**shared, **entry}.items() if item is not None}

    def take(key: str, parse: Parser[Any], default: Any) -> Any:
        return within(parse, left.pop(key), key) if key in left else default

    function = take("function", _runner, "") or take("func", _runner, "") or take("fun", _runner, "")
    interval = sum(take(unit, number(), 0) * seconds for unit, seconds in _UNITS.items())
    once_format = take("once_fmt", text, "%Y-%m-%dT%H:%M:%S")
    cron, when, once = "", (), ()
    if not interval:  # As in Salt, an interval wins. The others are then left over, and named in a warning.
        cron, when = take("cron", _cron, ""), take("when", list_of(_moment), ())
        once = take("once", lambda once: (_once(once, once_format),), ())
    if not function:
        raise _lacking("a scheduled job needs a `function`", left)
    if sum(map(bool, (interval, cron, when, once))) != 1:
        raise _lacking("expected exactly one of an interval (seconds, minutes, hours, days), cron, when and once", left)
    enabled = take("enabled", flag, True) and (shared.get("enabled") is None or flag(shared["enabled"]))
    maxrunning = take("maxrunning", integer(1), 1)
    left.pop("persist", None)  # It tells `schedule.add` to save a job, and this one is saved.
    passed_on = {"metadata": "metadata", "return_config": "ret_config", "return_kwargs": "ret_kwargs"}
    return ScheduledJob(
        name=take("name", text, name),
        function=function,
        args=take("args", list_of(lambda item: item), ()),
        kwargs=take("kwargs", map_of(lambda item: item), {}),
        interval=interval and max(interval, 1),
        cron=cron,
        when=when or once,
        enabled=not take("dry_run", flag, False) and enabled,
        run_on_start=take("run_on_start", flag, bool(interval)),
        splay=take("splay", _splay, (0, 0)),
        maxrunning=maxrunning if take("jid_include", flag, True) else 0,
        after=take("after", _moment, ""),
        until=take("until", _moment, ""),
        range=take("range", _period, None),
        skip_during_range=take("skip_during_range", _period, None),
        skip_function=take("skip_function", _runner, ""),
        run_after_skip_range=take("run_after_skip_range", flag, False),
        run_explicit=take("run_explicit", list_of(_explicit), ()),
        skip_explicit=take("skip_explicit", list_of(_explicit), ()),
        return_job=take("return_job", lambda value: value == "nocache" or flag(value), True),
        returners=take("returner", list_of(text), ()),
        for_returners={theirs: left.pop(ours) for ours, theirs in passed_on.items() if ours in left},
        ignored=tuple((name, str(key)) for key in left),
    )


def _lacking(message: str, keys: Iterable[Any]) -> BadValue:
    """Points at a misspelt key, which is the likely cause."""
    hints = ((key, suggestion(key, JOB_KEYS)) for key in keys if key not in JOB_KEYS)
    return next((BadValue(message + hint, key) for key, hint in hints if hint), BadValue(message))


def _runner(value: Any) -> str:
    module, _, function = text(value).partition(".")
    if not (module.isidentifier() and function.isidentifier()):
        raise BadValue(f"expected a runner such as manage.up, found {value!r}")
    return text(value)


def _cron(value: Any) -> str:
    from croniter import croniter  # Salt's own reader of these lines, whose dialect no other library has.

    try:
        croniter(text(value))
    except (ValueError, KeyError) as error:
        raise BadValue(f"{value!r} is not a cron line: {error}") from None
    return text(value)


def _moment(value: Any) -> str:
    if isinstance(value, int):
        raise BadValue("expected a time; put it in quotes, since YAML reads 17:00 as a number")
    try:
        moment(text(value), _SOME_DAY)
    except (ValueError, OverflowError):
        raise BadValue(f"{value!r} is not a date or a time") from None
    return text(value)


def _once(value: Any, format: str) -> str:
    try:
        return datetime.datetime.strptime(text(value), format).isoformat()
    except ValueError:
        raise BadValue(f"{value!r} does not have the form {format}; write it so, or set once_fmt") from None


def _explicit(value: Any) -> str:
    if not isinstance(value, Mapping) or not {"time", "time_fmt"} <= value.keys():
        raise BadValue("expected a map with a time and a time_fmt")
    return _once(value["time"], text(value["time_fmt"]))


def _period(value: Any) -> Period:
    if not isinstance(value, Mapping) or not {"start", "end"} <= value.keys():
        raise BadValue("expected a map with a start and an end")
    start, end = (within(_moment, value[key], key) for key in ("start", "end"))
    return Period(start, end, within(flag, value.get("invert") or False, "invert"))


def _splay(value: Any) -> tuple[float, float]:
    if not isinstance(value, Mapping):
        most = number()(value or 0)
        return min(1, most), most
    start = within(number(), value.get("start", 0), "start")
    return start, within(number(start), value.get("end"), "end")
