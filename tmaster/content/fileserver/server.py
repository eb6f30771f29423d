"""The back ends as one tree for each environment."""

import posixpath
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

from tmaster.config.files import BACKEND_ALIASES, NATIVE_BACKENDS
from tmaster.errors import LimitExceeded, TmasterError
from tmaster.runtime.cache import Cache
from tmaster.runtime.threads import Threads

from .file import File, Grounds
from .listing import EMPTY, Listing, overlay

MAX_PATH_LENGTH = 4096
MAX_ENV_LENGTH = 255
MAX_READ_BYTES = 64 * 1024 * 1024
_MAX_MERGED_NAMES = 1_000_000
# NUL, and the surrogates that stand for no byte.
_UNUSABLE = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")


class FileserverBackend(Protocol):
    """Every answer reflects each change that was made before the call."""

    async def envs(self) -> Collection[str]: ...

    async def listings(self, env: str) -> Sequence[Listing]:
        """One for each root or remote, the one that wins first."""

    async def find(self, path: str, env: str) -> File | None:
        """`path` is relative and normal. `env` is whatever the caller sent."""

    def grounds(self, path: str, env: str) -> Grounds | None:
        """True for as long as a `find` from now on has the same result. None if that cannot be told at once."""

    async def update(self, remotes: Collection[str] | None = None) -> bool:
        """Looks for changes now. False if that failed."""


class FileServer:
    """Every answer is current. A back end that cannot tell, such as on an I/O error, raises a TmasterError.

    Where a method takes `backends`, it is a choice among the enabled ones: names, or `-name` for all but that.
    """

    def __init__(self, enabled: Mapping[str, FileserverBackend], threads: Threads) -> None:
        self._threads = threads
        self._merged: Cache[tuple[Listing, ...], Listing] = Cache(_MAX_MERGED_NAMES)
        self.enable(enabled)

    def enable(self, backends: Mapping[str, FileserverBackend]) -> None:
        """By name, the one that wins first."""
        self._backends = backends
        self.backend_names = tuple(backends)
        self._enabled = list(backends.values())

    async def envs(self, backends: Collection[str] | None = None) -> list[str]:
        envs: set[str] = set()
        for backend in self._choose(backends):
            envs.update(await backend.envs())
        return sorted(envs, key=lambda env: (env != "base", env))

    async def listing(self, env: str, backends: Collection[str] | None = None) -> Listing:
        """The same object for as long as nothing changes."""
        if not _is_usable(env, MAX_ENV_LENGTH):
            return EMPTY
        parts = tuple([part for backend in self._choose(backends) for part in await backend.listings(env) if part])
        if len(parts) <= 1:
            return parts[0] if parts else EMPTY
        if (merged := self._merged.get(parts)) is None:
            fresh = await self._threads.run(overlay, parts)
            merged = self._merged.get(parts) or fresh
            self._merged.put(parts, merged, len(merged) + sum(map(len, parts)) + 1000)
        return merged

    async def find(self, path: str, env: str) -> File | None:
        """`path` is literal, without `salt://`. None also for one that would leave the tree."""
        if not (_is_usable(path, MAX_PATH_LENGTH) and _is_usable(env, MAX_ENV_LENGTH)):
            return None
        if path.startswith("/") or ".." in path.split("/"):
            return None
        path = posixpath.normpath(path)
        for backend in self._enabled:
            if file := await backend.find(path, env):
                return file
        return None

    def grounds(self, path: str, env: str) -> dict[str, Grounds | None]:
        """By back end, in their order. Take them before the `find` that they are to vouch for."""
        return {name: backend.grounds(path, env) for name, backend in self._backends.items()}

    async def read(self, path: str, env: str, limit: int = MAX_READ_BYTES) -> bytes | None:
        file = await self.find(path, env)
        if file is None:
            return None
        if file.size > limit:
            raise LimitExceeded(f"salt://{path} is larger than {limit} bytes")
        return await file.content.read(0, limit)

    async def update(self, backends: Collection[str] | None = None, remotes: Collection[str] | None = None) -> bool:
        """Rescans and fetches now. `remotes` are names or addresses of git remotes. False if any fetch failed."""
        succeeded = [await backend.update(remotes) for backend in self._choose(backends)]
        return all(succeeded)

    def _choose(self, names: Collection[str] | None) -> list[FileserverBackend]:
        if not names:
            return self._enabled
        chosen = [BACKEND_ALIASES.get(name.lstrip("-"), name.lstrip("-")) for name in names]
        if unknown := [name for name in chosen if name not in (*NATIVE_BACKENDS, *self._backends)]:
            raise TmasterError(f"there is no file server back end {unknown[0]!r}")
        subtract = all(name.startswith("-") for name in names)
        return [self._backends[name] for name in self.backend_names if (name in chosen) != subtract]


def split_url(url: str, env: str) -> tuple[str, str]:
    """The literal path and the environment that a `salt://` address, with or without its scheme, stands for."""
    path = url.removeprefix("salt://")
    if path.startswith("|"):
        return path[1:], env
    if "?" not in path:
        return path, env
    path, query, *_ = path.split("?")
    for parameter in query.split("&"):
        if parameter.startswith("saltenv="):
            env = parameter.removeprefix("saltenv=")
    return path, env


def _is_usable(name: str, longest: int) -> bool:
    return 0 < len(name) <= longest and not _UNUSABLE.search(name)
