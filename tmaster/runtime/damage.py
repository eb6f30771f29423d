"""Damaged files that a store passes over."""

from collections import deque

from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from .logs import ThrottledLog
from .metrics import Counter

MAX_UNREPORTED = 1000


class DamageLog:
    def __init__(self, clock: IReactorTime, counter: Counter) -> None:
        self._log = ThrottledLog(clock, Logger())
        self._counter = counter
        self._paths: deque[str] = deque(maxlen=MAX_UNREPORTED)

    def note(self, path: str) -> None:
        """From any thread."""
        self._paths.append(path)

    def report(self, now: float) -> None:
        for path in dict.fromkeys(self._paths.popleft() for _ in range(len(self._paths))):
            self._counter.inc()
            self._log.error("{path!r} is damaged; what cannot be read of it is left out", path=path)
