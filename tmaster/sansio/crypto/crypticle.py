"""Salt's symmetric format: AES-192-CBC, then HMAC-SHA256 over the IV and the ciphertext."""

import base64
import os
from hmac import compare_digest

from cryptography.hazmat.primitives import hashes, hmac
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from tmaster.errors import AuthenticationError

KEY_BYTES = 56
_AES_KEY_BYTES = 24
_BLOCK = 16
_MAC_BYTES = 32
_MAGIC = b"pickle::"  # No pickle is involved.
_PADDINGS = [bytes([count]) * count for count in range(_BLOCK, 0, -1)]


def new_key() -> str:
    return key_from(os.urandom(KEY_BYTES))


def key_from(material: bytes) -> str:
    """RSA and digests work on this text, not on the bytes behind it."""
    return base64.b64encode(material[:KEY_BYTES]).decode()


class Crypticle:
    """One thread at a time may use it.

    Setting up a cipher costs more than a small message does, so one CBC stream runs on from message to message.
    Sealing starts with a random block, whose ciphertext is an unpredictable IV for the rest. Opening feeds the IV
    as a block and discards what comes of it.
    """

    __slots__ = ("_decryptor", "_encryptor", "_mac", "key")

    def __init__(self, key: str) -> None:
        material = base64.b64decode(key)
        cipher = Cipher(algorithms.AES(material[:_AES_KEY_BYTES]), modes.CBC(bytes(_BLOCK)))
        self.key = key
        self._mac = hmac.HMAC(material[_AES_KEY_BYTES:], hashes.SHA256())
        self._encryptor = cipher.encryptor()
        self._decryptor = cipher.decryptor()

    def seal(self, packed: bytes, nonce: bytes = b"") -> bytes:
        return b"".join(self.seal_in_parts(packed, nonce))

    def seal_in_parts(self, packed: bytes, nonce: bytes = b"") -> tuple[bytes, bytes]:
        """For a caller that copies them anyway."""
        padding = _PADDINGS[(len(_MAGIC) + len(nonce) + len(packed)) % _BLOCK]
        encrypted = self._encryptor.update(b"".join((os.urandom(_BLOCK), _MAGIC, nonce, packed, padding)))
        return encrypted, self._mac_of(encrypted)

    def open(self, sealed: bytes, nonce: bytes = b"") -> bytes:
        encrypted = memoryview(sealed)[:-_MAC_BYTES]
        if (
            len(encrypted) < 2 * _BLOCK
            or len(encrypted) % _BLOCK
            or not compare_digest(self._mac_of(encrypted), sealed[-_MAC_BYTES:])
        ):
            raise AuthenticationError("the message does not open with this key")
        plain = self._decryptor.update(encrypted)
        if not plain.startswith(_MAGIC + nonce, _BLOCK) or not 0 < plain[-1] <= _BLOCK:
            raise AuthenticationError("the message has the wrong nonce or padding")
        return plain[_BLOCK + len(_MAGIC) + len(nonce) : -plain[-1]]

    def _mac_of(self, encrypted: bytes | memoryview) -> bytes:
        mac = self._mac.copy()  # Setting up the key takes longer than a short message.
        mac.update(encrypted)
        return mac.finalize()
