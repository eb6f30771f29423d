"""The two kinds of time, and the one defence against a wall clock that jumps.

- `clock.seconds()` is for waits, timeouts and ages. The daemon runs on a `SteadyReactor`, where it never jumps.
- `wall_time(clock)` is for what is stored, shown, or compared with a file's or another machine's time.

On any other reactor the two are the same, so a test moves both with one fake clock.
"""

import sys
import time

from twisted.internet.epollreactor import EPollReactor
from twisted.internet.interfaces import IReactorTime
from twisted.internet.main import installReactor


class SteadyReactor(EPollReactor):
    """Twisted files its timers under the wall clock: set back, all would wait, and set forward, all would fire."""

    def __init__(self) -> None:
        # Unlike the monotonic clock, this one counts a suspension. It starts at the wall time, as Twisted expects.
        self._booted_at = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
        super().__init__()

    def seconds(self) -> float:
        return self._booted_at + time.clock_gettime(time.CLOCK_BOOTTIME)

    def wall_time(self) -> float:
        return time.time()


def install_steady_reactor() -> None:
    """Unless one is installed already, as with twistd's `--reactor`."""
    if "twisted.internet.reactor" not in sys.modules:
        installReactor(SteadyReactor())


def wall_time(clock: IReactorTime) -> float:
    now: float = getattr(clock, "wall_time", clock.seconds)()
    return now


def wall_offset(clock: IReactorTime) -> float:
    """What to add to a time of the clock to get the wall time, as of now."""
    return wall_time(clock) - clock.seconds()
