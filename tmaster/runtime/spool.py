"""Messages that wait on disk, where their sender cannot be made to wait and memory would run out.

They are appended to files that have no name, so a crash leaves nothing behind. A file is closed, and its space freed,
when the last `Spooled` that lies in it is let go. What cannot be written stays in memory.
"""

import os
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path

from twisted.internet.defer import Deferred, succeed
from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from .batcher import Batcher
from .logs import ThrottledLog
from .threads import Threads

FILE_BYTES = 64 * 2**20
MAX_BYTES = 8 * 2**30
MAX_UNWRITTEN_BYTES = 256 * 2**20
SPARED_DISK_BYTES = 2**30  # The job cache needs the disk more.


class _SpoolFile:
    def __init__(self, folder: Path) -> None:
        if shutil.disk_usage(folder).free < SPARED_DISK_BYTES:
            raise OSError(f"less than {SPARED_DISK_BYTES} bytes are free in {folder}")
        self.stream = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (see the next line)
        weakref.finalize(self, self.stream.close)

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self.stream.fileno(), size, offset)


class Spooled:
    """One message."""

    def __init__(self, disk: Threads, content: bytes) -> None:
        self._disk = disk
        self._size = len(content)
        self._place: bytes | tuple[_SpoolFile, int] = content

    def __len__(self) -> int:
        return self._size

    def read(self) -> Deferred[bytes]:
        place = self._place
        return succeed(place) if isinstance(place, bytes) else self._disk.run(place[0].read, place[1], self._size)

    def move_to(self, file: _SpoolFile) -> None:
        assert isinstance(self._place, bytes)
        offset = file.stream.tell()
        file.stream.write(self._place)
        file.stream.flush()
        self._place = (file, offset)


class Spool:
    def __init__(self, clock: IReactorTime, folder: Path, disk: Threads) -> None:
        self._folder = folder
        self._disk = disk
        self._writes = Batcher[Spooled, None]("the spool", disk, self._write, max_batch=32)
        self._log = ThrottledLog(clock, Logger())
        self._files: list[weakref.ref[_SpoolFile]] = []  # Changed by the writing thread alone.
        self._unwritten = 0

    def has_room(self) -> bool:
        files = sum(file() is not None for file in self._files)
        return self._unwritten < MAX_UNWRITTEN_BYTES and files * FILE_BYTES < MAX_BYTES

    def put(self, content: bytes) -> Spooled:
        spooled = Spooled(self._disk, content)
        self._unwritten += len(spooled)
        Deferred.fromCoroutine(self._put(spooled))
        return spooled

    async def _put(self, spooled: Spooled) -> None:
        try:
            await self._writes.add(spooled)
        except OSError as error:
            self._log.warn("messages wait in memory, since they cannot wait on disk: {reason}", reason=str(error))
            weakref.finalize(spooled, self._count_out, len(spooled))
        else:
            self._count_out(len(spooled))

    def _count_out(self, size: int) -> None:
        self._unwritten -= size

    def _write(self, batch: list[Spooled]) -> Sequence[None]:
        for spooled in batch:
            file = self._files[-1]() if self._files else None
            if file is None or file.stream.tell() >= FILE_BYTES:
                file = _SpoolFile(self._folder)
                self._files = [*(other for other in self._files if other()), weakref.ref(file)]
            spooled.move_to(file)
        return [None] * len(batch)
