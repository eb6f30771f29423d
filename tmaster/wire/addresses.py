"""Strangers get little. An address stops being one when a minion has proven its id from it."""

MAX_KNOWN = 200_000


class KnownAddresses:
    """A job's process opens a connection of its own for a large return, so trust cannot go by connection."""

    def __init__(self, interface: str, request_bytes: int, stranger_bytes: int, stranger_connections: int) -> None:
        self._own = frozenset({"127.0.0.1", "::1", interface})  # Where the operator's tools connect from.
        self._request_bytes = request_bytes
        self._stranger_bytes = min(stranger_bytes, request_bytes)
        self._stranger_connections = stranger_connections
        self._known: dict[str, None] = {}
        self._connections: dict[str, int] = {}

    def add(self, address: str) -> None:
        self._known.pop(address, None)
        self._known[address] = None
        if len(self._known) > MAX_KNOWN:
            del self._known[next(iter(self._known))]

    def is_known(self, address: str) -> bool:
        return address in self._known or address in self._own

    def size_limit(self, address: str) -> int:
        return self._request_bytes if self.is_known(address) else self._stranger_bytes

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
