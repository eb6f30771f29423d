"""Recent nonces, so that the same request acts once."""

REMEMBERED = 50_000
REMEMBERED_WITHIN_TTL = 1_000_000
PILLAR_REPEATS = 5  # A stock minion tries three times, authenticates, and tries three more.


class ReplayGuard:
    """Two generations of nonces. With a time to live, one is dropped only when its requests have all expired."""

    def __init__(self, ttl: float) -> None:
        self._ttl = ttl
        self._newer: set[int] = set()
        self._older: set[int] = set()
        self._began = 0.0
        self._latest_pillar: dict[str, tuple[str, int]] = {}  # Each minion's nonce, and the repeats that it has left.

    def is_fresh(self, minion: str, nonce: str, now: float) -> bool:
        mark = hash((minion, nonce))  # Keyed for each process, and a third of the text's size.
        if mark in self._newer or mark in self._older:
            return False
        count = len(self._newer)
        # Twice the time, since a request may be dated as far ahead as behind.
        if count >= REMEMBERED and (count >= REMEMBERED_WITHIN_TTL or now - self._began >= 2 * self._ttl):
            self._older, self._newer, self._began = self._newer, set(), now
        self._newer.add(mark)
        return True

    def admits_pillar(self, minion: str, nonce: str, now: float) -> bool:
        """Salt 3006 to 3008 keep the nonce when they repeat this one request.

        Only the latest may be repeated, so that no replay can put older grains back.
        """
        latest, left = self._latest_pillar.pop(minion, ("", 0))
        if is_admitted := self.is_fresh(minion, nonce, now):
            latest, left = nonce, PILLAR_REPEATS
        elif is_admitted := nonce == latest and left > 0:
            left -= 1
        self._latest_pillar[minion] = (latest, left)
        if len(self._latest_pillar) > REMEMBERED:
            del self._latest_pillar[next(iter(self._latest_pillar))]
        return is_admitted
