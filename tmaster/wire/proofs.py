"""A stock minion packs its token and signature as text, which they are not.

One such string sends the whole load down the slow way of `unpack`, at four times the cost. So they are first marked
as the bytes that they are. msgpack lays out both types alike, apart from their first byte.
"""

from typing import NoReturn

import msgpack

from .codec import UNPACK_ERRORS
from .limits import unpack_untrusted

_TOK = b"\xa3tok"
_PROOFS = (_TOK, b"\xa3sig")
_TEXT_16, _BYTES_16 = b"\xda", b"\xc5"
_WORTHWHILE_BYTES = 1024
_MAX_FIELDS = 64


def unpack_load(packed: bytes) -> object:
    return _short_and_flat(packed) or unpack_untrusted(with_binary_proofs(packed))


def _short_and_flat(packed: bytes) -> dict[str, object] | None:
    """Most requests are, and such a load needs no dry run to bound its depth or its lists."""
    if len(packed) >= _WORTHWHILE_BYTES or packed.count(_TOK) != 1:
        return None
    marked = packed.replace(_TOK + _TEXT_16, _TOK + _BYTES_16)
    try:
        load = msgpack.unpackb(marked, timestamp=1, max_array_len=0, max_map_len=_MAX_FIELDS, ext_hook=_refuse)
    except UNPACK_ERRORS:
        return None
    # If the load has that field, the one match was its name, and no part of another value.
    return load if type(load) is dict and "tok" in load and dict not in map(type, load.values()) else None


def _refuse(code: int, body: bytes) -> NoReturn:
    raise ValueError("an extension type")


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
