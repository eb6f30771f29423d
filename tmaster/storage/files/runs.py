"""Runs as private files, in `runs/open` and `runs/ended`. A record is a header and its bytes."""

import contextlib
import os
import struct
import threading
import zlib
from pathlib import Path
from typing import BinaryIO

from tmaster.errors import BadMessage, Conflict, StorageError
from tmaster.sansio.wire.names import is_jid
from tmaster.storage.runs import PAGE_BYTES, Page

from .disk import make_folder, sync_folder

_HEADER = struct.Struct("<QI")  # The length and the checksum of the bytes. A checksum of these two follows.
_HEADER_BYTES = _HEADER.size + 4
_LOCKS = 64


class FileRunStore:
    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        self._folders = {True: state_dir / "runs/open", False: state_dir / "runs/ended"}
        self._locks = [threading.Lock() for _ in range(_LOCKS)]

    def append(self, jid: str, position: int, record: bytes, *, is_open: bool) -> int:
        with self._lock(jid):
            for folder in (self._state_dir, self._folders[True].parent, *self._folders.values()):
                make_folder(folder, 0o700)
            path, was_at = self._folders[True] / jid, self._path(jid)
            with open(os.open(was_at or path, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
                if file.seek(0, os.SEEK_END) < position or _record_at(file, position) is not None:
                    raise Conflict(f"the log of the run {jid} has moved on")
                # A crash may leave a run that has ended among the open ones, but never the reverse.
                if was_at != path:
                    os.rename(was_at or path, path)
                    sync_folder(path.parent)
                header = _HEADER.pack(len(record), zlib.crc32(record))
                file.seek(position)
                file.truncate()
                file.write(header + zlib.crc32(header).to_bytes(4, "little") + record)
                file.flush()
                os.fsync(file.fileno())
            if not is_open:
                path.rename(self._folders[False] / jid)
            return position + _HEADER_BYTES + len(record)

    def read(self, jid: str, position: int) -> Page:
        records, end = [], position
        with self._lock(jid):
            if path := self._path(jid):
                with path.open("rb") as file:
                    while end - position < PAGE_BYTES and (record := _record_at(file, end)) is not None:
                        records.append((end, record))
                        end = file.tell()
        return Page(records, end)

    def jids(self, *, is_open: bool) -> list[str]:
        folder = self._folders[is_open]
        return sorted(filter(is_jid, os.listdir(folder))) if folder.is_dir() else []

    def expire(self, before: float) -> None:
        for jid in self.jids(is_open=False):
            with self._lock(jid), contextlib.suppress(FileNotFoundError):
                if (path := self._folders[False] / jid).stat().st_mtime < before:
                    path.unlink()

    def drop(self, jid: str) -> None:
        with self._lock(jid):
            (self._folders[True] / jid).unlink(missing_ok=True)

    def _lock(self, jid: str) -> threading.Lock:
        if not is_jid(jid):
            raise BadMessage(f"{jid!r:.80} is not a job id")
        return self._locks[hash(jid) % _LOCKS]

    def _path(self, jid: str) -> Path | None:
        return next(filter(Path.exists, (folder / jid for folder in self._folders.values())), None)


def _record_at(file: BinaryIO, position: int) -> bytes | None:
    """None at the end, or for a last record that a crash has torn. Damage elsewhere must not pass for that: the steps
    behind it would be sent again.
    """
    file.seek(position)
    header = file.read(_HEADER_BYTES)
    if len(header) < _HEADER_BYTES:
        return None
    if zlib.crc32(header[: _HEADER.size]) == int.from_bytes(header[_HEADER.size :], "little"):
        length, checksum = _HEADER.unpack_from(header)
        if zlib.crc32(record := file.read(length)) == checksum:
            return record
        if len(record) < length or (record.endswith(b"\0" * 8) and not file.read(1)):
            return None
    elif not (header + file.read()).strip(b"\0"):
        return None
    raise StorageError(f"the log of a run is damaged at byte {position}")
