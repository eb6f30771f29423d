"""How much each minion has pushed."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

from twisted.internet.interfaces import IReactorTime

from tmaster.errors import LimitExceeded
from tmaster.runtime.cache import Cache
from tmaster.runtime.tasks import SingleFlight
from tmaster.runtime.threads import Threads

ENTRY_BYTES = 4096  # So that empty files cannot use up the inodes.
REMEASURE_SECONDS = 10
_MAX_FOLDERS = 20_000


@dataclass(slots=True)
class _Usage:
    size: int
    measured_at: float


class Quota:
    """The running total can only be too high, so a folder is measured anew before anything is refused."""

    def __init__(self, clock: IReactorTime, threads: Threads) -> None:
        self._clock = clock
        self._threads = threads
        self._usages: Cache[Path, _Usage] = Cache(_MAX_FOLDERS)
        self._measuring: SingleFlight[Path, _Usage] = SingleFlight()

    async def reserve(self, folder: Path, growth: int, limit: int) -> None:
        usage = self._usages.get(folder)
        is_old = usage is None or self._clock.seconds() - usage.measured_at >= REMEASURE_SECONDS
        if usage is None or (is_old and usage.size + growth > limit):
            usage = await self._measuring.run(folder, lambda: self._measure(folder))
        if growth and usage.size + growth > limit:
            raise LimitExceeded(f"this minion's pushed files would exceed tmaster.limits.pushed_bytes ({limit})")
        usage.size += growth

    async def _measure(self, folder: Path) -> _Usage:
        usage = _Usage(await self._threads.run(_size_of, folder), self._clock.seconds())
        self._usages.put(folder, usage)
        return usage


def _size_of(folder: Path) -> int:
    size = 0
    for parent, folders, files in os.walk(folder):
        size += ENTRY_BYTES * (len(folders) + len(files))
        for name in files:
            with contextlib.suppress(FileNotFoundError):
                size += os.lstat(os.path.join(parent, name)).st_size
    return size
