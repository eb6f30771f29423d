"""Fingerprints of keys, as operators compare them."""

import hashlib

NOT_A_KEY = "not a key"


def fingerprint(pem: str, hash_type: str) -> str:
    """What a minion's own `key.finger` prints: the digest of the lines between the first and the last."""
    (body,) = pem.split("-----")[2:3] or [""]
    return _digest("".join(f"{line}\n" for line in body.split()), hash_type) if body.strip() else NOT_A_KEY


def has_fingerprint(pem: str, expected: str, hash_type: str) -> bool:
    """`salt-key` of 3008 prints the digest of the whole file instead, which may or may not end in a line feed."""
    whole = [_digest(file, hash_type) for file in (pem, pem.rstrip(), pem.rstrip() + "\n")]
    return expected.strip().lower() in (fingerprint(pem, hash_type), *whole)


def _digest(text: str, hash_type: str) -> str:
    return hashlib.new(hash_type, text.encode()).digest().hex(":")
