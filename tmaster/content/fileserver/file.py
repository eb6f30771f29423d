"""One version of a served file."""

import hashlib
import os
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from tmaster.errors import StorageError
from tmaster.runtime.tasks import SingleFlight
from tmaster.runtime.threads import Threads
from tmaster.storage.files.disk import open_regular

SMALL_FILE_BYTES = 256 * 1024  # Files up to this size are served from memory.
_HASH_CHUNK_BYTES = 256 * 1024
_MAX_BYTES_ON_REACTOR = 1024 * 1024

Grounds = Callable[[], bool]  # Whether an answer still holds.


class Content(ABC):
    size: int
    bytes_held = 0

    @abstractmethod
    async def digest(self) -> str:
        """In hex, of the master's `hash_type`."""

    @abstractmethod
    async def read(self, offset: int, length: int) -> bytes: ...

    async def held(self) -> "Content":
        """The same content, readable even after its file is replaced or deleted."""
        return self


class File:
    """`path` is the name that minions use, `location` where it comes from, and `stat` as in `os.stat`."""

    __slots__ = ("backend", "content", "location", "path", "stat")

    def __init__(self, backend: str, path: str, location: str, stat: Sequence[int] | None, content: Content) -> None:
        self.backend = backend
        self.path = path
        self.location = location
        self.stat = stat
        self.content = content

    @property
    def size(self) -> int:
        return self.content.size

    async def digest(self) -> str:
        return await self.content.digest()


class InMemory(Content):
    def __init__(self, data: bytes, hash_type: str) -> None:
        self._data = data
        self._digest = hashlib.new(hash_type, data).hexdigest()
        self.size = self.bytes_held = len(data)

    async def digest(self) -> str:
        return self._digest

    async def read(self, offset: int, length: int) -> bytes:
        return self._data[offset : offset + length]


class OnDisk(Content):
    """Holds no descriptor, so any number can be cached. `path` has no link in it, and has passed every check."""

    def __init__(self, path: str, size: int, hash_type: str, threads: Threads) -> None:
        self._path = path
        self._hash_type = hash_type
        self._threads = threads
        self._digest = ""
        self._hashing: SingleFlight[None, str] = SingleFlight()
        self.size = size

    async def digest(self) -> str:
        if not self._digest:
            self._digest = await self._hashing.run(None, self._hash)
        return self._digest

    async def read(self, offset: int, length: int) -> bytes:
        return await (await self.held()).read(offset, length)

    async def held(self) -> Content:
        return await self._threads.run(self._open)

    async def _hash(self) -> str:
        return await (await self.held()).digest()

    def _open(self) -> Content:
        try:
            if os.path.realpath(self._path) != self._path:
                raise StorageError(f"{self._path!r} has turned into a link")
            return _Open(open_regular(self._path, follow_links=False), self._hash_type, self._threads)
        except OSError as error:
            raise StorageError(f"cannot read {self._path!r}: {error.strerror or error}") from None


class _Open(Content):
    def __init__(self, descriptor: int, hash_type: str, threads: Threads) -> None:
        # Closed with the last reference, so never under a thread that is still reading.
        weakref.finalize(self, os.close, descriptor)
        self._descriptor = descriptor
        self._hash_type = hash_type
        self._threads = threads
        self.size = os.fstat(descriptor).st_size

    async def digest(self) -> str:
        return await self._threads.run(self._hash)

    async def read(self, offset: int, length: int) -> bytes:
        if offset >= self.size:
            return b""
        length = min(length, self.size - offset)
        if data := self._read_if_in_memory(offset, length):
            return data
        return await self._threads.run(self._read, offset, length)

    def _read_if_in_memory(self, offset: int, length: int) -> bytes | None:
        """From the kernel's page cache, which costs less than the way to a thread and back. It never waits."""
        if length > _MAX_BYTES_ON_REACTOR or not hasattr(os, "RWF_NOWAIT"):
            return None
        buffer = bytearray(length)
        try:
            whole = os.preadv(self._descriptor, [buffer], offset, os.RWF_NOWAIT) == length
        except (OSError, NotImplementedError):
            return None
        return bytes(buffer) if whole else None

    def _read(self, offset: int, length: int) -> bytes:
        try:
            return os.pread(self._descriptor, length, offset)
        except OSError as error:
            raise StorageError(f"cannot read a served file: {error.strerror}") from None

    def _hash(self) -> str:
        digest = hashlib.new(self._hash_type)
        for offset in range(0, self.size, _HASH_CHUNK_BYTES):
            digest.update(self._read(offset, min(_HASH_CHUNK_BYTES, self.size - offset)))
        return digest.hexdigest()
