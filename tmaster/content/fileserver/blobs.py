"""The content of git blobs, by id. An id never changes its content, so nothing here goes stale."""

import contextlib
import os
import shutil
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
        if small := self._small.get(blob):
            return small
        if large := self._large.get(blob):
            path, content = large
            if await self._threads.run(os.path.exists, path):
                return content
        return await self._loading.run(blob, partial(self._load, repository, blob))

    async def _load(self, repository: str, blob: str) -> Content:
        loaded = await self._threads.run(self._read_if_small, repository, blob)
        if isinstance(loaded, Content):
            self._small.put(blob, loaded, loaded.size + ENTRY_BYTES)
            return loaded
        path, size = loaded
        if size > UNPACK_IN_THREAD_BYTES:
            request = {"folder": repository, "blob": blob, "destination": path}
            await self._fetchers.call("git.export", request, deadline=_UNPACK_SECONDS, for_minion=True)
        content = OnDisk(path, size, self._hash_type, self._threads)
        for dropped, _ in self._large.put(blob, (path, content), size):
            with contextlib.suppress(OSError):
                await self._threads.run(os.unlink, dropped)
        return content

    def _read_if_small(self, repository: str, blob: str) -> Content | tuple[str, int]:
        from tmaster.worker.git.reader import export_blob, read_blob

        data_or_size = read_blob(repository, blob, SMALL_FILE_BYTES)
        if isinstance(data_or_size, bytes):
            return InMemory(data_or_size, self._hash_type)
        make_folder(self._folder, 0o700)
        path = os.path.realpath(self._folder / blob)
        if data_or_size <= UNPACK_IN_THREAD_BYTES:
            export_blob(repository, blob, path)
        return path, data_or_size
