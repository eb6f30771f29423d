"""The outside of a request."""

from dataclasses import dataclass
from typing import Any

import msgpack

from tmaster.errors import BadMessage, LimitExceeded

from .addresses import KnownAddresses
from .codec import UNPACK_ERRORS, pack
from .fields import Load, optional, required
from .limits import text_length, unpack_untrusted
from .peer import Peer

BAD_LOAD = pack("bad load")  # The minion authenticates and sends again.
TRY_AGAIN = pack({"error": "The master is busy or could not store this."})  # It sends again without authenticating.
TOK_MESSAGE = b"salt"
CURRENT_VERSION = 3

_MAX_FIELDS = 16


@dataclass(frozen=True, slots=True)
class Clear:
    version: int
    load: Load


@dataclass(slots=True)  # A frozen one takes three times as long to make.
class Sealed:
    version: int
    load: bytes
    minion: str  # Only a claim. Empty before version 3.
    enc_algo: str
    sig_algo: str


def parse_from(peer: Peer, packed: bytes, addresses: KnownAddresses, now: float) -> Clear | Sealed:
    """Within the limits of the peer's address."""
    if addresses.is_known(peer.address):
        return parse_envelope(packed, addresses.clear_limit(peer.address))
    addresses.stranger_rate.charge(peer, len(packed), now)
    structure_bytes = len(packed)
    try:
        envelope = parse_envelope(packed, addresses.clear_limit(peer.address))
        structure_bytes = 0 if isinstance(envelope, Sealed) else len(packed) - text_length(envelope.load)
    finally:
        addresses.stranger_rate.surcharge(peer, structure_bytes, now)
    return envelope


def parse_envelope(packed: bytes, clear_limit: int) -> Clear | Sealed:
    """A sealed envelope is a flat map, cheap to read at any size. Anything else may unpack to many times its size."""
    flat = _flat_map(packed)
    if flat is not None and flat.get(b"enc") == b"aes":
        load, version = flat.get(b"load"), flat.get(b"version", 0)
        if not isinstance(load, bytes) or type(version) is not int:
            raise BadMessage("the envelope needs a sealed load and a numeric version")
        return Sealed(version, load, _text(flat, b"id"), _text(flat, b"enc_algo"), _text(flat, b"sig_algo"))
    if len(packed) > clear_limit:
        raise LimitExceeded(f"a clear request is past the limit of {clear_limit} bytes (tmaster.limits.stranger_bytes)")
    # Numbers can be chosen to collide as keys, which makes a map cost the square of its length.
    envelope = unpack_untrusted(packed, map_items=max(clear_limit // 64, _MAX_FIELDS))
    if not isinstance(envelope, dict) or envelope.get("enc") != "clear":
        raise BadMessage("not a request envelope")
    return Clear(optional(envelope, "version", int, 0), required(envelope, "load", dict))


def _flat_map(packed: bytes) -> dict[bytes, Any] | None:
    maps = 0

    def only_one(found: object) -> object:
        nonlocal maps
        maps += 1
        if maps > 1:
            raise ValueError("nested")
        return found

    try:
        found = msgpack.unpackb(packed, raw=True, max_array_len=0, max_map_len=_MAX_FIELDS, object_hook=only_one)
    except UNPACK_ERRORS:
        return None
    return found if isinstance(found, dict) else None


def _text(fields: dict[bytes, Any], name: bytes) -> str:
    value = fields.get(name)
    if value is None:
        return ""
    if not isinstance(value, bytes) or len(value) > 1024:
        raise BadMessage(f"the envelope's {name.decode()} is not a name")
    return value.decode(errors="surrogateescape")
