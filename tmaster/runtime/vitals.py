"""How the process itself is doing."""

import os
import resource
from time import monotonic

from twisted.logger import Logger

from .metrics import Metrics
from .threads import Threads

BEAT_SECONDS = 0.25
STALL_SECONDS = 1.0
CROWDED = 0.9


class Vitals:
    _log = Logger()

    def __init__(self, disk: Threads, metrics: Metrics) -> None:
        self._disk = disk
        self._last_beat: float | None = None
        self._open_files = 0
        self._lag = metrics.histogram("reactor_lag_seconds", "How late the reactor ran a timer.")
        metrics.gauge("open_files", "Open descriptors, as last counted.", lambda: self._open_files)
        metrics.gauge("open_files_limit", "The limit on open descriptors.", _limit)

    def beat(self, now: float) -> None:
        """Call it every BEAT_SECONDS. It reads a clock of its own, which cannot jump."""
        last, self._last_beat = self._last_beat, monotonic()
        if last is not None:
            lag = max(0.0, self._last_beat - last - BEAT_SECONDS)
            self._lag.observe(lag)
            if lag > STALL_SECONDS:
                self._log.warn("the master stood still for {lag:.1f} seconds", lag=lag)

    async def count_open_files(self, now: float) -> None:
        try:
            self._open_files = len(await self._disk.run(os.listdir, "/proc/self/fd"))
        except OSError:  # Not even one is left for the listing.
            self._open_files = _limit()
        if self._open_files > CROWDED * _limit():
            self._log.error(
                "{count} of {limit} descriptors are open, and a minion takes two: raise max_open_files",
                count=self._open_files,
                limit=_limit(),
            )


def _limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
