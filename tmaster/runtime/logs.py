"""Log lines that a peer can trigger."""

from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger, LogLevel
from twisted.python.failure import Failure

LINES_PER_PERIOD = 10
PERIOD_SECONDS = 60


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
