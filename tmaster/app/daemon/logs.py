"""Twisted's log events, filtered and formatted by Salt's log options."""

import contextlib
import logging
import re
from collections.abc import Callable, Mapping
from typing import TextIO

from twisted.logger import ILogObserver, LogEvent, LogLevel, formatEvent
from zope.interface import implementer

from tmaster.config.logs import LogConfig

MAX_MESSAGE_CHARACTERS = 16_000
_LEVELS = {
    LogLevel.debug: logging.DEBUG,
    LogLevel.info: logging.INFO,
    LogLevel.warn: logging.WARNING,
    LogLevel.error: logging.ERROR,
    LogLevel.critical: logging.CRITICAL,
}
# Controls, line separators, bidirectional overrides, and surrogates, which cannot be encoded.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


@implementer(ILogObserver)
class SaltLog:
    """The observer. `console` is a stream, or another observer that does its own formatting."""

    def __init__(
        self,
        config: LogConfig,
        file: logging.Handler | None,
        console: TextIO | Callable[[LogEvent], None],
        console_level: LogLevel | None = None,
    ) -> None:
        self._file = file
        self._console = console
        self._fixed_console_level = console_level and _LEVELS[console_level]
        self._file_is_failing = False
        self.apply(config)

    def apply(self, config: LogConfig) -> None:
        self._console_level = self._fixed_console_level or config.log_level
        self._file_level = config.log_level if config.log_level_logfile is None else config.log_level_logfile
        self._levels_by_name = _by_our_names(config.log_granular_levels)
        self._console_format = logging.Formatter(config.log_fmt_console, config.log_datefmt, validate=False)
        if self._file:
            self._file.formatter = logging.Formatter(config.log_fmt_logfile, config.log_datefmt_logfile, validate=False)

    def __call__(self, event: LogEvent) -> None:
        level = _LEVELS.get(event.get("log_level", LogLevel.info), logging.INFO)
        if level < min(self._console_level, self._file_level) or level < self._level_of(event.get("log_namespace")):
            return
        record = _record(event, level)
        if level >= self._console_level:
            self._show(event, record)
        if self._file and level >= self._file_level:
            self._store(self._file, record)

    def _level_of(self, name: str | None) -> int:
        while name and name not in self._levels_by_name:
            name = name.rpartition(".")[0]
        return self._levels_by_name.get(name or "", 0)

    def _show(self, event: LogEvent, record: logging.LogRecord) -> None:
        with contextlib.suppress(OSError):  # The terminal has gone, and there is nobody to tell.
            if callable(self._console):
                self._console(event)
            else:
                self._console.write(self._console_format.format(record) + "\n")
                self._console.flush()

    def _store(self, file: logging.Handler, record: logging.LogRecord) -> None:
        try:
            file.handle(record)
        except OSError as error:
            if not self._file_is_failing:
                event = {"log_format": "log_file: lines are being lost: {error}", "error": error}
                self._show({**event, "log_level": LogLevel.error}, _record(event, logging.ERROR))
            self._file_is_failing = True
        else:
            self._file_is_failing = False


def _by_our_names(levels: Mapping[str, int]) -> dict[str, int]:
    return ({"tmaster": levels["salt"]} if "salt" in levels else {}) | dict(levels)


def _record(event: LogEvent, level: int) -> logging.LogRecord:
    message = formatEvent(event)
    if len(message) > MAX_MESSAGE_CHARACTERS:
        message = f"{message[:MAX_MESSAGE_CHARACTERS]}... ({len(message)} characters)"
    if failure := event.get("log_failure"):
        message = f"{message}\n{failure.getTraceback()[-MAX_MESSAGE_CHARACTERS:]}".strip()
    # Further lines are indented, so that no text from a peer can pass for an entry of its own.
    message = _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], message).replace("\n", "\n    ")
    name = event.get("log_namespace", "tmaster")
    record = logging.LogRecord(name, level, name, 0, message, None, None)
    brackets = {"level": f"[{record.levelname:8}]", "name": f"[{name:17}]", "process": f"[{record.process:5}]"}
    for field, text in brackets.items():
        record.__dict__.update({f"bracket{field}": text, f"color{field}": text})
    record.__dict__.update(colormsg=message, jid="", minion_id="")
    return record
