"""A write-ahead journal: one synced append makes a group of writes durable, however many files they go to.

Its user keeps these rules, and `FileJobStore` is the example:

1. Append first, then apply the writes to their files without a sync, and only then acknowledge them.
2. Hold `lock` from the append until the writes are applied, and for `seal`. A sealed segment is then wholly applied.
3. Applying a write twice must do no harm, since `recover` gives every record that was not dropped.
4. To keep the journal short, `seal` it and `drop` what was sealed. `drop` first syncs the whole file system, so a
   record goes only when its files are safe. Appends meanwhile go to a new segment.

The journal is a folder of segments, numbered in the order of their making:

    segment = "tmaster journal 1\\n" record...
    record  = length (8 bytes) CRC-32 (4 bytes) content

A crash or a full disk can tear the last record of a segment, which was then never acknowledged. Reading stops there, so
nothing may follow a tear: each start, and each append that fails, begins a new segment.
"""

import contextlib
import ctypes
import os
import struct
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tmaster.errors import StorageError

from .disk import make_folder, open_regular, sync_folder, write_all

_NAME = b"tmaster journal "
_HEADER = _NAME + b"1\n"
_RECORD = struct.Struct(">QI")
_MAX_PARTS = 1024  # For one writev.


class Journal:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._descriptor = -1
        self._segments: list[int] = []
        self._last = 0
        self._size = 0
        self.lock = threading.Lock()

    def recover(self, on_damage: Callable[[str], object]) -> Iterator[bytes]:
        """Every whole record that an earlier run left. They stay until the next checkpoint."""
        make_folder(self._folder, 0o700)
        self._segments = sorted(int(name) for name in os.listdir(self._folder) if name.isdecimal())
        self._last = max(self._segments, default=0)
        for number in self._segments:
            yield from _records(self._folder / str(number), on_damage)

    def append(self, parts: Sequence[bytes]) -> None:
        """One record. It comes in parts because copying large ones together costs more than writing them."""
        checksum = 0
        for part in parts:
            checksum = zlib.crc32(part, checksum)
        framed = [_RECORD.pack(sum(map(len, parts)), checksum), *parts]
        try:
            if self._descriptor < 0:
                self._begin_segment()
                framed.insert(0, _HEADER)
            _write_parts(self._descriptor, framed)
        except OSError:
            self._give_up_tail()
            raise
        self._size += sum(map(len, framed))

    def seal(self) -> list[int]:
        """Later records go to a new segment. Gives the segments so far."""
        if self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1
        return list(self._segments)

    def drop(self, sealed: list[int], applied_in: Path) -> None:
        """First syncs the file system that their records were applied to. Appending goes on meanwhile."""
        sync_file_system(applied_in)
        for number in sealed:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._folder / str(number))
        with self.lock:
            self._segments = [number for number in self._segments if number > sealed[-1]]

    def _begin_segment(self) -> None:
        make_folder(self._folder, 0o700)
        self._last += 1
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_DSYNC
        self._descriptor = os.open(self._folder / str(self._last), flags, 0o600)
        self._segments.append(self._last)
        self._size = 0
        sync_folder(self._folder)

    def _give_up_tail(self) -> None:
        """A disk that stays full must not also fill with torn segments."""
        with contextlib.suppress(OSError):
            if self._descriptor >= 0 and self._size:
                os.ftruncate(self._descriptor, self._size)
            elif self._descriptor >= 0:
                os.unlink(self._folder / str(self._segments.pop()))
        self.seal()


def _write_parts(descriptor: int, parts: Sequence[bytes]) -> None:
    written = os.writev(descriptor, parts[:_MAX_PARTS])
    if written < sum(map(len, parts)):
        write_all(descriptor, b"".join(parts)[written:])


def _records(path: Path, on_damage: Callable[[str], object]) -> Iterator[bytes]:
    with open(open_regular(path), "rb") as file:
        header = file.readline(64)
        if header != _HEADER:
            if header.startswith(_NAME) and header.endswith(b"\n"):
                raise StorageError(f"{path} was written by a newer tmaster")
            if header:
                on_damage(str(path))
            return
        end = os.fstat(file.fileno()).st_size
        while len(start := file.read(_RECORD.size)) == _RECORD.size:
            size, checksum = _RECORD.unpack(start)
            if not 0 < size <= end - file.tell() or zlib.crc32(record := file.read(size)) != checksum:
                on_damage(str(path))
                return
            yield record


def sync_file_system(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor) != 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), os.fspath(folder))
    finally:
        os.close(descriptor)
