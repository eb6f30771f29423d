"""How the process itself is doing."""

import os
import resource

from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from .clock import wall_offset
from .metrics import Metrics
from .threads import Threads

BEAT_SECONDS = 0.25
STALL_SECONDS = 1.0
CROWDED = 0.9
SMALLEST_JUMP_SECONDS = 0.5  # Slewing moves both clocks alike, so any difference is a step.


class Vitals:
    _log = Logger()

    def __init__(self, clock: IReactorTime, disk: Threads, metrics: Metrics) -> None:
        self._clock = clock
        self._offset = wall_offset(clock)
        self._disk = disk
        self._last_beat: float | None = None
        self._open_files = 0
        self._lag = metrics.histogram("reactor_lag_seconds", "How late the reactor ran a timer.")
        self._jumps = metrics.counter("clock_jumps_total", "Times that the wall clock was set.", "direction")
        metrics.gauge("open_files", "Open descriptors, as last counted.", lambda: self._open_files)
        metrics.gauge("open_files_limit", "The limit on open descriptors.", _limit)

    def beat(self, now: float) -> None:
        """Call it every BEAT_SECONDS."""
        last, self._last_beat = self._last_beat, now
        if last is not None:
            lag = max(0.0, self._last_beat - last - BEAT_SECONDS)
            self._lag.observe(lag)
            if lag > STALL_SECONDS:
                self._log.warn("the master stood still for {lag:.1f} seconds", lag=lag)

    def watch_clock(self, now: float) -> None:
        offset = wall_offset(self._clock)
        if self._clock.seconds() - now > SMALLEST_JUMP_SECONDS / 2:  # The process was kept waiting between readings.
            return
        last, self._offset = self._offset, offset
        if (size := abs(offset - last)) >= SMALLEST_JUMP_SECONDS:
            direction = "forward" if offset > last else "back"
            self._jumps.inc(direction)
            self._log.warn("the clock jumped {direction} by {seconds:.1f} seconds", direction=direction, seconds=size)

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
