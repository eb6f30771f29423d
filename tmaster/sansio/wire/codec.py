"""msgpack as Salt speaks it.

Salt packs text and bytes alike as msgpack str, so whatever is valid UTF-8 unpacks as text and the rest as bytes.
A binary field can therefore arrive as either: read it through `as_bytes`.
"""

import datetime
import re
from typing import Any

import msgpack

from tmaster.errors import BadMessage

_DATETIME_CODE = 78
_CONSTANT_CODE = 79
_DATETIME_FORMAT = "%Y%m%dT%H:%M:%S.%f"
_DATETIME_LENGTH = 24
_DATETIME = re.compile(rb"\d{8}T[0-2]\d:\d\d:\d\d\.\d{6}")

UNPACK_ERRORS = (ValueError, TypeError, RecursionError, msgpack.UnpackException)


class PackedValue:
    """Stands for a value that is left packed, where it takes a sixth of the room."""

    __slots__ = ("packed",)

    def __init__(self, packed: bytes) -> None:
        self.packed = packed


def pack(value: object) -> bytes:
    """Keeps text and bytes apart. Every Salt reader accepts that."""
    try:
        packed: bytes = msgpack.Packer(default=_pack_other).pack(value)
    except UnicodeEncodeError:  # A file name that is not UTF-8. Always allowing for one is much slower.
        packed = msgpack.packb(value, default=_pack_other, unicode_errors="surrogateescape")
    return packed


def pack_bytes(first: bytes, second: bytes) -> bytes:
    """The two as one byte string, with one copy where `pack(first + second)` makes three."""
    return b"".join((b"\xc6", (len(first) + len(second)).to_bytes(4), first, second))


def unpack(packed: bytes, **limits: Any) -> Any:
    """Salt sends no msgpack timestamp. One becomes a float: as objects, any number can be given the same hash."""
    try:
        try:
            return msgpack.unpackb(packed, strict_map_key=False, timestamp=1, ext_hook=_unpack_ext, **limits)
        except UnicodeDecodeError:
            raw = msgpack.unpackb(packed, raw=True, strict_map_key=False, timestamp=1, ext_hook=_unpack_ext, **limits)
            return _decode(raw)
    except UNPACK_ERRORS as error:
        raise BadMessage(f"not valid msgpack ({type(error).__name__})") from None


def as_bytes(value: object) -> bytes:
    if isinstance(value, bytes):
        return value
    if isinstance(value, str):
        return value.encode()
    raise BadMessage(f"expected bytes, not {type(value).__name__}")


def _decode(value: Any) -> Any:
    kind = type(value)
    if kind is bytes:
        try:
            return value.decode()
        except UnicodeDecodeError:
            return value
    if kind is dict:
        return {_decode(key): _decode(item) for key, item in value.items()}
    if kind is list:
        return [_decode(item) for item in value]
    return value


def _pack_other(value: object) -> object:
    if isinstance(value, PackedValue):
        return unpack(value.packed)
    if isinstance(value, datetime.date):
        # An early year is written without the zeros that it takes to read it back.
        return msgpack.ExtType(_DATETIME_CODE, value.strftime(_DATETIME_FORMAT).zfill(_DATETIME_LENGTH).encode())
    if isinstance(value, set | frozenset):
        return list(value)
    if isinstance(value, int):  # Too large for msgpack.
        return str(value)
    raise TypeError(f"cannot pack {type(value).__name__}")


def _unpack_ext(code: int, body: bytes) -> object:
    if code == _DATETIME_CODE:
        if not _DATETIME.fullmatch(body):
            raise ValueError("not a time as Salt writes it")
        return datetime.datetime.fromisoformat(body.decode())  # `strptime` takes ten times as long.
    return msgpack.ExtType(code, body) if code == _CONSTANT_CODE and _is_constant(body) else body


def _is_constant(body: bytes) -> bool:
    """Passed on, any other body would make a whole event or mine reply unreadable to Salt."""
    if not body.startswith(b"\x92"):
        return False
    try:
        pair = msgpack.unpackb(body, max_array_len=2, max_map_len=0, max_ext_len=0)
    except UNPACK_ERRORS:
        return False
    return not any(isinstance(part, list | dict) for part in pair)
