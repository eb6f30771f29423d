"""Keeps the reactor's timers at their pace when the wall clock is set.

Twisted files each timer under a time of the wall clock. Set back an hour, every chore and timeout would wait an hour.
Set forward, every timeout would expire at once. Time stamps and cron need the wall clock, so the reactor keeps it,
and its timers are moved by the size of each jump.
"""

import threading
import time
from collections.abc import Callable
from typing import Any

from twisted.internet.interfaces import IDelayedCall
from twisted.logger import Logger

from tmaster.runtime.metrics import Metrics

SMALLEST_JUMP_SECONDS = 0.5  # Slewing moves both clocks alike, so any difference is a step.

_log = Logger(namespace="tmaster.daemon")


class SteadyTimers:
    def __init__(
        self,
        reactor: Any,
        metrics: Metrics,
        wall: Callable[[], float] = time.time,
        steady: Callable[[], float] = time.monotonic,
    ) -> None:
        self._reactor = reactor
        self._wall = wall
        self._steady = steady
        self._jumps = metrics.counter("clock_jumps_total", "Times that the wall clock was set.", "direction")

    def install(self) -> None:
        """The reactor asks the time before it runs or files a timer, so no timer meets a jump that is not yet known."""
        self._thread = threading.get_ident()
        self._offset = self._wall() - self._steady()
        self._reactor.seconds = self._seconds

    def _seconds(self) -> float:
        now = self._wall()
        if abs(now - self._steady() - self._offset) < SMALLEST_JUMP_SECONDS or threading.get_ident() != self._thread:
            return now
        before, now, after = self._steady(), self._wall(), self._steady()
        jump = now - after - self._offset
        # The process may have been kept waiting between two readings, which is no jump.
        if abs(jump) >= SMALLEST_JUMP_SECONDS + after - before:
            self._offset += jump
            timers = [(call, call.getTime()) for call in self._reactor.getDelayedCalls()]
            if jump > 0:
                _move(timers, jump)
            else:  # In the next turn: this one may be running all that is due by the time before the jump.
                self._reactor.callFromThread(_move, timers, jump)
            self._reactor.callFromThread(self._report, jump)
        return now

    def _report(self, jump: float) -> None:
        direction = "forward" if jump > 0 else "back"
        self._jumps.inc(direction)
        _log.warn("the clock jumped {direction} by {seconds:.1f} seconds", direction=direction, seconds=abs(jump))


def _move(timers: list[tuple[IDelayedCall, float]], seconds: float) -> None:
    for call, due in timers:
        if call.active() and call.getTime() == due:
            call.delay(seconds)
