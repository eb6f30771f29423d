"""Those who wait for the same moment."""

from twisted.internet.defer import Deferred, succeed


class Waiters:
    def __init__(self) -> None:
        self._waiting: list[Deferred[None]] = []

    def wait(self, *, unless: bool = False) -> Deferred[None]:
        """Fires at the next `release`, or at once if the moment is here already."""
        if unless:
            return succeed(None)
        waiter: Deferred[None] = Deferred(self._give_up)
        self._waiting.append(waiter)
        return waiter

    def release(self) -> None:
        """Whoever begins to wait meanwhile waits for the next time."""
        released, self._waiting = self._waiting, []
        for waiter in released:
            if not waiter.called:  # An earlier one may have cancelled it.
                waiter.callback(None)

    def _give_up(self, waiter: Deferred[None]) -> None:
        if waiter in self._waiting:
            self._waiting.remove(waiter)
