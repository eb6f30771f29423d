"""The framing of Salt's TCP transport: msgpack maps `{"head": ..., "body": ...}`, back to back."""

import contextlib
from collections.abc import Iterator

import msgpack

from tmaster.errors import BadMessage, LimitExceeded

from .codec import UNPACK_ERRORS

EMPTY_HEAD = b"\x80"
MAX_HEAD_BYTES = 1024

_HEAD, _BODY = b"\xa4head", b"\xa4body"
_PEEK_BYTES, _PEEK_ITEMS = 2048, 64
_SHORT_MAPS, _LONG_STRINGS = range(0x80, 0x90), (0xC6, 0xDB)  # By their first byte. The length then takes four.


def frame(head: bytes, body: bytes) -> bytes:
    """Both parts are packed already."""
    return b"".join((b"\x82", _HEAD, head, _BODY, body))


def least_size(start: bytes | bytearray) -> int:
    """What an unfinished message will have at least, if a long string begins in its first bytes. Else 0.

    Salt's framing has no length, but a large request is nearly all one string: its sealed load.
    """
    start = start[:_PEEK_BYTES]
    reader = msgpack.Unpacker(read_size=_PEEK_BYTES, max_buffer_size=_PEEK_BYTES)
    reader.feed(start)
    with contextlib.suppress(IndexError, *UNPACK_ERRORS):
        for _ in range(_PEEK_ITEMS):
            at: int = reader.tell()
            if start[at] in _SHORT_MAPS:
                reader.read_map_header()
            elif start[at] in _LONG_STRINGS:
                return at + 5 + int.from_bytes(start[at + 1 : at + 5])
            else:
                reader.skip()
    return 0


class FrameReader:
    """Finds where frames end without unpacking them. It holds at most twice the limit, and nothing between frames."""

    __slots__ = ("_buffer", "_ends", "_scanner", "_start", "expected")

    def __init__(self) -> None:
        self.expected = 0  # The `least_size` of the unfinished frame. Until that much has come, it is not scanned.
        self._scanner: msgpack.Unpacker | None = None
        self._buffer = bytearray()
        self._start = 0  # The scanner's position at the buffer's first byte.
        self._ends: list[int] = []  # Of the map's header, and of each key and value so far.

    def feed(self, data: bytes, limit: int) -> Iterator[tuple[bytes, bytes]]:
        """Yields the packed head and body of each frame that is now whole."""
        self._buffer += data
        if len(self._buffer) < self.expected:
            return
        if self._scanner is None:
            self._scanner, self._start = msgpack.Unpacker(read_size=max(len(self._buffer), 1), max_buffer_size=0), 0
            self._scanner.feed(self._buffer)
        else:
            self._scanner.feed(data)
        while self._buffer and self._scan(self._scanner):
            self.expected = 0
            yield self._cut(limit)
        self.expected = least_size(self._buffer) if self._buffer else 0
        if max(len(self._buffer), self.expected) > limit:
            raise LimitExceeded(f"a message is past the limit of {limit} bytes")
        if not self._buffer or len(self._buffer) < self.expected:
            self._scanner, self._ends = None, []

    def _scan(self, scanner: msgpack.Unpacker) -> bool:
        try:
            while len(self._ends) < 5:
                if self._ends:
                    scanner.skip()
                elif scanner.read_map_header() != 2:
                    raise ValueError("not two fields")
                self._ends.append(scanner.tell() - self._start)
        except msgpack.OutOfData:
            return False
        except UNPACK_ERRORS:
            raise BadMessage("not a frame of Salt's TCP transport") from None
        return True

    def _cut(self, limit: int) -> tuple[bytes, bytes]:
        header, first_key, first_value, second_key, end = self._ends
        if end > limit:
            raise LimitExceeded(f"a message is past the limit of {limit} bytes")
        with memoryview(self._buffer) as view:
            parts = {
                bytes(view[header:first_key]): bytes(view[first_key:first_value]),
                bytes(view[first_value:second_key]): bytes(view[second_key:end]),
            }
        del self._buffer[:end]
        self._start += end
        self._ends = []
        if parts.keys() != {_HEAD, _BODY} or len(parts[_HEAD]) > MAX_HEAD_BYTES:
            raise BadMessage("a frame needs a short head and a body")
        return parts[_HEAD], parts[_BODY]
