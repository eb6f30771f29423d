"""Git blobs and the files of Salt's back ends, by id. An id never changes its content, so nothing goes stale."""

import contextlib
import os
import shutil
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from twisted.application.service import Service

from tmaster.content.pool import Workers
from tmaster.runtime.cache import ENTRY_BYTES, Cache
from tmaster.runtime.tasks import SingleFlight
from tmaster.runtime.threads import Threads
from tmaster.storage.files.disk import make_folder

from .file import SMALL_FILE_BYTES, Content, InMemory, OnDisk

MEMORY_BYTES = 32 * 1024 * 1024
DISK_BYTES = 2 * 1024 * 1024 * 1024
# pygit2 holds the interpreter's lock while it unpacks a blob, so a larger one is left to another process.
UNPACK_IN_THREAD_BYTES = 4 * 1024 * 1024
_UNPACK_SECONDS = 300
_FILE_BYTES = 16 * 1024  # Added to each file, which bounds their number.

_Load = Callable[[], Awaitable[Content | tuple[str, int]]]  # The content, or the path and size of its file.


class Blobs(Service):
    """A blob can only be unpacked whole, so a large one is unpacked once, into `folder`, and streamed from there."""

    def __init__(self, folder: Path, hash_type: str, threads: Threads, fetchers: Workers) -> None:
        self.setName("git-blobs")
        self._folder = folder
        self._hash_type = hash_type
        self._threads = threads
        self._fetchers = fetchers
        self._small: Cache[str, Content] = Cache(MEMORY_BYTES)
        self._large: Cache[str, tuple[str, Content]] = Cache(DISK_BYTES)
        self._loading: SingleFlight[str, Content] = SingleFlight()

    def startService(self) -> None:
        super().startService()
        shutil.rmtree(self._folder, ignore_errors=True)

    async def content(self, repository: str, blob: str) -> Content:
        return await self._content(blob, partial(self._unpack, repository, blob))

    async def exported(self, id: str, export: Callable[[str], Awaitable[int]]) -> Content:
        """`export` writes the content to the path that it is given, and gives its size."""

        async def load() -> tuple[str, int]:
            path = await self._threads.run(self._path, id)
            return path, await export(path)

        return await self._content(id, load)

    async def _content(self, id: str, load: _Load) -> Content:
        if small := self._small.get(id):
            return small
        if large := self._large.get(id):
            path, content = large
            if await self._threads.run(os.path.exists, path):
                return content
        return await self._loading.run(id, partial(self._keep, id, load))

    async def _keep(self, id: str, load: _Load) -> Content:
        loaded = await load()
        if isinstance(loaded, Content):
            self._small.put(id, loaded, loaded.size + ENTRY_BYTES)
            return loaded
        path, size = loaded
        content = OnDisk(path, size, self._hash_type, self._threads)
        for dropped, _ in self._large.put(id, (path, content), size + _FILE_BYTES):
            with contextlib.suppress(OSError):
                await self._threads.run(os.unlink, dropped)
        return content

    async def _unpack(self, repository: str, blob: str) -> Content | tuple[str, int]:
        loaded = await self._threads.run(self._read_if_small, repository, blob)
        if isinstance(loaded, tuple) and loaded[1] > UNPACK_IN_THREAD_BYTES:
            request = {"folder": repository, "blob": blob, "destination": loaded[0]}
            await self._fetchers.call("git.export", request, deadline=_UNPACK_SECONDS, for_minion=True)
        return loaded

    def _path(self, id: str) -> str:
        make_folder(self._folder, 0o700)
        return os.path.realpath(self._folder / id)

    def _read_if_small(self, repository: str, blob: str) -> Content | tuple[str, int]:
        from tmaster.worker.git.reader import export_blob, read_blob

        data_or_size = read_blob(repository, blob, SMALL_FILE_BYTES)
        if isinstance(data_or_size, bytes):
            return InMemory(data_or_size, self._hash_type)
        path = self._path(blob)
        if data_or_size <= UNPACK_IN_THREAD_BYTES:
            export_blob(repository, blob, path)
        return path, data_or_size
