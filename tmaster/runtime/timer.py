"""Bursts that collapse into one run."""

from collections.abc import Callable

from twisted.internet.interfaces import IDelayedCall, IReactorTime


class Debouncer:
    """Runs the function once, a fixed time after the first of any number of starts."""

    def __init__(self, clock: IReactorTime, seconds: float, function: Callable[[], object]) -> None:
        self._clock = clock
        self._seconds = seconds
        self._function = function
        self._call: IDelayedCall | None = None

    def start(self) -> None:
        if self._call is None:
            self._call = self._clock.callLater(self._seconds, self._run)

    def cancel(self) -> None:
        if self._call is not None:
            self._call.cancel()
            self._call = None

    def flush(self) -> None:
        if self._call is not None:
            self.cancel()
            self._function()

    def _run(self) -> None:
        self._call = None
        self._function()
