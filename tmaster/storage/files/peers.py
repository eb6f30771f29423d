"""`<cachedir>/publish_auth/<jid>` holds the id of the minion that published the job."""

import contextlib
import os
from pathlib import Path

from tmaster.errors import BadMessage, LimitExceeded, StorageError
from tmaster.sansio.wire.names import MAX_NAME_BYTES, is_jid

from .disk import make_folder, read_regular, write_atomically


class FilePeerStore:
    def __init__(self, cachedir: Path) -> None:
        self._folder = cachedir / "publish_auth"

    def put(self, jid: str, minion: str) -> None:
        if not is_jid(jid):
            raise BadMessage("not a job id")
        try:
            make_folder(self._folder, 0o700)
            write_atomically(self._folder / jid, minion.encode())
        except OSError as error:
            raise StorageError(f"cannot record the publisher of job {jid}: {error}") from None

    def get(self, jid: str) -> str | None:
        if is_jid(jid):
            with contextlib.suppress(OSError, LimitExceeded, UnicodeDecodeError):
                return read_regular(self._folder / jid, MAX_NAME_BYTES, follow_links=False).decode()
        return None

    def expire(self, before: float) -> None:
        with contextlib.suppress(FileNotFoundError), os.scandir(self._folder) as entries:
            for entry in entries:
                with contextlib.suppress(FileNotFoundError):
                    if entry.is_file() and entry.stat().st_mtime < before:
                        os.unlink(entry)
