"""Taking turns."""

from twisted.internet.defer import DeferredSemaphore  # noqa: TID251


class Turns(DeferredSemaphore):
    """Twisted's semaphore wakes a waiter inside `release`, so a long queue of quick holders overflows the stack."""

    _owed = 0

    @property
    def locked(self) -> bool:
        return not self.tokens

    def release(self) -> None:
        self._owed += 1
        if self._owed == 1:
            while self._owed:
                super().release()
                self._owed -= 1
