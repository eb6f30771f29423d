"""The `_auth` request and its replies."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tmaster.errors import AuthenticationError, BadMessage
from tmaster.sansio.crypto.rsa import DEFAULT_ENCRYPTION, DEFAULT_SIGNING, PrivateKey, PublicKey

from .codec import as_bytes, pack, unpack
from .envelope import Clear
from .fields import optional, required

_MAX_FIELD_BYTES = 8192
_MAX_GRAINS_BYTES = 8192


@dataclass(frozen=True, slots=True)
class AuthRequest:
    """Equal to a repeat of itself. Every field is short, since many of these wait at once."""

    version: int
    minion: str  # Not yet checked for form: an invalid id gets a signed refusal.
    pub: str
    nonce: str
    token: bytes
    enc_algo: str
    sig_algo: str
    packed_grains: bytes = field(compare=False)  # Unpacked, they may take seventy times the room.

    @property
    def grains(self) -> Mapping[Any, Any]:
        grains: Mapping[Any, Any] = unpack(self.packed_grains) if self.packed_grains else {}
        return grains

    @classmethod
    def parse(cls, envelope: Clear) -> "AuthRequest":
        load = envelope.load
        minion, grains = load.get("id"), optional(load, "autosign_grains", dict, {})
        request = cls(
            envelope.version,
            minion if isinstance(minion, str) else "",
            required(load, "pub", str),
            required(load, "nonce", str) if envelope.version >= 2 else "",
            as_bytes(load.get("token") or b""),
            optional(load, "enc_algo", str, DEFAULT_ENCRYPTION),
            optional(load, "sig_algo", str, DEFAULT_SIGNING),
            pack(grains) if grains else b"",
        )
        size = len(request.minion) + len(request.pub) + len(request.nonce) + len(request.token)
        if size > _MAX_FIELD_BYTES or len(request.packed_grains) > _MAX_GRAINS_BYTES:
            raise BadMessage(
                f"an authentication has at most {_MAX_FIELD_BYTES} bytes, and as much again of autosign_grains"
            )
        return request


class Grant(NamedTuple):
    """What an accepted minion is given."""

    publish_key: str
    publish_key_signature: bytes
    session_key: str
    publish_port: int
    master_pem: str
    pub_sig: str | None


def unsigned_refusal(reason: str) -> bytes:
    return pack({"enc": "clear", "load": {"ret": reason}})


def refusal(master: PrivateKey, request: AuthRequest, result: bool | str) -> bytes:
    """True is "wait", False is "give up", and "full" is "no room". It signs, so call it in a thread."""
    if request.version < 2:
        return pack({"enc": "clear", "load": {"ret": result}})
    return _signed(master, request, {"ret": result})


def acceptance(master: PrivateKey, request: AuthRequest, key: PublicKey, grant: Grant) -> bytes:
    """It decrypts and signs, so call it in a thread."""
    secrets = {"aes": grant.publish_key.encode(), "session": grant.session_key.encode()}
    if token := open_token(master, request):
        secrets["token"] = token
    body: dict[str, object] = {
        "enc": "pub",
        "pub_key": grant.master_pem,
        "publish_port": grant.publish_port,
        "sig": grant.publish_key_signature,
        **dict(zip(secrets, key.encrypt(request.enc_algo, *secrets.values()), strict=True)),
    }
    if grant.pub_sig is not None:
        body["pub_sig"] = grant.pub_sig
    return _signed(master, request, body) if request.version >= 2 else pack(body)


def open_token(master: PrivateKey, request: AuthRequest) -> bytes:
    """A token for another master's key is left out, as Salt does. The minion then judges our key for itself."""
    try:
        return master.decrypt(request.enc_algo, request.token) if request.token else b""
    except AuthenticationError:
        return b""


def _signed(master: PrivateKey, request: AuthRequest, body: dict[str, object]) -> bytes:
    load = pack({**body, "nonce": request.nonce})
    return pack({"enc": "clear", "load": load, "sig": master.sign(request.sig_algo, load)})
