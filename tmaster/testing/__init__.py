"""A whole master and its minions in memory, on a clock that the test moves. See docs/embedding.md."""

from .master import MemoryMaster
from .minion import MemoryMinion, key_for

__all__ = ["MemoryMaster", "MemoryMinion", "key_for"]
