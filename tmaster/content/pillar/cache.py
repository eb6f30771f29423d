"""`pillar_cache`: compiled pillars, kept for `pillar_cache_ttl` seconds to spare a slow source.

Each minion has one record. On disk it is the file that Salt 3006 and 3007 keep, so their tools show and clear it.
Beside Salt's two fields it has a third, which says what each pillar was compiled for. A pillar is served only if that
is still so: the same key, and the same rights to environments. As in Salt, a change of the minion's grains or of the
sources does not count.

Reads, writes and clearings take turns in the order of their asking, so nothing is read that was cleared before.
"""

import contextlib
import fnmatch
import glob
import hashlib
import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from tmaster.config.pillar import PillarConfig
from tmaster.errors import BadMessage, LimitExceeded
from tmaster.fleet.events import BusEvent, EventBus, Origin
from tmaster.runtime.cache import SizedCache
from tmaster.runtime.clock import wall_time
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.tasks import Tasks
from tmaster.runtime.threads import Threads
from tmaster.runtime.turns import Turns
from tmaster.sansio.wire.codec import pack, unpack
from tmaster.sansio.wire.names import is_minion_id
from tmaster.storage.files.disk import make_folder, read_regular, write_atomically
from tmaster.worker.render.settings import Subject

CLEAR_TAG = "tmaster/pillar_cache/clear"
MEMORY_BYTES = 256 * 2**20
MAX_PILLARS_PER_MINION = 16  # A minion can name any number of environments.

Compiled = tuple[bytes, bool]  # A packed pillar, and whether it has errors.
Record = dict[str | None, tuple[Any, float, bytes]]  # By environment: the pillar, its time, what it was compiled for.


class PillarCache:
    def __init__(
        self, config: PillarConfig, folder: Path, events: EventBus, clock: IReactorTime, threads: Threads, tasks: Tasks
    ) -> None:
        self._config = config
        self._folder = folder
        self._events = events
        self._clock = clock
        self._threads = threads
        self._tasks = tasks
        self._log = ThrottledLog(clock, Logger())
        self._turn = Turns(1)
        self._memory: SizedCache[str, bytes] = SizedCache(MEMORY_BYTES)
        self._compiling: dict[str, set[object]] = {}  # A clearing empties a minion's set, and those are not stored.
        events.subscribe(self._on_runner, "salt/run/")
        events.subscribe(self._on_cleared_elsewhere, CLEAR_TAG)

    def reconfigure(self, config: PillarConfig) -> None:
        self._config = config

    async def fetch(self, subject: Subject, rights: object, compile: Callable[[], Awaitable[Compiled]]) -> Compiled:
        """The cached pillar, or else a new one. One with errors is not kept."""
        minion, env = subject.id, subject.pillarenv
        if subject.saltenv not in (None, "base", env):
            env = f"{env or ''}:{subject.saltenv}"
        purpose = hashlib.sha256(pack([rights, subject.environments, subject.extra_minion_data])).digest()
        compiling = self._compiling.setdefault(minion, set())
        compiling.add(mine := object())
        try:
            if cached := await self._in_turn(self._read, minion, env, purpose, wall_time(self._clock)):
                return cached, False
            packed, has_errors = await compile()
            if mine in compiling and not has_errors:
                await self._in_turn(self._write, minion, env, purpose, wall_time(self._clock), packed)
            return packed, has_errors
        finally:
            compiling.discard(mine)
            if not compiling and self._compiling.get(minion) is compiling:
                del self._compiling[minion]

    async def clear(self, minions: str) -> None:
        """`minions` is an id or a glob. The other masters of a cluster follow."""
        if self._config.pillar_cache:
            self._events.fire(CLEAR_TAG, {"minions": minions})
            await self._clear(minions)

    async def sweep(self, now: float) -> None:
        """Deletes what has expired, such as the secrets of a minion that is gone."""
        if self._config.pillar_cache:
            await self._in_turn(self._delete_older, wall_time(self._clock) - self._config.pillar_cache_ttl)

    def _on_runner(self, event: BusEvent) -> None:
        """Stock `salt-run` cannot reach our memory, and that of 3008 looks in another place."""
        if not (self._config.pillar_cache and event.origin is Origin.TOOL and event.tag.endswith("/new")):
            return
        if event.data.get("fun") == "runner.pillar.clear_pillar_cache":
            given = (each.get("minion") if isinstance(each, dict) else each for each in event.data.get("fun_args", ()))
            self._tasks.spawn("pillar-cache", self.clear(str(next(filter(None, given), "*"))))

    def _on_cleared_elsewhere(self, event: BusEvent) -> None:
        if self._config.pillar_cache and event.origin is Origin.CLUSTER:
            self._tasks.spawn("pillar-cache", self._clear(str(event.data.get("minions"))))

    async def _clear(self, minions: str) -> None:
        for minion in _matching(minions, lambda: list(self._compiling)):
            self._compiling.pop(minion, set()).clear()
        await self._in_turn(self._delete, minions)

    async def _in_turn(self, work: Callable[..., bytes | None], *args: Any) -> bytes | None:
        """A cache that fails must not cost a minion its pillar."""
        async with self._turn:
            try:
                return await self._threads.run(work, *args)
            except OSError as error:
                self._log.error("the pillar cache failed: {reason}", reason=str(error))
                return None

    def _read(self, minion: str, env: str | None, purpose: bytes, now: float) -> bytes | None:
        entry = self._record(minion, now).get(env)
        return pack(entry[0]) if entry and entry[2] == purpose else None

    def _write(self, minion: str, env: str | None, purpose: bytes, now: float, packed: bytes) -> None:
        others = [each for each in self._record(minion, now).items() if each[0] != env][1 - MAX_PILLARS_PER_MINION :]
        record = dict([*others, (env, (unpack(packed), now, purpose))])
        content = pack(
            {
                "CacheDisk_data": {minion: {env: entry[0] for env, entry in record.items()}},
                "CacheDisk_cachetime": {minion: now},
                "tmaster": {env: entry[1:] for env, entry in record.items()},
            }
        )
        if self._config.pillar_cache_backend == "memory":
            self._memory.put(minion, content, len(content))
        else:
            make_folder(self._folder, 0o700)
            write_atomically(self._folder / minion, content)

    def _record(self, minion: str, now: float) -> Record:
        """Without what has expired. A file that is damaged, or was written by Salt, holds nothing."""
        try:
            if self._config.pillar_cache_backend == "memory":
                stored = unpack(self._memory.get(minion) or b"")
            else:
                stored = unpack(read_regular(self._folder / minion, MAX_PILLARS_PER_MINION * self._config.pillar_bytes))
            return {
                env: (stored["CacheDisk_data"][minion][env], time, purpose)
                for env, (time, purpose) in stored["tmaster"].items()
                if 0 <= now - time <= self._config.pillar_cache_ttl
            }
        except (FileNotFoundError, BadMessage, LimitExceeded, LookupError, TypeError, ValueError, AttributeError):
            return {}

    def _delete(self, minions: str) -> None:
        for minion in _matching(minions, lambda: [*self._files(), *(minion for minion, _ in self._memory.items())]):
            self._memory.pop(minion)
            if is_minion_id(minion):
                (self._folder / minion).unlink(missing_ok=True)

    def _delete_older(self, time: float) -> None:
        for path in map(self._folder.joinpath, self._files()):
            with contextlib.suppress(FileNotFoundError):
                if path.stat().st_mtime < time:
                    path.unlink()

    def _files(self) -> list[str]:
        return os.listdir(self._folder) if self._folder.is_dir() else []


def _matching(minions: str, known: Callable[[], list[str]]) -> list[str]:
    return [minions, *(fnmatch.filter(known(), minions) if glob.has_magic(minions) else ())]
