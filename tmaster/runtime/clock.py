"""Time that may jump."""

import math


def elapsed(since: float, now: float) -> float:
    """After the clock is set back, every wait counts as over, rather than as lasting until the clock catches up."""
    return now - since if now >= since else math.inf
