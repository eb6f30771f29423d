"""The shared keys in one private file, and Salt's dropfile."""

import os
from dataclasses import fields
from pathlib import Path

from tmaster.errors import BadMessage, LimitExceeded, StorageError
from tmaster.sansio.wire.codec import pack, unpack
from tmaster.storage.secrets import Secrets

from .disk import make_folder, read_regular, write_atomically

_FORMAT = 1
_MAX_BYTES = 256 * 1024 * 1024


class FileSecretStore:
    def __init__(self, cachedir: Path, state_dir: Path) -> None:
        self._dropfile = str(cachedir / ".dfn")
        self._file = state_dir / "secrets"

    def load(self) -> Secrets | None:
        try:
            stored = unpack(read_regular(self._file, _MAX_BYTES, follow_links=False))
            if stored["format"] != _FORMAT:
                raise StorageError(f"{self._file} has format {stored['format']}, from a newer tmaster")
            return Secrets(**{field.name: stored[field.name] for field in fields(Secrets)})
        except FileNotFoundError:
            return None
        except (OSError, BadMessage, LimitExceeded, KeyError, TypeError) as error:
            raise StorageError(f"{self._file} is unreadable: {error}") from None

    def save(self, secrets: Secrets) -> None:
        make_folder(self._file.parent, 0o700)
        stored = {field.name: getattr(secrets, field.name) for field in fields(Secrets)}
        write_atomically(self._file, pack({"format": _FORMAT, **stored}), sync=True)

    def drop(self) -> None:
        self._file.unlink(missing_ok=True)

    def take_dropfile(self) -> bool:
        # Whatever it holds: while it exists, no tool writes another.
        if not os.path.lexists(self._dropfile):
            return False
        os.unlink(self._dropfile)
        return True
