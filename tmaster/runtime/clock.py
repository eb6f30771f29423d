"""Time that may jump."""

import math

from twisted.internet.interfaces import IReactorTime


def elapsed(since: float, now: float) -> float:
    """After the clock is set back, every wait counts as over, rather than as lasting until the clock catches up."""
    return now - since if now >= since else math.inf


def wall_time(clock: IReactorTime) -> float:
    """For what is stored, shown, or compared with a file's or another machine's time."""
    return clock.seconds()
