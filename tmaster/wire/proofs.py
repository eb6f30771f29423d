"""A stock minion packs its token and signature as text, which they are not.

One such string sends the whole load down the slow way of `unpack`, at four times the cost. So in a load of any size
they are first marked as the bytes that they are. msgpack lays out both types alike, apart from their first byte.
"""

import msgpack

from .codec import UNPACK_ERRORS

_PROOFS = (b"\xa3tok", b"\xa3sig")
_TEXT_16, _BYTES_16 = b"\xda", b"\xc5"
_WORTHWHILE_BYTES = 1024
_MAX_FIELDS = 64


def with_binary_proofs(packed: bytes) -> bytes:
    """Anything but a well-formed map comes back as it is."""
    if len(packed) < _WORTHWHILE_BYTES:
        return packed
    try:
        places = _places_of_proofs(packed)
    except UNPACK_ERRORS:
        return packed
    view, parts, start = memoryview(packed), list[bytes | memoryview](), 0
    for place in places:
        parts += (view[start:place], _BYTES_16)
        start = place + 1
    return b"".join((*parts, view[start:])) if places else packed


def _places_of_proofs(packed: bytes) -> list[int]:
    reader = msgpack.Unpacker(read_size=len(packed), max_buffer_size=0)
    reader.feed(packed)
    places = []
    for _ in range(min(reader.read_map_header(), _MAX_FIELDS)):
        key = reader.tell()
        reader.skip()
        value = reader.tell()
        reader.skip()
        if packed.startswith(_PROOFS, key) and packed.startswith(_TEXT_16, value):
            places.append(value)
    return places
