"""Decrypting the armoured blocks in a pillar."""

import logging
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

from tmaster.errors import TmasterError
from tmaster.sansio.wire.codec import as_bytes

from .errors import RenderError
from .filters.text import text_if_possible

_log = logging.getLogger(__name__)

_OPENING = "-----BEGIN PGP MESSAGE-----"
_BLOCK = re.compile(rb"-----BEGIN PGP MESSAGE-----.*?-----END PGP MESSAGE-----", re.DOTALL)
_KEY_FILES = ("private-keys-v1.d", "pubring.kbx", "pubring.gpg", "secring.gpg", "public-keys.d/pubring.db")


class Gpg:
    """The master runs the program, and remembers its answers for all workers."""

    def __init__(self, keydir: str, ask: Callable[[str, Any], Any]) -> None:
        self._keydir = keydir
        self._ask = ask

    def decrypt(self, data: Any, found: set[Any], must_succeed: bool) -> Any:
        """Changes maps and lists in place, and adds what it decrypted to `found`. Keys are left alone."""
        blocks = list(dict.fromkeys(_blocks_in(data)))
        try:
            asked = {"keydir": self._keydir, "ring": self._key_ring(), "blocks": blocks}
            outcomes = dict(zip(blocks, self._ask("gpg", asked) if blocks else (), strict=True))
        except TmasterError as error:
            raise RenderError(str(error)) from None

        def opened(match: re.Match[bytes]) -> bytes:
            plain, reason = outcomes.get(block := _with_line_feeds(match[0]), (b"", "it is inside another"))
            if not plain:
                message = f"could not decrypt a value with the keys in {self._keydir}: {reason}"
                if must_succeed:
                    raise RenderError(message)
                _log.warning("%s. It stays encrypted; gpg_decrypt_must_succeed would fail its file instead", message)
                return block
            found.add(text_if_possible((plain := as_bytes(plain)).strip()))
            return plain

        return _with_blocks_replaced(data, opened)

    def _key_ring(self) -> tuple[int, ...]:
        changed = []
        for name in _KEY_FILES:
            try:
                changed.append(os.stat(f"{self._keydir}/{name}").st_ctime_ns)
            except OSError:
                changed.append(0)
        return tuple(changed)


def _with_line_feeds(block: bytes) -> bytes:
    return block.replace(b"\\n", b"\n")


def _blocks_in(data: Any) -> Iterator[bytes]:
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _blocks_in(item)
    elif isinstance(data, bytes) or (isinstance(data, str) and _OPENING in data):
        yield from map(_with_line_feeds, _BLOCK.findall(as_bytes(data)))


def _with_blocks_replaced(data: Any, replace: Callable[[re.Match[bytes]], bytes]) -> Any:
    if isinstance(data, dict):
        data.update({key: _with_blocks_replaced(value, replace) for key, value in data.items()})
    elif isinstance(data, list):
        data[:] = [_with_blocks_replaced(item, replace) for item in data]
    elif isinstance(data, bytes) or (isinstance(data, str) and _OPENING in data):
        content, blocks = _BLOCK.subn(replace, data.encode() if isinstance(data, str) else data)
        return text_if_possible(content.rstrip(b"\n") if blocks else content)
    return data
