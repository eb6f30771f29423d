"""How much of the master's time a stranger gets. It is counted in requests, and a costly one counts as several."""

from typing import TypeVar

from tmaster.errors import LimitExceeded

from .peer import Peer

T = TypeVar("T")

MAX_CHARGED = 50_000
BURST_SECONDS = 10
BYTES_PER_REQUEST = 4096
STRUCTURE_BYTES_PER_REQUEST = 256  # Whatever is not text may be an item for each byte.
REFUSALS_PER_SECOND = 16  # On one connection. A minion waits before it asks again.

_TOO_FAST = "too many requests from this address (tmaster.limits.stranger_rate)"


class Flooding(LimitExceeded):
    """The connection goes on in spite of refusals, each of which takes time too. It has to be closed."""


class Rate:
    def __init__(self, per_second: float) -> None:
        self._per_second = per_second
        self._debts: dict[str, tuple[float, float]] = {}  # Requests not yet paid off, and as of when.

    def charge(self, peer: Peer, size: int, now: float) -> None:
        """Counts a request or a frame before it is read, and raises LimitExceeded if they come too fast."""
        if (debt := self._debt(peer.address, now)) >= BURST_SECONDS * self._per_second:
            second, count = peer.refusals
            peer.refusals = (int(now), count + 1 if second == int(now) else 1)
            raise (Flooding if peer.refusals[1] > REFUSALS_PER_SECOND else LimitExceeded)(_TOO_FAST)
        put_last(self._debts, peer.address, (debt + 1 + size // BYTES_PER_REQUEST, now), MAX_CHARGED)

    def surcharge(self, peer: Peer, structure_bytes: int, now: float) -> None:
        """For what shows only once a request has been read. The next one is refused for it."""
        if extra := structure_bytes // STRUCTURE_BYTES_PER_REQUEST:
            put_last(self._debts, peer.address, (self._debt(peer.address, now) + extra, now), MAX_CHARGED)

    def _debt(self, address: str, now: float) -> float:
        debt, since = self._debts.get(address, (0.0, now))
        return max(0.0, debt - (now - since) * self._per_second) if now >= since else 0.0


def put_last(table: dict[str, T], key: str, value: T, most: int) -> None:
    table.pop(key, None)
    table[key] = value
    if len(table) > most:
        del table[next(iter(table))]
