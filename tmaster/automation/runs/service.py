"""The runs that this master knows of. In a cluster the leader carries them out, and any master starts and steers."""

import contextlib
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

from twisted.application.service import Service
from twisted.internet.defer import CancelledError, Deferred, DeferredList
from twisted.logger import Logger

from tmaster.errors import BadMessage, LimitExceeded, StorageError, TmasterError
from tmaster.fleet.events import BusEvent, Origin
from tmaster.fleet.retention import Cutoff
from tmaster.runtime.cache import Cache
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.tasks import Tasks
from tmaster.runtime.threads import Threads
from tmaster.runtime.turns import Turns
from tmaster.sansio.runs.state import FORMAT
from tmaster.sansio.wire.names import is_jid
from tmaster.storage.runs import RunStore

from .context import RunContext, Superseded, Surroundings
from .executor import Executor
from .log import RunLog

ADOPT_SECONDS = 5
MAX_DEPTH = 8
_LOOKED_AT = 32  # Logs that stay in memory though nothing here works on them.


class Runs(Service):
    name = "runs"

    def __init__(
        self,
        store: RunStore,
        parts: Surroundings,
        threads: Threads,
        tasks: Tasks,
        metrics: Metrics,
        cutoff: Cutoff,
        limit: int,
    ) -> None:
        self._store = store
        self._parts = parts
        self._threads = threads
        self._tasks = tasks
        self._cutoff = cutoff
        self._limit = limit
        self._logger = ThrottledLog(parts.clock, Logger())
        self._logs: WeakValueDictionary[str, RunLog] = WeakValueDictionary()  # So that a run has only one.
        self._recent: Cache[str, RunLog] = Cache(_LOOKED_AT)
        self._executors: dict[str, Deferred[None]] = {}
        self._admitting = Turns(1)
        self._unsubscribe: Callable[[], None] = lambda: None
        self._leads_since: float | None = None
        metrics.gauge(
            "runs_open", "Orchestrations and rollouts that this master carries out.", lambda: len(self._executors)
        )

    def reconfigure(self, limit: int) -> None:
        self._limit = limit

    def startService(self) -> None:
        super().startService()
        self._unsubscribe = self._parts.events.subscribe(self._hear, "salt/run/")
        self._tasks.spawn("runs", self.adopt_open(0))

    async def stopService(self) -> None:
        super().stopService()
        self._unsubscribe()
        logs = list(self._logs.values())
        for executor in list(self._executors.values()):
            executor.cancel()
        for log in logs:
            log.changed.release()
        await DeferredList([log.when_idle() for log in logs])

    async def start(self, spec: dict[str, Any]) -> RunLog:
        """It is stored by the time that this returns. Raises LimitExceeded or StorageError."""
        parent = await self.find(spec["parent"]) if spec["parent"] else None
        depth = parent.state.spec["depth"] + 1 if parent else 0
        if depth > MAX_DEPTH:
            raise LimitExceeded(f"orchestrations start each other more than {MAX_DEPTH} deep")
        log = self._log_of(spec["jid"])
        async with self._admitting:
            await self._admit()
            created = {**spec, "is": "created", "format": FORMAT, "depth": depth, "master_id": self._parts.master_id}
            if not await log.append(lambda: [] if log.state.spec else [created]):
                raise BadMessage(f"there is a run {log.jid} already")
        self._adopt(log, is_new=True)
        return log

    async def find(self, jid: str) -> RunLog | None:
        if not is_jid(jid):
            return None
        log = self._log_of(jid)
        await log.catch_up()
        if not log.state.spec:
            return None
        self._recent.put(jid, log)
        return log

    async def open_jids(self) -> list[str]:
        return await self._threads.run(self._store.jids, is_open=True)

    async def resume(self, log: RunLog, user: str) -> None:
        """One that is paused, or that has ended without success."""
        state = log.state
        if state.is_over:
            await self._admit()
        entry = {"is": "resumed", "by": user}
        await log.append(lambda: [entry] if state.is_paused or (state.is_over and not state.has_succeeded) else [])
        self._adopt(log, is_new=True)

    async def changed(self, log: RunLog, seconds: float) -> None:
        """Waits for a change, for that long at most. Raises CancelledError once the master stops."""
        if self.running:
            await log.wait(seconds)
        if not self.running:
            raise CancelledError
        if log.jid not in self._executors:
            with contextlib.suppress(StorageError):  # The next look will tell.
                await log.catch_up()

    async def ended(self, log: RunLog) -> None:
        while not log.state.is_over:
            await self.changed(log, 3600 if log.jid in self._executors else ADOPT_SECONDS)

    async def adopt_open(self, now: float) -> None:
        """Finds those from before a restart or from another leader, and entries whose event was lost."""
        if not self._parts.is_leader():
            self._leads_since = None
            return
        if self._leads_since is None:
            self._leads_since = self._parts.clock.seconds()
        for jid in await self.open_jids():
            if self.running and (jid not in self._executors or self._parts.is_shared):
                try:
                    await self._look_at(jid, is_new=False)
                except (TmasterError, OSError) as error:
                    self._logger.error("the run {jid} cannot go on: {reason}", jid=jid, reason=str(error))

    async def expire(self, now: float) -> None:
        if keep_seconds := self._parts.cache.keep_seconds:
            await self._threads.run(self._store.expire, self._cutoff(keep_seconds))
            self._recent = Cache(_LOOKED_AT)

    async def _admit(self) -> None:
        if not self.running:
            raise LimitExceeded("the master is stopping")
        if len(await self.open_jids()) >= self._limit:
            raise LimitExceeded(f"{self._limit} orchestrations and rollouts are open already (tmaster.limits.runs)")

    def _log_of(self, jid: str) -> RunLog:
        return self._logs.setdefault(
            jid, RunLog(jid, self._store, self._threads, self._parts.events, self._parts.clock)
        )

    async def _look_at(self, jid: str, *, is_new: bool) -> None:
        if (log := await self.find(jid)) is None:
            return
        if log.state.is_over and not is_new:  # A crash has left it among the open ones.
            await log.append(lambda: [{"is": "finished", "at": log.state.ended_at}] if log.state.is_over else [])
        self._adopt(log, is_new=is_new)

    def _adopt(self, log: RunLog, *, is_new: bool) -> None:
        if not self.running or log.state.is_over or log.jid in self._executors or not self._parts.is_leader():
            return
        run = RunContext(log, self._parts, self, None if is_new else self._leads_since)
        waiting: Deferred[Any] = Deferred()  # It stands in the table first, since the run may end at once.
        self._executors[log.jid] = waiting
        waiting.addCallback(lambda _: Deferred.fromCoroutine(self._execute(run)))
        self._tasks.spawn("run", waiting)
        waiting.callback(None)

    async def _execute(self, run: RunContext) -> None:
        try:
            with contextlib.suppress(Superseded):
                await Executor(run).run()
        finally:
            del self._executors[run.log.jid]
            run.log.changed.release()

    def _hear(self, event: BusEvent) -> None:
        jid, is_plan, what = event.tag.removeprefix("salt/run/").partition("/plan/")
        is_news = jid in self._logs or (what in ("created", "resumed") and self._parts.is_leader())
        if is_plan and event.origin is Origin.CLUSTER and is_news:
            self._tasks.spawn(
                "runs", self._look_at(jid, is_new=True) if what in ("created", "resumed") else self.find(jid)
            )
