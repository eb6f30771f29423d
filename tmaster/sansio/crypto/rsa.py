"""RSA as Salt uses it: OAEP, PKCS#1 v1.5 signatures, and bare X9.31."""

import hashlib
import math
import secrets
from typing import Self

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from tmaster.errors import AuthenticationError, TmasterError

DEFAULT_ENCRYPTION = "OAEP-SHA1"
DEFAULT_SIGNING = "PKCS1v15-SHA1"
ENCRYPTIONS = {
    name: padding.OAEP(padding.MGF1(digest), digest, None)
    for name, digest in (("OAEP-SHA1", hashes.SHA1()), ("OAEP-SHA224", hashes.SHA224()))
}
SIGNINGS: dict[str, hashes.HashAlgorithm] = {"PKCS1v15-SHA1": hashes.SHA1(), "PKCS1v15-SHA224": hashes.SHA224()}

MAX_PEM_BYTES = 8192
# A smaller key cannot carry a key string under OAEP. Past the other two bounds, using a stranger's key is slow.
_KEY_BITS = range(1024, 8192 + 1)
_MAX_EXPONENT = 2**32
_PKCS1 = padding.PKCS1v15()
_BOM = b"\xef\xbb\xbf"


class BadKey(TmasterError):
    """The text is not a usable RSA key."""


class PublicKey:
    """Equal to another whatever the layout of the two PEMs. Only the DER is kept, which is a fifth of a loaded key."""

    __slots__ = ("_der",)

    def __init__(self, key: rsa.RSAPublicKey) -> None:
        self._der = key.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)

    @classmethod
    def from_pem(cls, pem: bytes) -> Self:
        if len(pem) > MAX_PEM_BYTES:
            raise BadKey(f"the key is longer than {MAX_PEM_BYTES} bytes")
        try:
            key = serialization.load_pem_public_key(_tidy(pem))
        except (ValueError, UnsupportedAlgorithm):
            raise BadKey("not a public key in PEM format") from None
        if not isinstance(key, rsa.RSAPublicKey):
            raise BadKey("not an RSA key")
        if key.key_size not in _KEY_BITS or key.public_numbers().e > _MAX_EXPONENT:
            raise BadKey(f"an RSA key must have {_KEY_BITS[0]} to {_KEY_BITS[-1]} bits and a small exponent")
        return cls(key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PublicKey) and self._der == other._der

    def __hash__(self) -> int:
        return hash(self._der)

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self._der).hexdigest()

    @property
    def pem(self) -> str:
        """With no final newline, as it is sent."""
        form = serialization.PublicFormat.SubjectPublicKeyInfo
        return self._load().public_bytes(serialization.Encoding.PEM, form).decode().rstrip()

    def encrypt(self, algorithm: str, *messages: bytes) -> list[bytes]:
        key = self._load()
        try:
            return [key.encrypt(message, ENCRYPTIONS[algorithm]) for message in messages]
        except ValueError:
            raise BadKey(f"the key is too small for {algorithm}") from None

    def verifies(self, algorithm: str, message: bytes, signature: bytes) -> bool:
        try:
            self._load().verify(signature, message, _PKCS1, SIGNINGS[algorithm])
        except InvalidSignature:
            return False
        return True

    def verifies_x931(self, message: bytes, signature: bytes) -> bool:
        numbers = self._load().public_numbers()
        if len(signature) != _length(numbers.n):
            return False
        recovered = pow(int.from_bytes(signature), numbers.e, numbers.n)
        return _x931_block(message, numbers.n) in (recovered, numbers.n - recovered)

    def _load(self) -> rsa.RSAPublicKey:
        key = serialization.load_der_public_key(self._der)
        assert isinstance(key, rsa.RSAPublicKey)
        return key


class PrivateKey:
    """Each operation takes a millisecond or more. Threads may share it."""

    def __init__(self, key: rsa.RSAPrivateKey) -> None:
        self._key = key
        self.public = PublicKey(key.public_key())

    @classmethod
    def generate(cls, bits: int = 2048) -> Self:
        return cls(rsa.generate_private_key(65537, bits))

    @classmethod
    def from_pem(cls, pem: bytes, passphrase: str | None = None) -> Self:
        password = passphrase.encode() if passphrase and b"ENCRYPTED" in pem else None
        try:
            # OpenSSL's own check tests both factors for primality, which takes 50 to 400 ms.
            key = serialization.load_pem_private_key(_tidy(pem), password, unsafe_skip_rsa_key_validation=True)
        except TypeError:
            raise BadKey("the key is encrypted, and no passphrase is set") from None
        except (ValueError, UnsupportedAlgorithm):
            raise BadKey("wrong passphrase" if password else "not a private key in PEM format") from None
        if not isinstance(key, rsa.RSAPrivateKey):
            raise BadKey("not an RSA key")
        if not _is_consistent(key.private_numbers()):
            raise BadKey("the key is corrupt")
        return cls(key)

    def to_pem(self, passphrase: str | None = None) -> bytes:
        protection = (
            serialization.BestAvailableEncryption(passphrase.encode()) if passphrase else serialization.NoEncryption()
        )
        form = serialization.PrivateFormat.TraditionalOpenSSL
        return self._key.private_bytes(serialization.Encoding.PEM, form, protection)

    def sign(self, algorithm: str, message: bytes) -> bytes:
        return self._key.sign(message, _PKCS1, SIGNINGS[algorithm])

    def decrypt(self, algorithm: str, encrypted: bytes) -> bytes:
        try:
            return self._key.decrypt(encrypted, ENCRYPTIONS[algorithm])
        except ValueError:
            raise AuthenticationError("the message was not encrypted to this key") from None

    def sign_x931(self, message: bytes) -> bytes:
        """`cryptography` has no X9.31, and Python's `pow` is not constant-time: hence the blinding and the check."""
        private = self._key.private_numbers()
        n, e = private.public_numbers.n, private.public_numbers.e
        while math.gcd(blind := secrets.randbelow(n), n) != 1:
            pass
        blinded = _x931_block(message, n) * pow(blind, e, n) % n
        by_p, by_q = pow(blinded, private.dmp1, private.p), pow(blinded, private.dmq1, private.q)
        root = (by_q + private.q * (private.iqmp * (by_p - by_q) % private.p)) * pow(blind, -1, n) % n
        signature = min(root, n - root).to_bytes(_length(n))
        if not self.public.verifies_x931(message, signature):
            raise BadKey("the key made a wrong signature")
        return signature


def _tidy(pem: bytes) -> bytes:
    return b"\n".join(line.strip() for line in pem.removeprefix(_BOM).strip().splitlines()) + b"\n"


def _is_consistent(key: rsa.RSAPrivateNumbers) -> bool:
    p, q, e = key.p, key.q, key.public_numbers.e
    return (
        min(p, q) > 2
        and p * q == key.public_numbers.n
        and (key.dmp1, key.dmq1) == (key.d % (p - 1), key.d % (q - 1))
        and e * key.dmp1 % (p - 1) == e * key.dmq1 % (q - 1) == key.iqmp * q % p == 1
    )


def _length(modulus: int) -> int:
    return (modulus.bit_length() + 7) // 8


def _x931_block(message: bytes, modulus: int) -> int:
    return int.from_bytes(b"\x6b" + b"\xbb" * (_length(modulus) - len(message) - 3) + b"\xba" + message + b"\xcc")
