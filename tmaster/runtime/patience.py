"""Waiting for something, but not for long."""

from typing import Any

from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IReactorTime


def patiently(clock: IReactorTime, seconds: float, work: Deferred[Any]) -> Deferred[bool]:
    """True when the work ends, or False when the time does. The work goes on either way."""
    waiting: Deferred[bool] = Deferred()

    def ended(result: Any) -> Any:
        waiting.callback(True)  # After the timeout has cancelled it, this is ignored.
        return result

    work.addBoth(ended)
    return waiting if waiting.called else waiting.addTimeout(seconds, clock, lambda cancelled, seconds: False)
