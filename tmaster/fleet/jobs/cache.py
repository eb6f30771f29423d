"""Jobs and their returns. Whatever is awaited here is on disk, where stock tools look, when the wait ends."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from typing import Protocol

from twisted.application.service import Service
from twisted.internet.defer import Deferred, succeed
from twisted.internet.interfaces import IReactorTime
from twisted.internet.task import deferLater

from tmaster.config.jobs import JobsConfig
from tmaster.errors import BadMessage
from tmaster.fleet.events import stamp_at
from tmaster.fleet.retention import Cutoff
from tmaster.runtime.batcher import Batcher
from tmaster.runtime.clock import wall_time
from tmaster.runtime.damage import DamageLog
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.tasks import Tasks
from tmaster.runtime.threads import Threads
from tmaster.runtime.turns import Turns
from tmaster.sansio.returns import Return
from tmaster.sansio.wire.codec import pack, unpack
from tmaster.sansio.wire.fields import Load
from tmaster.sansio.wire.job import Job
from tmaster.sansio.wire.names import is_jid
from tmaster.storage.jobs import JobFilter, JobStore, JobWrite, MinionsWrite, ReturnWrite, StoredJob, Write, names_in

from .ids import jid_at, time_of

EXPIRY_SLICE = 200
_RETURNS_AT_ONCE = 50
# Under load, a sync and a trip to a thread are then shared by many returns. A lone return does not wait.
_LINGER_SECONDS = 0.008
_DATABASE_LINGER_SECONDS = 0.04  # A transaction costs as much as some dozens of small returns.
_CREDENTIALS = frozenset({"key", "token", "password", "tok"})


class ExternalJobCache(Protocol):
    """A second home for jobs, such as a site's returner. It is awaited after the store, and handles its own errors."""

    def save_load(self, jid: str, load: Load, minions: list[str]) -> Awaitable[object]: ...

    def save_minions(self, jid: str, minions: list[str], syndic: str) -> Awaitable[object]: ...

    def save_return(self, load: Load) -> Awaitable[object]: ...


class JobCache(Service):
    """In a cluster `jid_slot` gives the last two digits of every jid, so that no two masters make the same."""

    name = "job-cache"

    def __init__(
        self,
        config: JobsConfig,
        master_id: str,
        store: JobStore,
        damage: DamageLog,
        threads: Threads,
        tasks: Tasks,
        clock: IReactorTime,
        metrics: Metrics,
        cutoff: Cutoff,
        jid_slot: Callable[[], int] | None = None,
    ) -> None:
        self._config = config
        self._cutoff = cutoff
        self._jid_slot = jid_slot
        self._master_id = master_id
        self._store = store
        self._damage = damage
        self._threads = threads
        self._tasks = tasks
        self._clock = clock
        self.keep_seconds = config.keep_seconds
        linger_seconds = _DATABASE_LINGER_SECONDS if jid_slot else _LINGER_SECONDS
        self._writes: Batcher[Write, bool] = Batcher(
            "the job cache", threads, store.write, linger=lambda: deferLater(clock, linger_seconds)
        )
        self._scanning = Turns(1)  # So that a long scan takes one thread, however many callers wait.
        self._listeners: list[Callable[[str, Load, list[str]], object]] = []
        self._mirrors: list[ExternalJobCache] = []
        self._last_microsecond = 0
        self._keeps_events = jid_slot is not None  # The other masters fire each return's event from the store.
        self._saved = metrics.counter("jobs_saved_total", "Jobs written to the job cache.")
        self._expired = metrics.counter("jobs_expired_total", "Jobs removed from the job cache.")
        metrics.gauge("job_cache_writes_waiting", "Jobs and returns waiting to be stored.", lambda: len(self._writes))

    def startService(self) -> None:
        super().startService()
        self._store.open()
        self._damage.report(self._clock.seconds())  # Before the checkpoint removes a damaged journal.
        # At once, or the journal of a master that keeps crashing would grow, and slow each start.
        self._tasks.spawn("checkpoint-jobs", self.checkpoint(self._clock.seconds()))

    async def stopService(self) -> None:
        super().stopService()
        await self._writes.when_idle()
        await self._threads.run(self._store.close)

    def reconfigure(self, config: JobsConfig) -> None:
        self.keep_seconds = config.keep_seconds

    def add_mirror(self, mirror: ExternalJobCache) -> None:
        self._mirrors.append(mirror)

    def on_saved(self, listener: Callable[[str, Load, list[str]], object]) -> None:
        """It gets the jid, the job and its minions."""
        self._listeners.append(listener)

    def new_jid(self) -> str:
        """Always higher than the last, even if the clock goes back."""
        self._last_microsecond = max(self._last_microsecond + 1, int(wall_time(self._clock) * 1_000_000))
        if self._jid_slot:
            self._last_microsecond += (self._jid_slot() - self._last_microsecond) % 100
        jid = jid_at(self._last_microsecond)
        return f"{jid}_{os.getpid()}" if self._config.unique_jid else jid

    async def save(self, job: Job, minions: Collection[str], *, nocache: bool = False) -> None:
        """Saving a jid again, as batches do, adds to its minions. With `nocache` its returns are not kept."""
        await self.save_load(job.jid, {**job.to_wire(), "cmd": "publish"}, minions, nocache=nocache)

    async def save_load(
        self, jid: str, load: Load, minions: Collection[str], *, nocache: bool = False, replace: bool = True
    ) -> None:
        load = {**_without_credentials(load), "jid": _checked(jid)}
        await self._writes.add(JobWrite(jid, pack(load), list(minions), nocache, replace))
        self._saved.inc()
        for listener in self._listeners:
            listener(jid, load, list(minions))
        for mirror in self._mirrors:
            await mirror.save_load(jid, load, list(minions))

    async def save_syndic_minions(self, jid: str, syndic: str, minions: list[str]) -> None:
        await self._writes.add(MinionsWrite(_checked(jid), syndic, minions))
        for mirror in self._mirrors:
            await mirror.save_minions(jid, minions, syndic)

    def save_return(self, returned: Return, syndic: str = "", is_event: bool = True) -> Deferred[bool]:
        """False if that minion's return is already there."""
        if not self._config.job_cache:
            return succeed(True)
        event, out = returned.event(), returned.fields.get("out")
        written = self._writes.add(
            ReturnWrite(
                returned.jid,
                returned.minion,
                returned.packed_with({name: event[name] for name in ("retcode", "success") if name in event}),
                pack(job_behind(event)),
                out if isinstance(out, str) else "",
                time_of(self.new_jid()) if self._config.job_cache_store_endtime else "",
                syndic,
                pack(event | {"_stamp": stamp_at(wall_time(self._clock))}) if self._keeps_events and is_event else b"",
            )
        )
        return Deferred.fromCoroutine(self._mirror_return(written, returned)) if self._mirrors else written

    def save_master_start(self, jid: str, data: Load) -> Deferred[bool]:
        """The job that `save_master_result` will add to. External job caches get both together."""
        load = job_behind({"jid": jid, "id": self._master_id} | call_facts(data))
        return self._writes.add(JobWrite(jid, pack(load), [self._master_id], replace=False))

    async def save_master_result(self, jid: str, data: Load, round: int = 1) -> None:
        """Stores a runner or wheel call as Salt does. `data` is that of its `ret` event.

        A result is never replaced, so that of a run which was resumed stands beside the first.
        """
        load = {"return": data} | call_facts(data)
        name = self._master_id if round == 1 else f"{self._master_id}.{round}"
        await self.save_return(Return.of(_checked(jid), name, load), is_event=False)

    async def load(self, jid: str) -> StoredJob | None:
        return await self._threads.run(self._store.job, jid) if is_jid(jid) else None

    async def summaries(self, jids: Sequence[str]) -> dict[str, StoredJob]:
        """Without their minions."""
        return {job.jid: job for job in await self._threads.run(self._store.summaries, list(filter(is_jid, jids)))}

    async def returned(self, jid: str) -> dict[str, int]:
        return await self._threads.run(self._store.returned, jid) if is_jid(jid) else {}

    async def packed_returns(self, jid: str) -> dict[str, Load]:
        return await self._threads.run(self._store.packed_returns, jid) if is_jid(jid) else {}

    async def returns(self, jid: str, minions: Sequence[str] | None = None) -> dict[str, Load]:
        """By minion: `return`, and `retcode`, `success` and `out` where the return had them."""
        return await self._threads.run(self._store.returns, jid, minions) if is_jid(jid) else {}

    async def in_parts(self, jid: str, minions: Sequence[str]) -> AsyncIterator[dict[str, Load]]:
        """The same, for a reader that need not hold them all."""
        for start in range(0, len(minions), _RETURNS_AT_ONCE):
            yield await self.returns(jid, minions[start : start + _RETURNS_AT_ONCE])

    async def search(self, wanted: JobFilter) -> list[StoredJob]:
        """The latest first, and without their minions."""
        async with self._scanning:
            return await self._threads.run(self._store.search, wanted)

    async def expire(self, now: float) -> None:
        while self.keep_seconds:
            async with self._scanning:
                removed = await self._threads.run(self._store.expire, self._cutoff(self.keep_seconds), EXPIRY_SLICE)
            self._expired.inc(by=removed)
            if removed < EXPIRY_SLICE:
                return

    async def checkpoint(self, now: float) -> None:
        await self._threads.run(self._store.checkpoint)

    async def _mirror_return(self, written: Deferred[bool], returned: Return) -> bool:
        if not await written:
            return False
        load = returned.event() | {"return": unpack(returned.packed_value)}
        for mirror in self._mirrors:
            await mirror.save_return(load)
        return True


def call_facts(event: Load) -> Load:
    """What a runner's or wheel function's event says of its job."""
    return {name: event[name] for name in ("fun", "fun_args", "user", "metadata") if name in event}


def job_behind(load: Load) -> Load:
    """The job that a return implies. The types are ours to ensure: one odd load breaks stock `jobs.list_jobs`."""
    fun, arg = load.get("fun"), load.get("arg", load.get("fun_args"))
    job = {
        "jid": load["jid"],
        "id": load["id"],
        "fun": fun if isinstance(fun, str) else list(names_in(fun)) or "unknown-function",
        "arg": arg if isinstance(arg, list) else [],
        "tgt": load["id"],
        "tgt_type": "glob",
    }
    if isinstance(fun, str) and fun.startswith(("runner.", "wheel.")):  # Stock tools list these without arguments.
        job |= {"arg": [], "fun_args": job["arg"]}
    job |= {name: load[name] for name in ("user", "schedule") if isinstance(load.get(name), str)}
    if isinstance(load.get("metadata"), dict):
        job["metadata"] = load["metadata"]
    return job


def _without_credentials(load: Load) -> Load:
    return {
        name: _without_credentials(value) if name == "kwargs" and isinstance(value, dict) else value
        for name, value in load.items()
        if name not in _CREDENTIALS
    }


def _checked(jid: str) -> str:
    if not is_jid(jid):
        raise BadMessage("a jid must be up to 128 letters, digits, dots, dashes and underscores")
    return jid
