"""Packed maps, taken apart and put together without unpacking their values."""

from collections.abc import Mapping
from typing import Any

import msgpack

from tmaster.errors import BadMessage

from .codec import UNPACK_ERRORS, pack


def split_map(packed: bytes) -> dict[Any, bytes]:
    reader = msgpack.Unpacker(
        use_list=False, unicode_errors="surrogateescape", max_buffer_size=len(packed) or 1, read_size=len(packed)
    )
    reader.feed(packed)
    read, skip, tell = reader.unpack, reader.skip, reader.tell
    values = {}
    try:
        for _ in range(reader.read_map_header()):
            key, start = read(), tell()
            skip()
            values[key] = packed[start : tell()]
    except UNPACK_ERRORS as error:
        raise BadMessage(f"not a msgpack map ({type(error).__name__})") from None
    return values


def join_map(values: Mapping[Any, bytes]) -> bytes:
    parts = [msgpack.Packer(buf_size=8).pack_map_header(len(values))]
    pack_text = msgpack.Packer(unicode_errors="surrogateescape", buf_size=256).pack
    for key, value in values.items():
        parts += (pack_text(key) if type(key) is str else pack(key), value)
    return b"".join(parts)
