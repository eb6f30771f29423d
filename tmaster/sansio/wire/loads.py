"""Reads a minion's load in as few passes as its shape allows.

A stock minion packs its token and signature as text, which they are not. One such string sends the whole load down the
slow way of `unpack`, at four times the cost. So they are read as the bytes that they are. msgpack lays out both types
alike, apart from their first byte.
"""

from typing import Any, NoReturn

import msgpack

from .codec import UNPACK_ERRORS
from .fields import Load
from .limits import SMALL_BYTES, dry_run, unpack_untrusted
from .pieces import Skipper, pack_in_pieces

_TOK = b"\xa3tok"
_PROOFS = (_TOK, b"\xa3sig")
_TEXT_16, _BYTES_16 = b"\xda", b"\xc5"
_HEADER_16_BYTES = 3
_SHORT_BYTES = 1024
_MAX_FIELDS = 64


class _Verbatim(dict[str, Any]):
    __slots__ = ("packed_return",)
    packed_return: bytes


def unpack_load(packed: bytes) -> object:
    if len(packed) < _SHORT_BYTES:
        return _flat(packed) or unpack_untrusted(packed)
    return _plain(packed) or unpack_untrusted(_with_binary_proofs(packed))


def pack_return(load: Load) -> bytes:
    """The field `return` as the minion packed it, if every Salt can read that. Nobody may have changed it since."""
    return load.packed_return if isinstance(load, _Verbatim) else pack_in_pieces(load["return"])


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


def _plain(packed: bytes) -> Load | None:
    """A load without extension types, or text that is not UTF-8. Passed on, either could break a stock tool."""
    if len(packed) > SMALL_BYTES:
        return None
    dry_run(packed)
    reader, load = _reader_of(packed, strict_map_key=False, max_ext_len=0, ext_hook=_refuse), _Verbatim()
    try:
        for _ in range(min(reader.read_map_header(), _MAX_FIELDS)):
            field, name, value = reader.tell(), reader.unpack(), reader.tell()
            if _is_proof_as_text(packed, field, value):
                reader.skip()
                load[name] = packed[value + _HEADER_16_BYTES : reader.tell()]
            else:
                load[name] = reader.unpack()
            if name == "return":
                load.packed_return = packed[value : reader.tell()]
    except UNPACK_ERRORS:
        return None
    if reader.tell() != len(packed):
        return None
    return load if load.get("cmd") == "_return" else dict(load)


def _with_binary_proofs(packed: bytes) -> bytes:
    """Anything but a well-formed map comes back as it is."""
    skipper, view, parts, start = Skipper(packed), memoryview(packed), list[bytes | memoryview](), 0
    reader = skipper.reader
    try:
        for _ in range(min(reader.read_map_header(), _MAX_FIELDS)):
            field = reader.tell()
            skipper.skip()
            value = reader.tell()
            skipper.skip()
            if _is_proof_as_text(packed, field, value):
                parts += (view[start:value], _BYTES_16)
                start = value + 1
    except UNPACK_ERRORS:
        return packed
    return b"".join((*parts, view[start:])) if parts else packed


def _is_proof_as_text(packed: bytes, field: int, value: int) -> bool:
    return packed.startswith(_PROOFS, field) and packed.startswith(_TEXT_16, value)


def _reader_of(packed: bytes, **options: Any) -> msgpack.Unpacker:
    reader = msgpack.Unpacker(read_size=len(packed), max_buffer_size=0, **options)
    reader.feed(packed)
    return reader


def _refuse(code: int, body: bytes) -> NoReturn:
    raise ValueError("an extension type")
