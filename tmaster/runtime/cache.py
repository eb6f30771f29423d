"""Caches with a bound."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

# Roughly what an entry costs beside its content.
ENTRY_BYTES = 1024  # For those who weigh the entries of a Cache in bytes.
_SIZED_ENTRY_BYTES = 300


class Cache(Generic[K, V]):
    """Drops what was used least recently once the weights add up to more than the capacity."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: OrderedDict[K, tuple[V, int]] = OrderedDict()
        self.weight = 0

    def get(self, key: K) -> V | None:
        entry = self._entries.get(key)
        if entry is None:
            return None
        self._entries.move_to_end(key)
        return entry[0]

    def put(self, key: K, value: V, weight: int = 1) -> list[V]:
        """Returns what had to go. The newest entry stays, however heavy."""
        self.pop(key)
        self._entries[key] = (value, weight)
        self.weight += weight
        dropped = []
        while self.weight > self._capacity and len(self._entries) > 1:
            _, (oldest, its_weight) = self._entries.popitem(last=False)
            self.weight -= its_weight
            dropped.append(oldest)
        return dropped

    def pop(self, key: K) -> V | None:
        entry = self._entries.pop(key, None)
        if entry is None:
            return None
        self.weight -= entry[1]
        return entry[0]

    def items(self) -> list[tuple[K, V]]:
        return [(key, value) for key, (value, _) in self._entries.items()]

    def clear(self) -> None:
        self._entries.clear()
        self.weight = 0


class SizedCache(Cache[K, V]):
    """Weighs in bytes, adds the cost of the entry itself, and does not keep what exceeds the whole capacity."""

    def put(self, key: K, value: V, weight: int = 1) -> list[V]:
        weight += _SIZED_ENTRY_BYTES
        if weight > self._capacity:
            self.pop(key)
            return []
        return super().put(key, value, weight)
