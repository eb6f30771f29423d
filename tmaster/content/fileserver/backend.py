"""What the file server asks of a back end."""

from collections.abc import Collection, Sequence
from typing import Protocol

from .file import File
from .listing import Listing


class FileserverBackend(Protocol):
    """Every answer reflects each change that was made before the call."""

    async def envs(self) -> Collection[str]: ...

    async def listings(self, env: str) -> Sequence[Listing]:
        """One for each root or remote, the one that wins first."""

    async def find(self, path: str, env: str) -> File | None:
        """`path` is relative and normal. `env` is whatever the caller sent."""

    async def update(self, remotes: Collection[str] | None = None) -> bool:
        """Looks for changes now. False if that failed."""
