"""Decrypting the armoured blocks in a pillar, with the `gpg` program."""

import logging
import os
import re
import subprocess
from collections.abc import Callable
from typing import Any

from tmaster.runtime.cache import SizedCache

from .errors import RenderError
from .filters.text import text_if_possible

SECRET_CACHE_BYTES = 8 << 20

_log = logging.getLogger(__name__)

_OPENING = "-----BEGIN PGP MESSAGE-----"
_BLOCK = re.compile(rb"-----BEGIN PGP MESSAGE-----.*?-----END PGP MESSAGE-----", re.DOTALL)
_KEY_FILES = ("private-keys-v1.d", "pubring.kbx", "pubring.gpg", "secring.gpg", "public-keys.d/pubring.db")


class Gpg:
    """Secrets are kept by ciphertext and by the state of the key ring, so a removed key stops working at once."""

    def __init__(self, keydir: str) -> None:
        self._keydir = keydir
        self._secrets: SizedCache[tuple[bytes, tuple[int, ...]], bytes] = SizedCache(SECRET_CACHE_BYTES)

    def decrypt(self, data: Any, found: set[Any], must_succeed: bool) -> Any:
        """Changes maps and lists in place, and adds what it decrypted to `found`. Keys are left alone."""
        ring = self._key_ring()

        def opened(match: re.Match[bytes]) -> bytes:
            block = match[0].replace(b"\\n", b"\n")
            plain = self._secrets.get((block, ring)) or self._run(block, must_succeed)
            if not plain:
                return block
            self._secrets.put((block, ring), plain, len(block) + len(plain))
            found.add(text_if_possible(plain.strip()))
            return plain

        return _with_blocks_replaced(data, opened)

    def _run(self, block: bytes, must_succeed: bool) -> bytes:
        command = ["gpg", f"--homedir={self._keydir}", "--batch", "--no-tty", "--decrypt"]
        try:
            done = subprocess.run(command, input=block, capture_output=True, check=False)
        except FileNotFoundError:
            raise RenderError("the gpg program is not installed on the master") from None
        if not done.stdout:
            reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            message = f"could not decrypt a value with the keys in {self._keydir}: {reason}"
            if must_succeed:
                raise RenderError(message)
            _log.warning("%s. It stays encrypted; gpg_decrypt_must_succeed would fail its file instead", message)
        return done.stdout

    def _key_ring(self) -> tuple[int, ...]:
        changed = []
        for name in _KEY_FILES:
            try:
                changed.append(os.stat(f"{self._keydir}/{name}").st_ctime_ns)
            except OSError:
                changed.append(0)
        return tuple(changed)


def _with_blocks_replaced(data: Any, replace: Callable[[re.Match[bytes]], bytes]) -> Any:
    if isinstance(data, dict):
        data.update({key: _with_blocks_replaced(value, replace) for key, value in data.items()})
    elif isinstance(data, list):
        data[:] = [_with_blocks_replaced(item, replace) for item in data]
    elif isinstance(data, bytes) or (isinstance(data, str) and _OPENING in data):
        content, blocks = _BLOCK.subn(replace, data.encode() if isinstance(data, str) else data)
        return text_if_possible(content.rstrip(b"\n") if blocks else content)
    return data
