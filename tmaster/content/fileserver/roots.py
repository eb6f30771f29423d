"""The `roots` back end: folders on the master."""

import os
from collections.abc import Collection, Mapping, Sequence
from functools import partial

from tmaster.config.files import FilesConfig
from tmaster.fleet.events import EventBus
from tmaster.runtime.cache import Cache
from tmaster.storage.files.disk import expand_roots

from .disk import FolderReader
from .file import File, Grounds
from .index import Index
from .listing import Listing
from .policy import Policy
from .scan import scan_root
from .witness import status_of

ANY_ENV = "__env__"
_MAX_ROOTS_OF_ANY_ENV = 256

Folders = Mapping[str, tuple[str, ...]]


class Roots:
    def __init__(self, config: FilesConfig, policy: Policy, disk: FolderReader, events: EventBus) -> None:
        self._disk = disk
        self._events = events
        self._indexes: dict[str, Index] = {}
        self._passing_indexes: Cache[str, Index] = Cache(_MAX_ROOTS_OF_ANY_ENV)  # Minions choose these.
        self._times: dict[str, float] = {}
        self.reconfigure(config, policy)

    def reconfigure(self, config: FilesConfig, policy: Policy) -> None:
        self._config = config
        self._policy = policy
        self._finder = self._disk.finder("roots", policy)
        self._folders: Folders | None = None
        for _, index in (*self._indexes.items(), *self._passing_indexes.items()):
            index.close()
        self._indexes.clear()
        self._passing_indexes.clear()

    async def envs(self) -> Collection[str]:
        return self._config.file_roots.keys()

    async def listings(self, env: str) -> Sequence[Listing]:
        roots = _roots_of(env, self._folders or await self._expand_globs())
        self._disk.watcher.poll()
        return [await self._index(root, env in self._config.file_roots).listing() for root in roots]

    async def find(self, path: str, env: str) -> File | None:
        roots = _roots_of(env, self._folders or await self._expand_globs())
        if not roots or self._policy.ignores(path):
            return None
        return await self._finder.find(roots, path, path)

    def grounds(self, path: str, env: str) -> Grounds | None:
        if (folders := self._folders) is None or not (on_disk := self._finder.grounds(_roots_of(env, folders), path)):
            return None
        return lambda: self._folders is folders and on_disk()

    async def update(self, remotes: Collection[str] | None = None) -> bool:
        """Catches what no watch can see, such as a mount within a root or a new match of a glob."""
        self._disk.mounts.forget()
        folders = await self._expand_globs()
        roots = {root for roots in folders.values() for root in roots}
        for root in self._indexes.keys() - roots:
            self._indexes.pop(root).close()
        for _, index in (*self._indexes.items(), *self._passing_indexes.items()):
            index.invalidate()
        if self._config.fileserver_events:
            await self._announce_changes(sorted(roots))
        return True

    async def _expand_globs(self) -> Folders:
        while True:
            config = self._config
            folders = await self._disk.threads.run(_expanded, config.file_roots)
            if config is self._config:
                self._folders = self._folders if folders == self._folders else folders
                return folders

    def _index(self, root: str, configured: bool = True) -> Index:
        index = self._indexes.get(root) or self._passing_indexes.get(root)
        if index is None:
            index = self._disk.index(root, partial(scan_root, root, self._policy))
            if configured:
                self._indexes[root] = index
            else:
                for dropped in self._passing_indexes.put(root, index):
                    dropped.close()
        return index

    async def _announce_changes(self, roots: list[str]) -> None:
        listings = {root: await self._index(root).listing() for root in roots}
        before = self._times
        self._times, files = await self._disk.threads.run(_changes, listings, before)
        data = {"backend": "roots", "changed": any(files.values()), "files": files}
        self._events.fire("salt/fileserver/roots/update", data)


def _roots_of(env: str, folders: Folders) -> tuple[str, ...]:
    if env in folders:
        return folders[env]
    is_one_name = env not in ("", ".", "..") and "/" not in env
    return tuple(root.replace(ANY_ENV, env) for root in folders.get(ANY_ENV, ()) if is_one_name or ANY_ENV not in root)


def _expanded(folders: Folders) -> Folders:
    return {env: tuple(map(os.path.abspath, expand_roots(roots))) for env, roots in folders.items()}


def _changes(
    listings: Mapping[str, Listing], before: Mapping[str, float]
) -> tuple[dict[str, float], dict[str, list[str]]]:
    paths = (os.path.join(root, name) for root, listing in listings.items() for name in listing.files)
    times = {path: status.st_mtime for path in paths if (status := status_of(path))}
    return times, {
        "added": [path for path in times if path not in before],
        "changed": [path for path, time in times.items() if before.get(path, time) != time],
        "removed": [path for path in before if path not in times],
    }
