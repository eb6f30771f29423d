"""Frames on the event sockets.

A frame is the msgpack map {"head": {}, "body": tag + two line feeds + packed data}. Depending on Salt's patch release,
frames are bare or follow a four-byte length. A reader tells which from the first byte: no length reaches 2 GiB.
"""

import enum
from collections.abc import Iterator
from typing import Any

import msgpack

from tmaster.errors import BadMessage, LimitExceeded

from .codec import UNPACK_ERRORS, pack, unpack

# Sent to tools of 3007 only, to wake them. It means nothing.
FILLER_TAG = "tmaster/filler"
TRIMMED = "VALUE_TRIMMED"
MAX_FRAME_BYTES = 128 * 2**20

_TAG_END = b"\n\n"
_FRAME_START = b"\x82\xa4head\x80\xa4body\xc6"
_LENGTH_BYTES = 4
_TRIM_DEPTH = 4
TRIM_SEARCH_FACTOR = 8
_TRIM_KEYS = 2000
_TRIM_SPARED_BYTES = 256


class EventFraming(enum.Enum):
    BARE = "bare"
    PREFIXED = "prefixed"


def encode_frame(tag: str, packed_data: bytes, framing: EventFraming = EventFraming.BARE) -> bytes:
    encoded = tag.encode(errors="replace")
    size = len(encoded) + len(_TAG_END) + len(packed_data)
    frame = b"".join((_FRAME_START, size.to_bytes(4), encoded, _TAG_END, packed_data))
    return frame if framing is EventFraming.BARE else length_prefix(frame) + frame


def length_prefix(frame: bytes) -> bytes:
    return len(frame).to_bytes(_LENGTH_BYTES)


class EventFrameReader:
    """Turns a stream in either framing into events. It holds at most `max_bytes` and one chunk."""

    def __init__(self, max_bytes: int = MAX_FRAME_BYTES) -> None:
        self.framing: EventFraming | None = None
        self._max_bytes = max_bytes
        self._buffer = bytearray()
        self._unpacker = msgpack.Unpacker(raw=True, max_buffer_size=0, max_array_len=16, max_map_len=16)
        self._fed = 0
        self._consumed = 0

    def feed(self, chunk: bytes) -> list[tuple[str, dict[str, Any]]]:
        """The tag and data of each event that is now whole. After an error the stream is beyond repair."""
        return [(tag, unpack_data(packed)) for tag, packed in self.feed_packed(chunk)]

    def feed_packed(self, chunk: bytes) -> Iterator[tuple[str, bytes]]:
        """Like `feed`, and leaves the data packed."""
        if not chunk:
            return
        if self.framing is None:
            self.framing = EventFraming.PREFIXED if chunk[0] < 0x80 else EventFraming.BARE
        try:
            for frame in self._bare(chunk) if self.framing is EventFraming.BARE else self._prefixed(chunk):
                yield _split(frame)
        except UNPACK_ERRORS as error:
            raise BadMessage(f"not an event frame ({type(error).__name__})") from None

    def _bare(self, chunk: bytes) -> Iterator[object]:
        self._unpacker.feed(chunk)
        self._fed += len(chunk)
        for frame in self._unpacker:
            self._check_size(self._unpacker.tell() - self._consumed)
            self._consumed = self._unpacker.tell()
            yield frame
        self._check_size(self._fed - self._consumed)

    def _prefixed(self, chunk: bytes) -> Iterator[object]:
        self._buffer += chunk
        while len(self._buffer) >= _LENGTH_BYTES:
            size = int.from_bytes(self._buffer[:_LENGTH_BYTES])
            self._check_size(size)
            end = _LENGTH_BYTES + size
            if len(self._buffer) < end:
                return
            frame = self._buffer[_LENGTH_BYTES:end]
            del self._buffer[:end]
            yield msgpack.unpackb(frame, raw=True, max_array_len=16, max_map_len=16)

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise LimitExceeded(f"an event frame is larger than {self._max_bytes} bytes")


def unpack_data(packed: bytes) -> dict[str, Any]:
    data = unpack(packed)
    if not isinstance(data, dict):
        raise BadMessage(f"an event's data must be a map, not {type(data).__name__}")
    return data


def _split(frame: object) -> tuple[str, bytes]:
    body = frame.get(b"body") if isinstance(frame, dict) else None
    if not isinstance(body, bytes):
        raise BadMessage("an event frame has no body")
    tag, separator, packed = body.partition(_TAG_END)
    if not separator:
        raise BadMessage("an event has no tag")
    return tag.decode(errors="replace"), packed


def trim(data: dict[str, Any], size: int, limit: int) -> bytes:
    """`data`, which packs to `size` bytes, packed with its largest values replaced until it is within `limit`."""
    payload = "return" if "return" in data else "data"
    # Finding the largest values means packing them again, which a huge event is not worth.
    trimmed = _shrink(data, size - limit, _TRIM_DEPTH) if size <= TRIM_SEARCH_FACTOR * limit else None
    packed = pack(trimmed or {**data, payload: TRIMMED})
    if len(packed) <= limit:
        return packed
    names = {key: data[key][:256] for key in ("id", "jid", "_stamp") if isinstance(data.get(key), str)}
    return pack({**names, payload: TRIMMED})


def _shrink(mapping: dict[Any, Any], excess: int, depth: int) -> dict[Any, Any] | None:
    """A copy that is `excess` bytes smaller, or None if small values would have to go for that."""
    if len(mapping) > _TRIM_KEYS:
        return None
    sizes = {key: len(pack(value)) for key, value in mapping.items()}
    copy = dict(mapping)
    for key in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if sizes[key] <= _TRIM_SPARED_BYTES:
            break
        smaller = None
        if depth and isinstance(mapping[key], dict):
            smaller = _shrink(mapping[key], excess if excess < sizes[key] else sizes[key] // 2, depth - 1)
        copy[key] = TRIMMED if smaller is None else smaller
        excess -= sizes[key] - len(pack(copy[key]))
        if excess <= 0:
            return copy
    return None
