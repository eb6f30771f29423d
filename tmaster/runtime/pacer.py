"""Spreads a burst of work over many turns of the reactor."""

from collections import deque

from twisted.internet.defer import Deferred, succeed
from twisted.internet.interfaces import IReactorTime

from .timer import Debouncer


class Pacer:
    """Lets callers through in order, up to a total cost in each turn. They see to a bound on their number."""

    def __init__(self, clock: IReactorTime, cost_per_turn: int) -> None:
        self._cost_per_turn = cost_per_turn
        self._spent = 0
        self._waiting: deque[tuple[int, Deferred[None]]] = deque()
        self._next_turn = Debouncer(clock, 0, self._begin_turn)

    def admit(self, cost: int) -> Deferred[None]:
        self._next_turn.start()
        if not self._waiting and self._spent < self._cost_per_turn:
            self._spent += cost
            return succeed(None)
        admitted: Deferred[None] = Deferred()
        self._waiting.append((cost, admitted))
        return admitted

    def _begin_turn(self) -> None:
        self._spent = 0
        while self._waiting and self._spent < self._cost_per_turn:
            cost, admitted = self._waiting.popleft()
            self._spent += cost
            self._next_turn.start()
            admitted.callback(None)
