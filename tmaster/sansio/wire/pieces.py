"""msgpack for a thread. One call to the library keeps the interpreter to itself, so a large value goes in pieces."""

from collections.abc import Iterator

import msgpack

from .codec import PackedValue, pack

PIECE_BYTES = 1024 * 1024
_DEEPEST = 6
_MANY = 64  # The items of a container this long are taken to be small, unless they are still packed.


def pack_in_pieces(value: object) -> bytes:
    return b"".join(_pieces(value, 0, msgpack.Packer()))


def _pieces(value: object, depth: int, headers: msgpack.Packer) -> Iterator[bytes]:
    if isinstance(value, PackedValue):
        yield value.packed
    elif depth < _DEEPEST and type(value) is dict and (len(value) >= _MANY or any(map(_is_nested, value.values()))):
        yield headers.pack_map_header(len(value))
        for key, item in value.items():
            is_whole = len(value) >= _MANY and not (type(item) is dict and type(item.get("return")) is PackedValue)
            yield pack(key)
            yield from _pieces(item, _DEEPEST if is_whole else depth + 1, headers)
    elif depth < _DEEPEST and type(value) is list and len(value) >= _MANY:
        yield headers.pack_array_header(len(value))
        yield from map(pack, value)
    else:
        yield pack(value)


def _is_nested(value: object) -> bool:
    return isinstance(value, dict | list | PackedValue)


class Skipper:
    """Finds where values end, without unpacking them."""

    def __init__(self, packed: bytes, prefix: bytes = b"") -> None:
        self._rest = memoryview(packed)
        self.reader = msgpack.Unpacker(read_size=min(len(packed), PIECE_BYTES) + len(prefix) or 1, max_buffer_size=0)
        self.reader.feed(prefix)
        self._feed()

    def skip(self) -> None:
        while True:
            try:
                self.reader.skip()
            except msgpack.OutOfData:
                if not self._rest:
                    raise
                self._feed()
            else:
                return

    def _feed(self) -> None:
        self.reader.feed(self._rest[:PIECE_BYTES])
        self._rest = self._rest[PIECE_BYTES:]
