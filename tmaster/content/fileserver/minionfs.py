"""The `minionfs` back end: what minions have pushed, as `<mountpoint>/<minion>/<path>`."""

import dataclasses
import os
import posixpath
from collections.abc import Collection, Container, Sequence
from functools import partial
from pathlib import Path

from tmaster.config.files import FilesConfig, is_exposed
from tmaster.sansio.wire.names import is_minion_id

from .disk import FolderReader
from .file import File
from .index import Index
from .listing import Listing
from .policy import Policy
from .scan import Scan, Walk, entries_of
from .witness import Witness, status_of


class MinionFs:
    def __init__(self, config: FilesConfig, minions_folder: Path, disk: FolderReader) -> None:
        self._folder = str(minions_folder)
        self._disk = disk
        self._index: Index | None = None
        self.reconfigure(config)

    def reconfigure(self, config: FilesConfig) -> None:
        self._config = config
        without_links = dataclasses.replace(config, fileserver_followsymlinks=False, fileserver_ignoresymlinks=True)
        self._policy = Policy(without_links)
        self._finder = self._disk.finder("minionfs", self._policy)
        if self._index:
            self._index.close()
        self._index = None

    async def envs(self) -> Collection[str]:
        return [self._config.minionfs_env] if self._config.file_recv else []

    async def listings(self, env: str) -> Sequence[Listing]:
        if env not in await self.envs():
            return []
        if self._index is None:
            self._index = self._disk.index(self._folder, partial(_scan, self._folder, self._config, self._policy))
        self._disk.watcher.poll()
        return [await self._index.listing()]

    async def find(self, path: str, env: str) -> File | None:
        config = self._config
        mountpoint = posixpath.join(config.minionfs_mountpoint, "")
        if not (config.file_recv and env == config.minionfs_env and path.startswith(mountpoint)):
            return None
        minion, _, pushed = path.removeprefix(mountpoint).partition("/")
        # A pushed top file would let one minion choose the states of all.
        if not pushed or posixpath.basename(pushed) == "top.sls":
            return None
        if not _is_served(minion, config) or self._policy.ignores(path):
            return None
        return await self._finder.find((f"{self._folder}/{minion}/files",), pushed, path)

    def grounds(self, path: str, env: str) -> None:
        return None

    async def update(self, remotes: Collection[str] | None = None) -> bool:
        self.invalidate()
        return True

    def invalidate(self) -> None:
        """The minions' own folders change all the time and are not watched, so a first push has to be announced."""
        if self._index:
            self._index.invalidate()


def _is_served(minion: str, config: FilesConfig) -> bool:
    if minion.startswith("_") and not config.minionfs_mountpoint:
        return False  # The files of a minion called `_modules` would run everywhere.
    return is_minion_id(minion) and is_exposed(minion, config.minionfs_whitelist, config.minionfs_blacklist)


def _scan(folder: str, config: FilesConfig, policy: Policy, earlier: Scan, changed: Container[str]) -> Scan:
    walk = Walk(policy, earlier, changed)
    status = status_of(folder)
    walk.anchors.append(Witness.of(folder, status, identity_only=True))
    if status:
        walk.folders.append(Witness.of(folder, status))
    for entry in entries_of(folder) or ():
        if os.path.isdir(pushed := f"{entry.path}/files") and _is_served(entry.name, config):
            walk.add_tree(pushed, posixpath.join(config.minionfs_mountpoint, entry.name))
    return walk.result()
