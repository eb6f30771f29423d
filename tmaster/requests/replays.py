"""Recent nonces, so that the same request acts once."""

from tmaster.runtime.clock import elapsed

REMEMBERED = 50_000
REMEMBERED_WITHIN_TTL = 1_000_000


class ReplayGuard:
    """Two generations of nonces. With a time to live, one is dropped only when its requests have all expired."""

    def __init__(self, ttl: float) -> None:
        self._ttl = ttl
        self._newer: set[int] = set()
        self._older: set[int] = set()
        self._began = 0.0

    def is_fresh(self, minion: str, nonce: str, now: float) -> bool:
        mark = hash((minion, nonce))  # Keyed for each process, and a third of the text's size.
        if mark in self._newer or mark in self._older:
            return False
        count = len(self._newer)
        # Twice the time, since a request may be dated as far ahead as behind.
        if count >= REMEMBERED and (count >= REMEMBERED_WITHIN_TTL or elapsed(self._began, now) >= 2 * self._ttl):
            self._older, self._newer, self._began = self._newer, set(), now
        self._newer.add(mark)
        return True
