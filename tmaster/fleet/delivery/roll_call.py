"""Finds out who the anonymous subscribers are.

On ZeroMQ and WebSocket a minion shows itself only by its requests, and after a master restart it makes none.
"""

import math
from collections.abc import Callable

from twisted.internet.interfaces import IReactorTime

from tmaster.fleet.keys.directory import KeyDirectory
from tmaster.fleet.minions.presence import Presence

from .probe import Prober

GRACE_SECONDS = 2.0  # A starting minion subscribes, and then asks for its pillar.
ANSWER_SECONDS = 8.0
LONGEST_PAUSE_SECONDS = 600.0


class RollCall:
    def __init__(
        self,
        clock: IReactorTime,
        keys: KeyDirectory,
        presence: Presence,
        prober: Prober,
        is_leader: Callable[[], bool],
        *,
        admits_old_minions: bool,
    ) -> None:
        self._clock = clock
        self._keys = keys
        self._presence = presence
        self._prober = prober
        self._is_leader = is_leader
        self._admits_old_minions = admits_old_minions
        self._noticed_at: float | None = None
        self._called_at = -math.inf
        self._silent = 0  # Subscribers that did not answer the last call: strangers, or revoked minions.
        self._pause = ANSWER_SECONDS
        presence.count_as_complete_when(self._is_complete)

    def check(self, now: float) -> None:
        """Call it about once a second."""
        unidentified = self._unidentified()
        self._silent = min(self._silent, unidentified)
        if unidentified == 0:
            self._noticed_at, self._called_at, self._pause = None, -math.inf, ANSWER_SECONDS
        elif now - self._called_at >= ANSWER_SECONDS:
            if unidentified > self._silent and self._noticed_at is None:
                self._noticed_at = now
            is_new = self._noticed_at is not None and now - self._noticed_at >= GRACE_SECONDS
            if is_new or (self._noticed_at is None and now - self._called_at >= self._pause):
                self._pause = ANSWER_SECONDS * 2 if is_new else min(2 * self._pause, LONGEST_PAUSE_SECONDS)
                self._noticed_at, self._called_at, self._silent = None, now, unidentified
                if self._is_leader():
                    self._prober.ask(self._keys.accepted() - self._presence.connected())

    def _is_complete(self) -> bool:
        unidentified = self._unidentified()
        if self._admits_old_minions:  # Their returns prove no id, so a silent subscriber may be one of them.
            return unidentified == 0
        answers_are_in = self._clock.seconds() - self._called_at >= ANSWER_SECONDS
        return unidentified == 0 or (unidentified <= self._silent and answers_are_in)

    def _unidentified(self) -> int:
        return max(0, self._presence.anonymous_subscribers() - self._presence.subscribed_apart)
