"""Thousands of distinct RSA keys, made quickly by pairing up a pool of primes. They are no good for anything else."""

import itertools
import json
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import rsa

from tmaster.sansio.crypto.rsa import PrivateKey

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
PRIMES = 240  # Enough for 28,680 keys.
_EXPONENT = 65537
_KEY_BYTES = 256


class PairedKey(PrivateKey):
    def __init__(self, p: int, q: int) -> None:
        d = pow(_EXPONENT, -1, (p - 1) * (q - 1))
        self._p, self._q, self._q_inverse = p, q, pow(q, -1, p)
        public = rsa.RSAPublicNumbers(_EXPONENT, p * q)
        numbers = rsa.RSAPrivateNumbers(p, q, d, d % (p - 1), d % (q - 1), self._q_inverse, public)
        super().__init__(numbers.private_key(unsafe_skip_rsa_key_validation=True))

    def sign_x931(self, message: bytes) -> bytes:
        """Every minion signs the same word, so the slow part is done once for each prime."""
        p, q = self._p, self._q
        by_p, by_q = _root(message, p), _root(message, q)
        root = by_q + q * (self._q_inverse * (by_p - by_q) % p)
        return min(root, p * q - root).to_bytes(_KEY_BYTES)


def fresh_keys() -> Iterator[PrivateKey]:
    """The same keys in the same order each time."""
    primes = _primes()
    return (PairedKey(p, q) for at, p in enumerate(primes) for q in primes[:at])


def master_key() -> PrivateKey:
    return PairedKey(*_primes()[-2:])


@cache
def _root(message: bytes, prime: int) -> int:
    block = int.from_bytes(b"\x6b" + b"\xbb" * (_KEY_BYTES - len(message) - 3) + b"\xba" + message + b"\xcc")
    return pow(block, pow(_EXPONENT, -1, prime - 1), prime)


@cache
def _primes() -> list[int]:
    file = CACHE / "tmaster-bench" / f"primes-{PRIMES}.json"
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        draft = file.with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps(list(itertools.islice(_new_primes(), PRIMES))))
        draft.replace(file)
    return list(json.loads(file.read_text()))


def _new_primes() -> Iterator[int]:
    while True:
        numbers = rsa.generate_private_key(_EXPONENT, 8 * _KEY_BYTES).private_numbers()
        yield from (numbers.p, numbers.q)
