"""The reply that only one minion's RSA key opens, and that the master signs. Pillar travels in it."""

from tmaster.sansio.crypto.crypticle import Crypticle, new_key
from tmaster.sansio.crypto.rsa import DEFAULT_ENCRYPTION, DEFAULT_SIGNING, PrivateKey, PublicKey
from tmaster.sansio.wire.codec import pack
from tmaster.sansio.wire.envelope import Sealed


def private_reply(master: PrivateKey, minion: PublicKey, request: Sealed, nonce: str, packed: bytes) -> bytes:
    """It takes a signature, so call it in a thread."""
    key = new_key()
    (encrypted_key,) = minion.encrypt(request.enc_algo or DEFAULT_ENCRYPTION, key.encode())
    if request.version >= 2:
        fields = (pack("key"), pack(encrypted_key), pack("pillar"), packed, pack("nonce"), pack(nonce))
        signed = b"".join((b"\x83", *fields))
        packed = pack({"data": signed, "sig": master.sign(request.sig_algo or DEFAULT_SIGNING, signed)})
    return pack({"key": encrypted_key, "pillar": Crypticle(key).seal(packed)})
