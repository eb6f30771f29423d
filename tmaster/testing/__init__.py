"""A whole master and its minions in memory, on a clock that the test moves. See docs/embedding.md.

It builds the real service tree, with stand-ins for threads, worker processes and sockets only. Nothing imports it.
"""

from .master import MemoryMaster
from .minion import MemoryMinion, key_for

__all__ = ["MemoryMaster", "MemoryMinion", "key_for"]
