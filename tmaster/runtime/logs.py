"""Twisted's log events as the records that Salt's formats and handlers expect, and a throttle for noisy lines.

Log fields, not finished strings. The fields `jid` and `minion` also fill `%(jid)s` and `%(minion_id)s` in a format.
"""

import logging
import re
from collections.abc import Mapping

from twisted.internet.interfaces import IReactorTime
from twisted.logger import LogEvent, Logger, LogLevel, formatEvent
from twisted.python.failure import Failure

from tmaster.config.logs import LogConfig

LINES_PER_PERIOD = 10
PERIOD_SECONDS = 60
MAX_MESSAGE_CHARACTERS = 16_000
LEVELS = {
    LogLevel.debug: logging.DEBUG,
    LogLevel.info: logging.INFO,
    LogLevel.warn: logging.WARNING,
    LogLevel.error: logging.ERROR,
    LogLevel.critical: logging.CRITICAL,
}
# Operators name these parts in `log_granular_levels`, so the names must stay when the source moves.
PARTS = {
    "tmaster.access.auth": "tmaster.auth",
    "tmaster.app.daemon": "tmaster.daemon",
    "tmaster.automation.batches": "tmaster.batches",
    "tmaster.automation.reactor": "tmaster.reactor",
    "tmaster.automation.schedule": "tmaster.schedule",
    "tmaster.commands.requests": "tmaster.requests",
    "tmaster.content.fileserver": "tmaster.fileserver",
    "tmaster.content.git": "tmaster.git",
    "tmaster.content.pillar": "tmaster.pillar",
    "tmaster.content.pool": "tmaster.workers",
    "tmaster.fleet.cluster": "tmaster.cluster",
    "tmaster.fleet.delivery": "tmaster.jobs",
    "tmaster.fleet.events": "tmaster.events",
    "tmaster.fleet.jobs": "tmaster.jobs",
    "tmaster.fleet.keys": "tmaster.keys",
    "tmaster.fleet.minions": "tmaster.minions",
}
# Controls, line separators, bidirectional overrides, and surrogates, which cannot be encoded.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def level_of(event: LogEvent) -> int:
    return LEVELS.get(event.get("log_level", LogLevel.info), logging.INFO)


def is_quietened(event: LogEvent, levels: Mapping[str, int]) -> bool:
    """By `log_granular_levels`, where the longest name counts."""
    name = _name_of(event) if levels else ""
    while name:
        for spelling in (name, name.replace("tmaster", "salt", 1)):
            if spelling in levels:
                return level_of(event) < levels[spelling]
        name = name.rpartition(".")[0]
    return False


def as_record(event: LogEvent, config: LogConfig) -> logging.LogRecord:
    message = formatEvent(event)
    if len(message) > MAX_MESSAGE_CHARACTERS:
        message = f"{message[:MAX_MESSAGE_CHARACTERS]}... ({len(message)} characters)"
    if failure := event.get("log_failure"):
        message = f"{message}\n{failure.getTraceback()[-MAX_MESSAGE_CHARACTERS:]}".strip()
    name = _name_of(event)
    record = logging.LogRecord(name, level_of(event), name, 0, message := _escaped(message), None, None)
    fields = {"colormsg": message}
    brackets = {"level": f"[{record.levelname:8}]", "name": f"[{name:17}]", "process": f"[{record.process:5}]"}
    for field, text in brackets.items():
        fields |= {f"bracket{field}": text, f"color{field}": text}
    for field, ours, format in (("jid", "jid", config.log_fmt_jid), ("minion_id", "minion", config.log_fmt_minion_id)):
        fields[field] = format % {field: _escaped(str(event[ours])[:255])} if event.get(ours) else ""
    vars(record).update(fields)
    return record


def _name_of(event: LogEvent) -> str:
    steps = event.get("log_namespace", "tmaster").split(".")
    package = ".".join(steps[:3])
    return ".".join([PARTS.get(package, package), *steps[3:]])


def _escaped(text: str) -> str:
    """Further lines are indented, so that no text from a peer can pass for an entry of its own."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text).replace("\n", "\n    ")


class ThrottledLog:
    """Each format string gets a few lines a minute. The first line after a pause says how many were left out.

    Each level counts apart: lines that the log level hides must not use up the share of those that it shows.
    """

    def __init__(self, clock: IReactorTime, log: Logger) -> None:
        self._clock = clock
        self._log = log
        self._periods: dict[tuple[LogLevel, str], tuple[float, int]] = {}  # Bounded by the source code.

    def info(self, format: str, **fields: object) -> None:
        self._emit(LogLevel.info, format, fields)

    def warn(self, format: str, **fields: object) -> None:
        self._emit(LogLevel.warn, format, fields)

    def error(self, format: str, **fields: object) -> None:
        self._emit(LogLevel.error, format, fields)

    def failure(self, format: str, failure: Failure | None = None, **fields: object) -> None:
        self._emit(LogLevel.critical, format, {**fields, "log_failure": failure or Failure()})

    def _emit(self, level: LogLevel, format: str, fields: dict[str, object]) -> None:
        now = self._clock.seconds()
        began, count = self._periods.get((level, format), (now, 0))
        left_out = 0
        if not 0 <= now - began < PERIOD_SECONDS:
            began, count, left_out = now, 0, count - LINES_PER_PERIOD
        self._periods[level, format] = (began, count + 1)
        if left_out > 0:
            self._log.emit(level, format + " ({left_out} similar lines left out)", left_out=left_out, **fields)
        elif count < LINES_PER_PERIOD:
            self._log.emit(level, format, **fields)
