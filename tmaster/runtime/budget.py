"""Sharing out memory."""

from collections import OrderedDict

from twisted.internet.defer import Deferred


class Budget:
    """A semaphore whose holders take different amounts, in the order in which they ask.

    The next in line goes while anything is left, so an amount above the whole budget still gets its turn. What is in
    use stays below the budget plus one amount.
    """

    def __init__(self, total: int) -> None:
        self.used = 0
        self._total = total
        self._line: OrderedDict[Deferred[None], int] = OrderedDict()
        self._is_granting = False

    def try_take(self, amount: int) -> bool:
        if self._line or self.used >= self._total:
            return False
        self.used += amount
        return True

    def take(self, amount: int) -> Deferred[None]:
        """Cancel it to leave the line."""
        granted: Deferred[None] = Deferred(self._line.__delitem__)
        self._line[granted] = amount
        self._grant()
        return granted

    def overdraw(self, amount: int) -> None:
        """For what is in memory already."""
        self.used += amount

    def give_back(self, amount: int) -> None:
        self.used -= amount
        if self._line:
            self._grant()

    def _grant(self) -> None:
        if self._is_granting:  # A long line of quick holders would overflow the stack.
            return
        self._is_granting = True
        while self._line and self.used < self._total:
            granted, amount = self._line.popitem(last=False)
            self.used += amount
            granted.callback(None)
        self._is_granting = False
