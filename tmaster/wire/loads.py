"""Reads a minion's load in as few passes as its shape allows.

A stock minion packs its token and signature as text, which they are not. One such string sends the whole load down the
slow way of `unpack`, at four times the cost. So they are first marked as the bytes that they are. msgpack lays out both
types alike, apart from their first byte.
"""

from typing import Any, NoReturn

import msgpack

from .codec import UNPACK_ERRORS, pack
from .fields import Load
from .limits import SMALL_BYTES, dry_run, unpack_untrusted

_TOK, _SIG, _RETURN = b"\xa3tok", b"\xa3sig", b"\xa6return"
_TEXT_16, _BYTES_16 = b"\xda", b"\xc5"
_WORTHWHILE_BYTES = 1024
_MAX_FIELDS = 64

_Places = dict[bytes, slice]  # Where each value lies, by its packed name.


class _Verbatim(dict[str, Any]):
    __slots__ = ("packed_return",)
    packed_return: bytes


def unpack_load(packed: bytes) -> object:
    if len(packed) < _WORTHWHILE_BYTES:
        return _flat(packed) or unpack_untrusted(packed)
    places = _places_in(packed)
    marked = _with_binary_proofs(packed, places)
    return _with_plain_return(marked, places) or unpack_untrusted(marked)


def pack_return(load: Load) -> bytes:
    """The field `return` as the minion packed it, if every Salt can read that."""
    return load.packed_return if isinstance(load, _Verbatim) else pack(load["return"])


def _flat(packed: bytes) -> dict[str, object] | None:
    """Most requests are, and such a load needs no dry run to bound its depth or its lists."""
    if packed.count(_TOK) != 1:
        return None
    marked = packed.replace(_TOK + _TEXT_16, _TOK + _BYTES_16)
    try:
        load = msgpack.unpackb(marked, timestamp=1, max_array_len=0, max_map_len=_MAX_FIELDS, ext_hook=_refuse)
    except UNPACK_ERRORS:
        return None
    # If the load has that field, the one match was its name, and no part of another value.
    return load if type(load) is dict and "tok" in load and dict not in map(type, load.values()) else None


def _with_plain_return(packed: bytes, places: _Places) -> _Verbatim | None:
    """Extension types and text that is not UTF-8 can break a stock tool, so a return with either is packed anew."""
    if _RETURN not in places or len(packed) > SMALL_BYTES:
        return None
    dry_run(packed)
    try:
        load = _Verbatim(msgpack.unpackb(packed, strict_map_key=False, max_ext_len=0, ext_hook=_refuse))
    except UNPACK_ERRORS:
        return None
    load.packed_return = packed[places[_RETURN]]
    return load if len(load) == len(places) else None  # Else a name stands twice, in two spellings.


def _refuse(code: int, body: bytes) -> NoReturn:
    raise ValueError("an extension type")


def _with_binary_proofs(packed: bytes, places: _Places) -> bytes:
    proofs = (places[name].start for name in (_TOK, _SIG) if name in places)
    view, parts, start = memoryview(packed), list[bytes | memoryview](), 0
    for place in sorted(place for place in proofs if packed.startswith(_TEXT_16, place)):
        parts += (view[start:place], _BYTES_16)
        start = place + 1
    return b"".join((*parts, view[start:])) if parts else packed


def _places_in(packed: bytes) -> _Places:
    """Empty for anything but a well-formed map of a few different fields."""
    reader = msgpack.Unpacker(read_size=len(packed), max_buffer_size=0)
    reader.feed(packed)
    places = {}
    try:
        fields = reader.read_map_header()
        for _ in range(fields if fields <= _MAX_FIELDS else 0):
            name = reader.tell()
            reader.skip()
            value = reader.tell()
            reader.skip()
            places[packed[name:value]] = slice(value, reader.tell())
    except UNPACK_ERRORS:
        return {}
    return places if len(places) == fields else {}
