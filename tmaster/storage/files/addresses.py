"""The addresses from which minions have proven their ids, kept so that a restart does not make strangers of them."""

from collections.abc import Mapping
from pathlib import Path

from tmaster.errors import StorageError, TmasterError
from tmaster.sansio.wire.codec import pack, unpack

from .disk import make_folder, read_regular, write_atomically

FORMAT_VERSION = 1
_MAX_BYTES = 32 * 1024 * 1024


class AddressFile:
    def __init__(self, path: Path) -> None:
        self._path = path

    def load(self) -> dict[str, float]:
        try:
            stored = unpack(read_regular(self._path, _MAX_BYTES))
            if stored["version"] != FORMAT_VERSION:
                raise ValueError("a newer tmaster wrote it")
            return {str(address): float(seen) for address, seen in stored["seen"].items()}
        except FileNotFoundError:
            return {}
        except (OSError, TmasterError, LookupError, TypeError, ValueError, AttributeError) as error:
            raise StorageError(f"cannot read {self._path}: {error}") from None

    def save(self, seen: Mapping[str, float]) -> None:
        make_folder(self._path.parent, 0o700)
        write_atomically(self._path, pack({"version": FORMAT_VERSION, "seen": seen}))
