"""Bounds on what a peer's msgpack may unpack to."""

from collections.abc import Sized
from typing import Any, TypeVar

import msgpack

from tmaster.errors import BadMessage, LimitExceeded

from .codec import UNPACK_ERRORS, unpack

C = TypeVar("C", bound=Sized)

MAX_DEPTH = 128
MAX_ITEMS = 5_000_000

_SMALL_BYTES = 1024 * 1024
# msgpack refuses more than 1024 levels. Wrapping a value in this many lists lowers that to our own limit.
_WRAPPING = b"\x91" * (1024 - MAX_DEPTH)


def unpack_untrusted(packed: bytes, map_items: int = MAX_ITEMS) -> Any:
    """Call it in a thread for a large message: counting its items lets the reactor run meanwhile."""
    # A dry run first, since unpacking allocates whatever length a list claims, even if the items never come.
    scanner = msgpack.Unpacker(read_size=len(_WRAPPING) + len(packed), max_buffer_size=0)
    scanner.feed(_WRAPPING)
    scanner.feed(packed)
    try:
        scanner.skip()
    except msgpack.StackError:
        raise LimitExceeded(f"the message is nested deeper than {MAX_DEPTH} levels") from None
    except UNPACK_ERRORS:
        raise BadMessage("not valid msgpack") from None
    if len(packed) <= _SMALL_BYTES:
        return unpack(packed, max_map_len=map_items)
    del scanner
    count = _ItemCount()
    return unpack(
        packed,
        list_hook=count.add,
        object_hook=count.add,
        max_array_len=MAX_ITEMS,
        max_map_len=min(map_items, MAX_ITEMS),
    )


class _ItemCount:
    def __init__(self) -> None:
        self._items = 0

    def add(self, container: C) -> C:
        self._items += len(container) + 1
        if self._items > MAX_ITEMS:
            raise LimitExceeded(f"the message has more than {MAX_ITEMS} items")
        return container
