"""Jobs that wait for their minions.

A held job goes to a minion only when that minion has just answered a probe, and only after the store says that it
is no longer owed. So it is sent at most once, whatever happens to the master, and hardly ever to nobody.
"""

import builtins
import math
from collections.abc import Awaitable, Callable, Collection
from dataclasses import replace
from typing import Any

from twisted.application.service import Service
from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from tmaster.config.pki import KeysConfig
from tmaster.errors import BadMessage, Conflict, LimitExceeded, StorageError
from tmaster.fleet.events import BusEvent, EventBus
from tmaster.fleet.keys.directory import Change, KeyChange, KeyDirectory
from tmaster.fleet.minions.presence import Presence
from tmaster.runtime.clock import wall_offset, wall_time
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.tasks import Tasks
from tmaster.runtime.threads import Threads
from tmaster.runtime.timer import Debouncer
from tmaster.runtime.turns import Turns
from tmaster.sansio.wire.job import Job
from tmaster.storage.held import HeldStore, StoredHeldJob

from .probe import REPEAT_SECONDS, Prober
from .publisher import Delivery, Publisher
from .resend import Resender

GATHER_SECONDS = 0.05
LONGEST_PAUSE_SECONDS = 60.0


def hold_seconds(job: Job, longest: float) -> float:
    """Zero for an ordinary job."""
    metadata = job.extras.get("metadata")
    asked = metadata.get("hold") if isinstance(metadata, dict) else None
    if asked is None or asked is False:
        return 0
    try:
        seconds = math.nan if asked is True else float(asked)
    except (TypeError, ValueError):
        seconds = math.nan
    if not seconds >= 0:
        raise BadMessage("metadata.hold must be a number of seconds")
    if seconds > longest:
        raise LimitExceeded(f"a job is held for at most {longest:.0f} seconds (tmaster.limits.hold_seconds)")
    return seconds


class HeldJobs(Service):
    name = "held-jobs"
    _log = Logger()

    def __init__(
        self,
        clock: IReactorTime,
        config: KeysConfig,
        store: HeldStore,
        keys: KeyDirectory,
        presence: Presence,
        publisher: Publisher,
        prober: Prober,
        resender: Resender,
        disk: Threads,
        tasks: Tasks,
        events: EventBus,
        metrics: Metrics,
    ) -> None:
        self._clock = clock
        self._config = config
        self._store = store
        self._keys = keys
        self._presence = presence
        self._publisher = publisher
        self._prober = prober
        self._resender = resender
        self._disk = disk
        self._events = events
        self._jobs: dict[str, StoredHeldJob] = {}
        self._deadlines: dict[str, float] = {}  # Each `expires` in the reactor's time, where no jump moves it.
        self._alive: set[str] = set()
        self._revoked: set[str] = set()
        self._asked: dict[str, tuple[float, float]] = {}  # When a connected minion was probed, and the next pause.
        self._changing = Turns(1)
        self._paused_until = -math.inf
        self._soon = Debouncer(clock, GATHER_SECONDS, lambda: tasks.spawn("held-jobs", self._deliver()))
        self._unreadable = metrics.counter("held_job_read_failures_total", "Held jobs that were unreadable.")
        metrics.gauge("held_jobs", "Jobs that wait for a minion.", lambda: len(self._jobs))
        keys.subscribe(self._on_key_change)
        prober.on_answer(self._on_probe_answer)
        presence.subscribe(self._on_presence)
        events.subscribe(self._on_minion_event, "salt/minion/")

    @property
    def is_paused(self) -> bool:
        """During a drain, nothing that is held goes out."""
        return self._clock.seconds() < self._paused_until

    def pause(self, seconds: float) -> None:
        self._paused_until = self._clock.seconds() + seconds
        self._asked.clear()

    def owed(self, jid: str) -> set[str]:
        return set(self._still_owed(self._jobs[jid])) if jid in self._jobs else set()

    def startService(self) -> None:
        super().startService()
        jobs, problems = self._store.load()
        for held in jobs:
            self._remember(held.job.jid, held)
        for problem in problems:
            self._unreadable.inc()
            self._log.error("a held job is left out: {problem}", problem=problem)
        if self._revoked:
            self._soon.start()

    async def stopService(self) -> None:
        super().stopService()
        self._soon.flush()
        async with self._changing:
            self._soon.cancel()

    async def hold(
        self, job: Job, minions: Collection[str], seconds: float, record: Callable[[], Awaitable[object]]
    ) -> None:
        """`record` is called once the job is admitted, and before anyone can be sent it."""
        owed = {minion: fingerprint for minion in minions if (fingerprint := self._keys.fingerprint(minion))}
        async with self._changing:
            earlier = self._jobs.get(job.jid)  # A batch publishes one jid many times.
            if earlier and (earlier.job.fun, earlier.job.arg) != (job.fun, job.arg):
                raise BadMessage(f"another job is held under the id {job.jid}")
            if earlier:
                job, owed = replace(job, tgt=[], tgt_type="list"), earlier.owed | owed
            elif len(self._jobs) >= self._config.held_jobs:
                raise LimitExceeded(f"{len(self._jobs)} jobs are held already (tmaster.limits.held_jobs)")
            await record()
            now = wall_time(self._clock)
            await self._commit([StoredHeldJob(job, now, now + seconds, owed, earlier.version if earlier else 0)])
        if not self.is_paused:
            self._prober.ask(owed, unless_within=0)

    async def stored_elsewhere(self, jid: str, held: StoredHeldJob | None, version: int) -> None:
        """Takes in another master's change."""
        async with self._changing:
            if jid not in self._jobs or self._jobs[jid].version < version:
                self._remember(jid, held)

    def list(self) -> builtins.list[dict[str, Any]]:
        now = self._clock.seconds()
        return [
            {
                "jid": jid,
                "fun": held.job.fun,
                "arg": held.job.arg,
                "tgt": held.job.tgt,
                "tgt_type": held.job.tgt_type,
                "user": held.job.user,
                "held_at": held.held_at,
                "expires": held.expires,
                "minions": minions,
            }
            for jid, held in self._jobs.items()
            if now < self._deadlines[jid] and (minions := sorted(self._still_owed(held)))
        ]

    async def cancel(self, jid: str) -> bool:
        async with self._changing:
            if (held := self._jobs.get(jid)) is None:
                return False
            await self._commit([replace(held, owed={})])
        self._publisher.withdraw(jid)
        self._resender.forget(jid)
        self._events.fire(f"tmaster/held/{jid}/cancelled", {"jid": jid, "minions": sorted(held.owed)})
        return True

    async def check(self, now: float) -> None:
        """Expires jobs, and probes connected minions whose answer has not come. Call it about once a second."""
        if not self._jobs:
            self._asked.clear()
            return
        owed = {minion for held in self._jobs.values() for minion in held.owed} & self._presence.connected()
        if self.is_paused:
            owed = set()
        self._asked = {minion: self._asked.get(minion, (now, REPEAT_SECONDS)) for minion in owed}
        for minion, (at, pause) in self._asked.items():
            if now - at >= pause:
                self._asked[minion] = (now, min(2 * pause, LONGEST_PAUSE_SECONDS))
                self._prober.ask([minion])
        async with self._changing:
            expired = [held for jid, held in self._jobs.items() if now >= self._deadlines[jid]]
            try:
                await self._commit([replace(held, owed={}) for held in expired])
            except Conflict:
                return
        for held in expired:
            self._events.fire(
                f"tmaster/held/{held.job.jid}/expired", {"jid": held.job.jid, "minions": sorted(held.owed)}
            )

    def _on_key_change(self, key: KeyChange) -> None:
        if key.change is Change.REVOKED:
            self._revoked.add(key.minion)
            self._alive.discard(key.minion)
            self._soon.start()

    def _on_presence(self, minion: str, connected: bool) -> None:
        self._asked.pop(minion, None)
        if connected and self._is_owed(minion):
            self._prober.ask([minion])

    def _on_minion_event(self, event: BusEvent) -> None:
        minion = event.tag.removeprefix("salt/minion/").removesuffix("/start")
        if event.tag.endswith("/start") and self._is_owed(minion):
            self._asked.pop(minion, None)
            self._prober.ask([minion], unless_within=0)

    def _on_probe_answer(self, minion: str) -> None:
        if self._is_owed(minion):
            self._alive.add(minion)
            self._soon.start()

    def _is_owed(self, minion: str) -> bool:
        return not self.is_paused and any(minion in held.owed for held in self._jobs.values())

    def _still_owed(self, held: StoredHeldJob) -> dict[str, str]:
        return {
            minion: fingerprint
            for minion, fingerprint in held.owed.items()
            if minion not in self._revoked and self._keys.fingerprint(minion) == fingerprint
        }

    async def _deliver(self) -> None:
        async with self._changing:
            self._keys.accepted()  # Takes in the latest revocations.
            alive, self._alive = self._alive, set()
            revoked = set(self._revoked)
            now = self._clock.seconds()
            changed, due = [], []
            deadlines = dict(self._deadlines)
            for jid, held in self._jobs.items():
                if now < deadlines[jid] and not (alive | revoked).isdisjoint(held.owed):
                    leaving = (alive | revoked) & held.owed.keys()
                    changed.append(replace(held, owed={id: key for id, key in held.owed.items() if id not in leaving}))
                    due.append(replace(held, owed={id: held.owed[id] for id in leaving - revoked}))
            self._publisher.require_room()
            try:
                await self._commit(changed)
            except Conflict:  # Its news is on the way.
                self._alive |= alive
                self._soon.start()
                return
            self._revoked -= revoked
            for held in due:
                if minions := set(self._still_owed(held)):
                    expires = deadlines[held.job.jid]
                    delivery = Delivery(held.job, minions, exclusive=True, expires=expires, repeatable=False)
                    self._publisher.send(delivery, has_room=True)

    async def _commit(self, jobs: Collection[StoredHeldJob]) -> None:
        if not jobs:
            return
        try:
            jobs = await self._disk.run(self._store.save, tuple(jobs))
        except OSError as error:
            raise StorageError(f"cannot store a held job: {error}") from None
        for held in jobs:
            self._remember(held.job.jid, held)

    def _remember(self, jid: str, held: StoredHeldJob | None) -> None:
        if held is None or not held.owed:
            self._jobs.pop(jid, None)
            self._deadlines.pop(jid, None)
            return
        if jid not in self._jobs or self._jobs[jid].expires != held.expires:
            self._deadlines[jid] = held.expires - wall_offset(self._clock)
        self._jobs[jid] = held
