"""Salt's `localfs` cache: a bank is a folder below `cachedir`, and each of its keys a file of msgpack."""

import os
import shutil
from pathlib import Path
from typing import Any

from tmaster.errors import BadMessage, StorageError
from tmaster.sansio.wire.codec import pack, unpack

from .disk import confine, read_regular, write_atomically

MAX_VALUE_BYTES = 64 * 2**20
# They lie in `cachedir` and are no banks. Whoever could write there would have a login, or the master's secrets.
_PRIVATE = ("tmaster", "tokens", "sessions", "vault")


class FileBanks:
    """The methods block. No bank leads out of `cachedir`."""

    def __init__(self, cachedir: Path) -> None:
        self._cachedir = cachedir

    def store(self, bank: str, key: str, data: Any) -> None:
        path = self._path(f"{bank}/{key}.p")
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, pack(data), via=self._cachedir)

    def fetch(self, bank: str, key: str) -> Any:
        """As in Salt, a key that is absent gives an empty map, and a bank may also be one file that holds a map."""
        if (path := self._path(f"{bank}/{key}.p")).is_file():
            return _read(path)
        whole = _read(path) if (path := self._path(f"{bank.rstrip('/')}.p")).is_file() else {}
        return whole.get(key, {}) if isinstance(whole, dict) else {}

    def keys(self, bank: str) -> list[str]:
        folder = self._path(bank)
        return sorted(name.removesuffix(".p") for name in os.listdir(folder)) if folder.is_dir() else []

    def flush(self, bank: str, key: str | None) -> bool:
        path = self._path(bank if key is None else f"{bank}/{key}.p")
        if key is None and path.is_dir():
            shutil.rmtree(path)
        elif key is not None and path.is_file():
            path.unlink()
        else:
            return False
        return True

    def _path(self, relative: str) -> Path:
        path = confine(self._cachedir, relative)
        steps = path.resolve().relative_to(self._cachedir.resolve()).parts
        if not steps or steps[0] in _PRIVATE or steps[0].startswith("."):
            raise BadMessage(f"{relative[:200]!r} is not in a bank of the cache")
        return path


def _read(path: Path) -> Any:
    try:
        return unpack(read_regular(path, MAX_VALUE_BYTES))
    except BadMessage as error:
        raise StorageError(f"the cache file {path} is damaged: {error}") from None
