"""Strangers get little. An address stops being one when a minion has proven its id from it."""

from collections.abc import Mapping

from .rate import Rate, put_last

MAX_KNOWN = 200_000
KNOWN_SECONDS = 30 * 86400  # After its last connection.


class KnownAddresses:
    """A job's process opens a connection of its own for a large return, so trust cannot go by connection."""

    def __init__(
        self, interface: str, request_bytes: int, stranger_bytes: int, stranger_connections: int, stranger_rate: float
    ) -> None:
        self._own = frozenset({"127.0.0.1", "::1", interface})  # Where the operator's tools connect from.
        self._request_bytes = request_bytes
        self._stranger_bytes = min(stranger_bytes, request_bytes)
        self._stranger_connections = stranger_connections
        self.stranger_rate = Rate(stranger_rate)
        self._known: dict[str, float | None] = {}  # When it was last seen; None for since the last snapshot.
        self._signed_in: dict[str, None] = {}
        self._connections: dict[str, int] = {}
        self.has_news = False  # Since the last snapshot.

    def add(self, address: str) -> None:
        self.has_news |= address not in self._known
        put_last(self._known, address, None, MAX_KNOWN)

    def add_signed_in(self, address: str) -> None:
        """It has offered an accepted public key, which proves nothing yet."""
        put_last(self._signed_in, address, None, MAX_KNOWN)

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
