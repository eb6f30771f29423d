"""Keeps the record. It is only an index: no job waits for it, and none suffers if it fails.

What happens is noted in memory and written each second, with a mark of the time. After a crash, the jobs since that
mark are read from the job cache again. An empty record has no mark, so it gets them all.
"""

from collections.abc import Callable, Set
from functools import partial
from typing import Any, TypeVar

from twisted.application.service import Service
from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from tmaster.config.record import RecordConfig
from tmaster.errors import StorageError
from tmaster.fleet.events import BusEvent, Origin
from tmaster.fleet.jobs.cache import JobCache, job_behind
from tmaster.fleet.jobs.ids import jid_at
from tmaster.fleet.keys.directory import Change, KeyChange
from tmaster.fleet.minions.presence import Presence
from tmaster.fleet.retention import Cutoff
from tmaster.runtime.clock import wall_time
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.tasks import Tasks
from tmaster.runtime.threads import Threads
from tmaster.runtime.turns import Turns
from tmaster.runtime.waiters import Waiters
from tmaster.sansio.find_job import FIND_JOB
from tmaster.sansio.returns import Return
from tmaster.sansio.summaries import ReturnSummary, job_summary, summary_of_stored, text_of, time_of_jid
from tmaster.sansio.verdict import retcode_of, verdict_of
from tmaster.sansio.wire.fields import Load
from tmaster.sansio.wire.names import is_jid, is_minion_id
from tmaster.storage.jobs import JobFilter, StoredJob
from tmaster.storage.record import reading, writing
from tmaster.storage.record.sql import RecordDatabase, RecordLost, Statements
from tmaster.storage.record.writing import DAY, Additions, Sighting

T = TypeVar("T")

WRITE_SECONDS = 1
SEEN_SECONDS = 300  # How often it is written that those who are connected still are.
MAX_WAITING = 50_000
_WRITE_AT_ONCE = 2000
_OVERLAP_SECONDS = 60
_UNANSWERED_JOBS = 50  # After a crash, so many older jobs are looked at for a return of the last second.
_FILL_JOBS = 200
# These only look, and dashboards call them all the time.
_LOOKING = (
    "runner.jobs.",
    "runner.master.",
    "runner.record.",
    "runner.held.list",
    "wheel.key.details",
    "wheel.key.list",
)


class RecordKeeper(Service):
    name = "record"

    def __init__(
        self,
        config: RecordConfig,
        master_id: str,
        database: RecordDatabase,
        cache: JobCache,
        presence: Presence,
        accepted: Callable[[], Set[str]],
        cutoff: Cutoff,
        clock: IReactorTime,
        threads: Threads,
        tasks: Tasks,
    ) -> None:
        self._config = config
        self._master_id = master_id
        self._database = database
        self._cache = cache
        self._presence = presence
        self._accepted = accepted
        self._cutoff = cutoff
        self._clock = clock
        self._threads = threads
        self._tasks = tasks
        self._log = ThrottledLog(clock, Logger())
        self._turn = Turns(1)
        self._noted = Additions()
        self._has_gap = True  # The job cache has something that the record may lack.
        self._filling: Deferred[Any] | None = None
        self._filled = Waiters()
        self._is_stopping = False
        self.edition = 0  # Rises when state runs or keys have changed.

    @property
    def is_filling(self) -> bool:
        return self._has_gap or self._filling is not None

    def reconfigure(self, config: RecordConfig) -> None:
        self._config = config

    def startService(self) -> None:
        super().startService()
        self._fill_gap()

    async def stopService(self) -> None:
        super().stopService()
        self._is_stopping = True
        await self._filled.wait(unless=self._filling is None)
        self.note_connected(0)
        await self._tasks.spawn("record", self.write(0))
        await self._turn.run(self._threads.run, self._database.close)

    def job_saved(self, jid: str, load: Load, minions: list[str]) -> None:
        if load.get("fun") != FIND_JOB and self._has_room():
            self._noted.jobs.append(job_summary(jid, load, minions, self._now()))

    def returned(self, returned: Return, *, is_own_job: bool) -> None:
        """`is_own_job` says that the minion has begun it, by its schedule or by `salt-call`."""
        if returned.fields.get("fun") == FIND_JOB or not self._has_room():
            return
        now, jid, minion, run = self._now(), returned.jid, returned.minion, returned.state_run
        self._noted.returns.append(ReturnSummary(jid, minion, now, returned.verdict, returned.retcode, run))
        if is_own_job:
            self._noted.jobs.append(job_summary(jid, job_behind(returned.event()), [], now))
        if minion not in self._presence.connected():
            self._sight(minion, seen=now)

    def hear_function(self, event: BusEvent) -> None:
        """By events, since `salt-run` runs its runners by itself."""
        _, _, jid, stage = (*event.tag.split("/", 3), "")[:4]
        if stage not in ("new", "ret") or event.origin not in (Origin.MASTER, Origin.TOOL) or not is_jid(jid):
            return
        data = event.data
        if not str(data.get("fun")).startswith(_LOOKING):
            self.job_saved(jid, data | {"tgt": self._master_id}, [self._master_id])
            if stage == "ret" and self._has_room():
                retcode = retcode_of(data)
                self._noted.returns.append(
                    ReturnSummary(jid, self._master_id, self._now(), verdict_of(data).value, retcode)
                )

    def presence_changed(self, minion: str, is_connected: bool) -> None:
        self._sight(minion, seen=self._now(), address=self._presence.address(minion))

    def pillar_served(self, minion: str, grains: Load, *, has_failed: bool) -> None:
        version = text_of(grains["saltversion"]) if "saltversion" in grains else None
        self._sight(minion, seen=self._now(), version=version, pillar_fails=int(has_failed))

    def key_changed(self, change: KeyChange) -> None:
        self.edition += 1
        if change.change is Change.REVOKED:
            self._noted.replaced[change.minion] = self._now()

    def note_connected(self, now: float) -> None:
        for minion in self._presence.connected():
            self._sight(minion, seen=self._now())

    async def write(self, now: float) -> None:
        if self._noted or self._is_stopping:
            await self._use(lambda run: None, writes=True)
        if self._has_gap:
            self._fill_gap()

    async def ask(self, question: Callable[[Statements], T]) -> T:
        """With all that this master has seen so far."""
        try:
            return await self._use(question, writes=False)
        except RecordLost:
            await self.when_filled()
            return await self._use(question, writes=False)

    async def change(self, work: Callable[[Statements], T]) -> T:
        return await self._use(work, writes=True)

    def when_filled(self) -> Deferred[None]:
        if self._has_gap:
            self._fill_gap()
        return self._filled.wait(unless=self._filling is None)

    async def expire(self, now: float) -> None:
        before = self._cutoff(self._config.days * DAY)
        excess = await self.ask(writing.size) - self._config.returns
        while self.running and (freed := await self.change(partial(writing.expire_jobs, before=before, excess=excess))):
            excess -= freed
        await self.change(partial(writing.expire_rest, before=before, kept_minions=frozenset(self._accepted())))

    def _now(self) -> float:
        return wall_time(self._clock)

    def _has_room(self) -> bool:
        """What has none is in the job cache, and is taken from there."""
        count = len(self._noted.returns) + len(self._noted.jobs)
        if count == _WRITE_AT_ONCE:
            self._clock.callLater(0, lambda: self.running and self._tasks.spawn("record", self.write(0)))
        self._has_gap |= count >= MAX_WAITING
        return count < MAX_WAITING

    def _sight(self, minion: str, **facts: Any) -> None:
        known = self._noted.sightings.get(minion, Sighting())
        self._noted.sightings[minion] = known._replace(
            **{name: fact for name, fact in facts.items() if fact is not None}
        )

    async def _use(self, work: Callable[[Statements], T], *, writes: bool) -> T:
        async with self._turn:
            noted, self._noted, now = self._noted, Additions(), self._now()
            is_whole, is_clean = not self.is_filling, self._is_stopping

            def transact() -> T:
                with self._database.transaction(writes=writes or bool(noted)) as run:
                    writing.add(run, noted)
                    if is_whole and (noted or is_clean):
                        writing.mark(run, self._master_id, now, is_clean=is_clean)
                    return work(run)

            try:
                found = await self._threads.run(transact)
            except StorageError as error:
                self._has_gap = True
                self._noted.sightings = noted.sightings | self._noted.sightings
                self._noted.replaced |= noted.replaced
                if isinstance(error, RecordLost):
                    self._log.warn("{problem}; it is made again from the job cache", problem=str(error))
                    for minion in self._presence.connected():
                        self.presence_changed(minion, True)
                raise
        self.edition += any(one.run for one in noted.returns)
        return found

    def _fill_gap(self) -> None:
        if self._filling is None and self.running:
            self._has_gap, self._filling = False, Deferred()
            self._tasks.spawn("record", self._fill())

    async def _fill(self) -> None:
        is_done = False
        try:
            is_done = await self._read_job_cache()
        except RecordLost:  # The next try finds an empty one.
            pass
        except StorageError as error:
            self._log.error("the record cannot be kept: {reason}", reason=str(error))
        finally:
            self._has_gap |= not is_done
            self._filling = None
            self.edition += 1
            self._filled.release()

    async def _read_job_cache(self) -> bool:
        marks = await self._use(reading.marks, writes=False)
        # A master that is new to a cluster has only the others' marks to go by.
        at, was_clean = marks.get(self._master_id) or min(marks.values(), default=(0, True))
        since, before = _jid(at - _OVERLAP_SECONDS) if at else "", ""
        older = (
            []
            if was_clean
            else await self._use(
                partial(reading.unanswered, since=_jid(at - DAY), limit=_UNANSWERED_JOBS), writes=False
            )
        )
        jids = [jid for jid in older if jid < since]
        while self.running:
            page = await self._cache.search(
                JobFilter(without_functions=[FIND_JOB], since=since, before=before, limit=_FILL_JOBS)
            )
            await self._take([*jids, *(job.jid for job in page)])
            if len(page) < _FILL_JOBS:
                break
            jids, before = [], page[-1].jid
        if self.running and not self._has_gap:
            await self.change(partial(writing.mark, master=self._master_id, at=self._now(), is_clean=False))
        return bool(self.running)

    async def _take(self, jids: list[str]) -> None:
        found = Additions()
        for jid in jids:
            if (
                self.running
                and (job := await self._cache.load(jid))
                and not str(job.load.get("fun")).startswith(_LOOKING)
            ):
                await self._threads.run(_summarise, found, job, await self._cache.returns(jid), self._now())
            if len(found) >= _WRITE_AT_ONCE or (found and jid == jids[-1]):
                await self.change(partial(writing.add, additions=found))
                found = Additions()


def _summarise(found: Additions, job: StoredJob, returns: dict[str, Load], now: float) -> None:
    """The job cache does not say when a return came, so it gets the time of its job."""
    summary, at = (
        job_summary(job.jid, job.load, list(filter(is_minion_id, job.minions)), now),
        time_of_jid(job.jid, now),
    )
    found.jobs.append(summary)
    for minion, answer in returns.items():
        if is_minion_id(minion):
            found.returns.append(summary_of_stored(job.jid, minion, job.load, answer, at))
            if summary.origin != "runner" and at > (found.sightings.get(minion, Sighting()).seen or 0):
                found.sightings[minion] = Sighting(at)


def _jid(at: float) -> str:
    return jid_at(int(max(at, 0) * 1_000_000))
