"""Waiting for something, but not for long."""

from typing import Any

from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IDelayedCall, IReactorTime


def patiently(clock: IReactorTime, seconds: float, work: Deferred[Any]) -> Deferred[bool]:
    """True when the work ends, or False when the time does. The work goes on either way."""
    waiting: Deferred[bool] = Deferred()
    timer: IDelayedCall | None = None

    def go_on(in_time: bool) -> None:
        if timer is not None and timer.active():
            timer.cancel()
        if not waiting.called:
            waiting.callback(in_time)

    def ended(result: Any) -> Any:
        go_on(True)
        return result

    work.addBoth(ended)
    if not waiting.called:
        timer = clock.callLater(seconds, go_on, False)
    return waiting
