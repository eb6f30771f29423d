"""Twisted's log events, filtered and formatted by Salt's log options."""

import contextlib
import logging
from collections.abc import Callable
from typing import TextIO

from twisted.logger import ILogObserver, LogEvent, LogLevel
from zope.interface import implementer

from tmaster.config.logs import LogConfig
from tmaster.runtime.logs import LEVELS, as_record, is_quietened, level_of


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
        self._fixed_console_level = console_level and LEVELS[console_level]
        self._file_is_failing = False
        self.apply(config)

    def apply(self, config: LogConfig) -> None:
        self._console_level = self._fixed_console_level or config.log_level
        self._file_level = config.log_level if config.log_level_logfile is None else config.log_level_logfile
        self._config = config
        self._console_format = logging.Formatter(config.log_fmt_console, config.log_datefmt, validate=False)
        if self._file:
            self._file.formatter = logging.Formatter(config.log_fmt_logfile, config.log_datefmt_logfile, validate=False)

    def __call__(self, event: LogEvent) -> None:
        level = level_of(event)
        if level < min(self._console_level, self._file_level) or is_quietened(event, self._config.log_granular_levels):
            return
        record = as_record(event, self._config)
        if level >= self._console_level:
            self._show(event, record)
        if self._file and level >= self._file_level:
            self._store(self._file, record)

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
                event = {
                    "log_format": "log_file: lines are being lost: {error}",
                    "error": error,
                    "log_level": LogLevel.error,
                }
                self._show(event, as_record(event, self._config))
            self._file_is_failing = True
        else:
            self._file_is_failing = False
