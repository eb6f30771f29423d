"""Keeps each download on the version of the file with which it began.

A minion does not check what it got against the hash, so a file that was replaced between two chunks would arrive
half old and half new.
"""

from twisted.application.service import Service

from tmaster.runtime.cache import Cache

from .file import Content
from .server import FileServer

MAX_DOWNLOADS = 512  # Each may hold a descriptor. Past that the oldest continues with the current version.

_Place = tuple[str, str, str, int]


class Downloads(Service):
    name = "file-downloads"

    def __init__(self, server: FileServer) -> None:
        self._server = server
        self._under_way: Cache[_Place, tuple[str, Content]] = Cache(MAX_DOWNLOADS)
        self._seen_at_last_sweep: set[_Place] = set()

    def __len__(self) -> int:
        return self._under_way.weight

    async def chunk(self, minion: str, path: str, env: str, offset: int, length: int) -> tuple[str, bytes] | None:
        """The file's normal path, and its bytes from `offset` on."""
        download = self._under_way.pop((minion, env, path, offset))
        if download is None:
            file = await self._server.find(path, env)
            if file is None:
                return None
            download = (file.path, await file.content.held())
        name, content = download
        data = await content.read(offset, length)
        if data:
            self._under_way.put((minion, env, path, offset + len(data)), download)
        return name, data

    def sweep(self, now: float) -> None:
        """Lets go of the downloads that have not moved since the last sweep."""
        for place in self._seen_at_last_sweep:
            self._under_way.pop(place)
        self._seen_at_last_sweep = {place for place, _ in self._under_way.items()}

    def stopService(self) -> None:
        super().stopService()
        self._under_way.clear()
