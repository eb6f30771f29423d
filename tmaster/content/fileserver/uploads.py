"""Files from `cp.push`, under `<cachedir>/minions/<id>/files`."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from stat import S_ISREG

from tmaster.config.files import FilesConfig
from tmaster.errors import AuthorizationError, BadMessage, LimitExceeded, StorageError
from tmaster.runtime.threads import Threads
from tmaster.storage.files.disk import make_folder, write_all

from .quota import ENTRY_BYTES, Quota

MAX_DEPTH = 100


@dataclass(frozen=True, slots=True)
class Chunk:
    path: tuple[str, ...]
    offset: int
    data: bytes
    file_size: int  # As the minion announces it.

    def __post_init__(self) -> None:
        if not 0 < len(self.path) <= MAX_DEPTH:
            raise BadMessage(f"a pushed file's path must have from 1 to {MAX_DEPTH} parts")
        if any(part in ("", ".", "..") or "/" in part or "\0" in part for part in self.path):
            raise BadMessage("a pushed file's path leaves its folder")
        if self.offset < 0:
            raise BadMessage("a pushed chunk has a negative offset")


class Uploads:
    def __init__(
        self, config: FilesConfig, minions_folder: Path, quota: Quota, threads: Threads, on_new: Callable[[], None]
    ) -> None:
        self._quota = quota
        self._config = config
        self._folder = minions_folder
        self._threads = threads
        self._on_new = on_new

    def reconfigure(self, config: FilesConfig) -> None:
        self._config = config

    async def receive(self, minion: str, chunk: Chunk) -> None:
        if not self._config.file_recv:
            raise AuthorizationError("cp.push needs `file_recv: true` on the master")
        limit = self._config.file_recv_max_size
        if max(chunk.file_size, chunk.offset + len(chunk.data)) > limit * 1024 * 1024:
            raise LimitExceeded(f"the pushed file is larger than file_recv_max_size ({limit:g} MiB)")
        try:
            if self._config.pushed_bytes:
                await self._reserve(minion, chunk)
            await self._threads.run(_write, self._folder / minion, chunk)
        except OSError as error:
            raise StorageError(f"cannot store {'/'.join(chunk.path)[:200]!r}: {error.strerror}") from None
        if chunk.offset == 0:
            self._on_new()

    async def _reserve(self, minion: str, chunk: Chunk) -> None:
        folder = self._folder / minion / "files"
        growth = await self._threads.run(_growth, folder, chunk)
        await self._quota.reserve(folder, growth, self._config.pushed_bytes)


def _growth(folder: Path, chunk: Chunk) -> int:
    """What the chunk adds to the folder. Room that it frees is found when the folder is next measured."""
    end = chunk.offset + len(chunk.data)
    try:
        return max(0, end - folder.joinpath(*chunk.path).lstat().st_size)
    except FileNotFoundError:
        return end + ENTRY_BYTES * len(chunk.path)


def _write(home: Path, chunk: Chunk) -> None:
    make_folder(home, 0o755)
    with contextlib.ExitStack() as opened:

        def descend(name: str, flags: int, folder: int | None) -> int:
            descriptor = os.open(name, flags | os.O_NONBLOCK, 0o600, dir_fd=folder)
            opened.callback(os.close, descriptor)
            return descriptor

        # Each step is relative to the last and follows no link, so nothing can lead the write elsewhere.
        folder = descend(str(home), os.O_DIRECTORY, None)
        for name in ("files", *chunk.path[:-1]):
            if chunk.offset == 0:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(name, 0o700, dir_fd=folder)
                    os.fsync(folder)
            folder = descend(name, os.O_DIRECTORY | os.O_NOFOLLOW, folder)
        if chunk.offset == 0:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(chunk.path[-1], dir_fd=folder)  # Whoever is downloading the old file keeps it.
        create = os.O_CREAT if chunk.offset == 0 else 0
        file = descend(chunk.path[-1], os.O_WRONLY | os.O_NOFOLLOW | create, folder)
        _put(file, chunk)
        if chunk.offset + len(chunk.data) >= chunk.file_size:
            os.fsync(file)
            os.fsync(folder)


def _put(file: int, chunk: Chunk) -> None:
    """At its offset, so that a chunk which is sent twice does no harm."""
    status = os.fstat(file)
    if not S_ISREG(status.st_mode) or chunk.offset > status.st_size:
        raise BadMessage("a pushed chunk does not continue its file")
    os.lseek(file, chunk.offset, os.SEEK_SET)
    write_all(file, chunk.data)
