"""Bounds on what a peer's msgpack may unpack to."""

import contextlib
from collections.abc import Sized
from typing import Any, TypeVar

import msgpack

from tmaster.errors import BadMessage, LimitExceeded

from .codec import UNPACK_ERRORS, unpack
from .pieces import Skipper

C = TypeVar("C", bound=Sized)

MAX_DEPTH = 128
MAX_ITEMS = 5_000_000
SMALL_BYTES = 1024 * 1024  # These cannot hold too many items.

# Unpacking counts a container only once it is whole, so long ones within each other would be built before they count.
_LONG_CONTAINER = 32_768
_LIST_HEADERS = frozenset({*range(0x90, 0xA0), 0xDC, 0xDD})
_MAP_HEADERS = frozenset({*range(0x80, 0x90), 0xDE, 0xDF})
# msgpack refuses more than 1024 levels. Wrapping a value in this many lists lowers that to our own limit.
_WRAPPING = b"\x91" * (1024 - MAX_DEPTH)


def unpack_untrusted(packed: bytes, map_items: int = MAX_ITEMS) -> Any:
    """Call it in a thread for a large message: counting its items lets the reactor run meanwhile."""
    dry_run(packed)
    if len(packed) <= SMALL_BYTES:
        return unpack(packed, max_map_len=map_items)
    with contextlib.suppress(BadMessage):
        return _unpack_counting(packed, _LONG_CONTAINER, min(map_items, _LONG_CONTAINER))
    _count_ahead(packed)
    return _unpack_counting(packed, MAX_ITEMS, map_items)


def dry_run(packed: bytes) -> None:
    """It comes first, since unpacking allocates whatever length a list claims, even if the items never come."""
    try:
        Skipper(packed, _WRAPPING).skip()
    except msgpack.StackError:
        raise LimitExceeded(f"the message is nested deeper than {MAX_DEPTH} levels") from None
    except UNPACK_ERRORS:
        raise BadMessage("not valid msgpack") from None


def text_length(value: object) -> int:
    """Of all strings in it, keys too. Whatever else it took to pack it is what takes time to unpack."""
    length, unseen = 0, [value]
    while unseen:
        item = unseen.pop()
        if type(item) is dict:
            unseen += item
            unseen += item.values()
        elif type(item) is list:
            unseen += item
        elif type(item) is str or type(item) is bytes:
            length += len(item)
    return length


def _unpack_counting(packed: bytes, list_items: int, map_items: int) -> Any:
    count = _ItemCount()
    return unpack(packed, list_hook=count.add, object_hook=count.add, max_array_len=list_items, max_map_len=map_items)


def _count_ahead(packed: bytes) -> None:
    """Slow, but it builds nothing. `packed` has passed the dry run."""
    reader = msgpack.Unpacker(read_size=len(packed), max_buffer_size=0)
    reader.feed(packed)
    items, left = 0, 1
    while left:
        first, length = packed[reader.tell()], 0
        if first in _LIST_HEADERS:
            left += (length := reader.read_array_header())
        elif first in _MAP_HEADERS:
            left += 2 * (length := reader.read_map_header())
        else:
            reader.skip()
        left -= 1
        if (items := items + length) > MAX_ITEMS:
            raise _too_many()


def _too_many() -> LimitExceeded:
    return LimitExceeded(f"the message has more than {MAX_ITEMS} items")


class _ItemCount:
    def __init__(self) -> None:
        self._items = 0

    def add(self, container: C) -> C:
        self._items += len(container) + 1
        if self._items > MAX_ITEMS:
            raise _too_many()
        return container
