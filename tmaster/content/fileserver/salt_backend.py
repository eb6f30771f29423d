"""A back end that only Salt has, such as `s3fs` or a custom one. A Salt helper answers for it.

The helper is asked for each list and each hash. A file's content crosses once for each hash, and is then served by us.
"""

import hashlib
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from tmaster.content.pool import NoSuchFunction, Workers
from tmaster.errors import StorageError, TmasterError
from tmaster.runtime.cache import Cache
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.turns import Turns

from .blobs import Blobs
from .file import File
from .listing import Listing

_MAX_LISTED_NAMES = 500_000


class SaltBackend:
    def __init__(self, name: str, helper: Workers, blobs: Blobs, log: ThrottledLog) -> None:
        self._name = name
        self._helper = helper
        self._blobs = blobs
        self._log = log
        self._listings: Cache[str, Listing] = Cache(_MAX_LISTED_NAMES)
        self._updating = Turns(1)

    async def envs(self) -> Collection[str]:
        return await self._ask("envs") or ()

    async def listings(self, env: str) -> Sequence[Listing]:
        if not (lists := await self._ask("lists", env)):
            return []
        files, dirs, empty_dirs, links = lists
        listing, known = Listing(tuple(files), tuple(dirs), tuple(empty_dirs), links), self._listings.get(env)
        if known is not None and vars(known) == vars(listing):
            return [known]
        self._listings.put(env, listing, len(listing) + 10)
        return [listing]

    async def find(self, path: str, env: str) -> File | None:
        if not (found := await self._ask("find", env, path)):
            return None
        location, stat, version = found
        id = hashlib.sha256(ascii((self._name, env, path, version)).encode()).hexdigest()
        content = await self._blobs.exported(id, partial(self._export, env, path, version))
        return File(self._name, path, location, stat, content)

    def grounds(self, path: str, env: str) -> None:
        return None

    async def update(self, remotes: Collection[str] | None = None) -> bool:
        async with self._updating:
            try:
                return bool(await self._ask("update"))
            except StorageError as error:
                self._log.error("{reason}", reason=str(error))
                return False

    async def _export(self, env: str, path: str, version: str, destination: str) -> int:
        size: int | None = await self._ask("export", env, path, version, destination)
        if size is None:
            raise StorageError(f"{path!r} changed in {self._name} while it was read")
        return size

    async def _ask(self, what: str, *args: Any) -> Any:
        """As in Salt, a back end that does not load has nothing. An error's text may quote its credentials."""
        order = {"kind": "fileserver", "name": f"{self._name}.{what}", "args": args, "secret": True}
        try:
            reply = await self._helper.call("fileserver", order, function=self._name, for_minion=what != "update")
        except NoSuchFunction as error:
            self._log.error("the back end {name} is left out: {reason}", name=self._name, reason=str(error))
            return None
        except TmasterError as error:
            raise StorageError(f"the back end {self._name} failed: {error}") from None
        return reply["return"]
