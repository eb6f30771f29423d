"""The one kind of cache that rendering uses."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

ENTRY_BYTES = 300  # What an entry costs beside its content.


class SizedCache(Generic[K, V]):
    """Holds about `budget` bytes, and forgets what was used longest ago."""

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._used = 0
        self._entries: OrderedDict[K, tuple[V, int]] = OrderedDict()

    def get(self, key: K) -> V | None:
        entry = self._entries.get(key)
        if entry is None:
            return None
        self._entries.move_to_end(key)
        return entry[0]

    def put(self, key: K, value: V, size: int) -> None:
        size += ENTRY_BYTES
        if key in self._entries:
            self._used -= self._entries.pop(key)[1]
        if size > self._budget:
            return
        self._entries[key] = (value, size)
        self._used += size
        while self._used > self._budget:
            self._used -= self._entries.popitem(last=False)[1][1]
