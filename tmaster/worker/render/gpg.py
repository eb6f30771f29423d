"""Decrypting the armoured blocks in a pillar, with the `gpg` program."""

import os
import re
import subprocess
from collections.abc import Callable
from typing import Any

from tmaster.runtime.cache import SizedCache

from .errors import RenderError
from .filters.text import text_if_possible

SECRET_CACHE_BYTES = 8 << 20

_OPENING = "-----BEGIN PGP MESSAGE-----"
_BLOCK = re.compile(rb"-----BEGIN PGP MESSAGE-----.*?-----END PGP MESSAGE-----", re.DOTALL)
_KEY_FILES = ("private-keys-v1.d", "pubring.kbx", "pubring.gpg", "secring.gpg", "public-keys.d/pubring.db")


class Gpg:
    """Secrets are kept by ciphertext and by the state of the key ring, so a removed key stops working at once."""

    def __init__(self, keydir: str, must_succeed: bool, warn: Callable[[str], object]) -> None:
        self._keydir = keydir
        self._must_succeed = must_succeed
        self._warn = warn
        self._secrets: SizedCache[tuple[bytes, tuple[int, ...]], bytes] = SizedCache(SECRET_CACHE_BYTES)

    def decrypt(self, data: Any, found: set[Any]) -> Any:
        """Changes maps and lists in place, and adds what it decrypted to `found`. Keys are left alone."""
        return self._walk(data, self._key_ring(), found)

    def _walk(self, data: Any, ring: tuple[int, ...], found: set[Any]) -> Any:
        if isinstance(data, dict):
            data.update({key: self._walk(value, ring, found) for key, value in data.items()})
        elif isinstance(data, list):
            data[:] = [self._walk(item, ring, found) for item in data]
        elif isinstance(data, bytes) or (isinstance(data, str) and _OPENING in data):
            content = data.encode() if isinstance(data, str) else data
            content, blocks = _BLOCK.subn(lambda block: self._open(block[0], ring, found), content)
            return text_if_possible(content.rstrip(b"\n") if blocks else content)
        return data

    def _open(self, block: bytes, ring: tuple[int, ...], found: set[Any]) -> bytes:
        block = block.replace(b"\\n", b"\n")
        plain = self._secrets.get((block, ring)) or self._run(block)
        if not plain:
            return block
        self._secrets.put((block, ring), plain, len(block) + len(plain))
        found.add(text_if_possible(plain.strip()))
        return plain

    def _run(self, block: bytes) -> bytes:
        command = ["gpg", f"--homedir={self._keydir}", "--batch", "--no-tty", "--decrypt"]
        try:
            done = subprocess.run(command, input=block, capture_output=True, check=False)
        except FileNotFoundError:
            raise RenderError("the gpg program is not installed on the master") from None
        if not done.stdout:
            reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            message = f"could not decrypt a value with the keys in {self._keydir}: {reason}"
            if self._must_succeed:
                raise RenderError(message)
            self._warn(message)
        return done.stdout

    def _key_ring(self) -> tuple[int, ...]:
        changed = []
        for name in _KEY_FILES:
            try:
                changed.append(os.stat(f"{self._keydir}/{name}").st_ctime_ns)
            except OSError:
                changed.append(0)
        return tuple(changed)
