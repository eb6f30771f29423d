"""Strangers get little. An address stops being one when a minion has proven its id from it."""

from collections.abc import Mapping
from typing import TypeVar

from tmaster.errors import LimitExceeded

T = TypeVar("T")

MAX_KNOWN = 200_000
KNOWN_SECONDS = 30 * 86400  # After its last connection.
MAX_CHARGED = 50_000
BURST_SECONDS = 10
BYTES_PER_REQUEST = 4096  # A larger request counts as several.


class KnownAddresses:
    """A job's process opens a connection of its own for a large return, so trust cannot go by connection."""

    def __init__(
        self, interface: str, request_bytes: int, stranger_bytes: int, stranger_connections: int, stranger_rate: float
    ) -> None:
        self._own = frozenset({"127.0.0.1", "::1", interface})  # Where the operator's tools connect from.
        self._request_bytes = request_bytes
        self._stranger_bytes = min(stranger_bytes, request_bytes)
        self._stranger_connections = stranger_connections
        self._stranger_rate = stranger_rate
        self._known: dict[str, float | None] = {}  # When it was last seen; None for since the last snapshot.
        self._signed_in: dict[str, None] = {}
        self._connections: dict[str, int] = {}
        self._debts: dict[str, tuple[float, float]] = {}  # Requests not yet paid off, and as of when.
        self.has_news = False  # Since the last snapshot.

    def add(self, address: str) -> None:
        self.has_news |= address not in self._known
        _put_last(self._known, address, None, MAX_KNOWN)

    def add_signed_in(self, address: str) -> None:
        """It has offered an accepted public key, which proves nothing yet."""
        _put_last(self._signed_in, address, None, MAX_KNOWN)

    def is_own(self, address: str) -> bool:
        return address in self._own

    def is_known(self, address: str) -> bool:
        return address in self._known or address in self._own

    def has_signed_in(self, address: str) -> bool:
        return address in self._signed_in or self.is_known(address)

    def size_limit(self, address: str) -> int:
        return self._request_bytes if self.is_known(address) else self._stranger_bytes

    def size_option(self, address: str) -> str:
        """The option behind `size_limit`."""
        return "tmaster.limits.request_bytes" if self.is_known(address) else "tmaster.limits.stranger_bytes"

    def clear_limit(self, address: str) -> int:
        """Only a tool sends much in clear, such as the files of `salt-cp`."""
        return self._request_bytes if address in self._own else self._stranger_bytes

    def admit(self, address: str) -> bool:
        """Counts a new connection until it is released, whether or not it may stay."""
        count = self._connections[address] = self._connections.get(address, 0) + 1
        return count <= self._stranger_connections or self.is_known(address)

    def release(self, address: str) -> None:
        if count := self._connections.pop(address) - 1:
            self._connections[address] = count

    def charge(self, address: str, size: int, now: float) -> None:
        """Counts a stranger's request, and raises LimitExceeded if they come too fast."""
        debt, since = self._debts.get(address, (0.0, now))
        debt = max(0.0, debt - (now - since) * self._stranger_rate) if now >= since else 0.0
        if debt >= BURST_SECONDS * self._stranger_rate:
            raise LimitExceeded("too many requests from this address (tmaster.limits.stranger_rate)")
        _put_last(self._debts, address, (debt + 1 + size // BYTES_PER_REQUEST, now), MAX_CHARGED)

    def snapshot(self, now: float) -> dict[str, float]:
        """When each known address was last seen. Those that have been away too long are strangers again."""
        seen = {
            address: now if last is None or address in self._connections else min(last, now)
            for address, last in self._known.items()
        }
        kept = {address: last for address, last in seen.items() if now - last < KNOWN_SECONDS}
        self._known, self.has_news = dict(kept), False
        return kept

    def restore(self, seen: Mapping[str, float], now: float) -> None:
        self._known = {**seen, **self._known}
        self.snapshot(now)


def _put_last(table: dict[str, T], key: str, value: T, most: int) -> None:
    table.pop(key, None)
    table[key] = value
    if len(table) > most:
        del table[next(iter(table))]
