"""The master's part in the batches of Salt 3008, each of which has a `.batch.p` file in its job's folder.

`salt --async -b` publishes the first step, writes the file with `driver: master`, and leaves the rest to us. `salt -b`
runs its own batch, with `driver: cli`, and sends its state in events, from which we write the file.

A batch to run is taken from its file, never from an event: under `ipc_mode: tcp` any local user can fire one.
"""

import math
from collections.abc import Callable, Set
from typing import Any

from twisted.application.service import Service
from twisted.internet.defer import Deferred, DeferredList
from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from tmaster.access import JobRequest, Operations
from tmaster.access.operator import system_operator
from tmaster.errors import BadMessage
from tmaster.fleet.events import BusEvent, EventBus, Origin
from tmaster.runtime.batcher import Batcher
from tmaster.runtime.clock import wall_time
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.tasks import Tasks
from tmaster.runtime.threads import Threads
from tmaster.sansio.arguments import with_keywords
from tmaster.sansio.plan import TRIES, Plan
from tmaster.sansio.targeting import Target
from tmaster.sansio.verdict import retcode_of
from tmaster.sansio.wire.fields import Load, optional, required
from tmaster.sansio.wire.names import is_jid, is_minion_id
from tmaster.storage.files.jobs_batches import BatchFiles

from .plans import PlanRunner

INDEX_SECONDS = 5
MAX_BATCHES = 1000  # Further ones stay in the index until there is room.
_MAX_WAITING_RECORDS = 256


class StoredBatch:
    """A `Plan` in the form of `.batch.p`, which `salt-run batch.*` reads. Making one raises BadMessage."""

    def __init__(self, jid: str, state: Load, clock: IReactorTime) -> None:
        self.jid = jid
        self._state = state
        self._clock = clock
        self._lead = wall_time(clock) - clock.seconds()  # The file has wall times, and the plan the reactor's.
        self._total = len(required(state, "all_minions", list))
        self._created = _seconds(state.get("created"), 0)
        self.user = optional(state, "user", str, "root")
        self.gather_timeout = _seconds(state.get("gather_job_timeout"), 10)
        self.last_progress = _seconds(state.get("last_progress"), 0) - self._lead
        active, done = optional(state, "active", dict, {}), optional(state, "done", dict, {})
        self.plan = Plan(
            pending=_ids(required(state, "pending", list)),
            size=required(state, "batch_size", int),
            pause=_seconds(state.get("batch_wait"), 0),
            max_failures=0 if state.get("failhard") else math.inf,
            active={minion: _seconds(active[minion], 0) - self._lead for minion in _ids(list(active))},
            ended={minion: retcode_of(required(done, minion, dict)) for minion in done}
            | dict.fromkeys(optional(state, "failed", dict, {})),
            resting=[_seconds(moment, 0) - self._lead for moment in optional(state, "wait", list, [])],
            halted=str(state.get("halted_reason") or "stop") if state.get("halted") else "",
        )

    @property
    def is_over(self) -> bool:
        """As in Salt, one that is halted does not wait for those at work."""
        return bool(self.plan.halted) or self.plan.is_over

    def order(self) -> JobRequest:
        state, timeout = self._state, _seconds(self._state.get("timeout"), 60)
        arg = with_keywords(optional(state, "arg", list, []), optional(state, "kwargs", dict, {}))
        ret = optional(state, "ret", str, "")
        return JobRequest(Target([], "list"), state.get("fun", ""), arg, ret, self.jid, timeout=timeout)

    def to_stored(self) -> Load:
        """A copy that a thread may read while the plan moves on. The returns themselves are in the job cache."""
        plan = self.plan
        return self._state | {
            "pending": list(plan.pending),
            "active": {minion: began + self._lead for minion, began in plan.active.items()},
            "done": {minion: {"ret": None, "retcode": code} for minion, code in plan.ended.items() if code is not None},
            "failed": {minion: "timeout" for minion, code in plan.ended.items() if code is None},
            "wait": [moment + self._lead for moment in plan.resting],
            "halted": bool(plan.halted),
            "halted_reason": plan.halted or None,
            "last_progress": wall_time(self._clock),
        }

    def events(self, stored: Load) -> dict[str, Load]:
        """Those that report what `to_stored` gave, by their tags."""
        data = {name: stored.get(name) for name in ("fun", "tgt", "tgt_type")}
        data |= {"jid": self.jid, "user": self.user, "completed": len(stored["done"]), "failed": len(stored["failed"])}
        counts = {"total": self._total, "active": len(stored["active"]), "pending": len(stored["pending"])}
        events = {"progress": data | counts | {"iter": None, "last_progress": stored["last_progress"]}}
        data["duration"] = stored["last_progress"] - self._created
        if stored["halted"]:
            abandoned = {"abandoned_active": sorted(stored["active"]), "abandoned_pending": stored["pending"]}
            events["halted"] = data | abandoned | {"reason": stored["halted_reason"]}
        elif not (stored["active"] or stored["pending"]):
            events["complete"] = data | {"total_minions": self._total}
        return {f"salt/batch/{self.jid}/{step}": data for step, data in events.items()}


def _ids(values: list[Any]) -> list[str]:
    if not all(map(is_minion_id, values)):
        raise BadMessage("a batch names something that is no minion id")
    return list(values)


def _seconds(value: object, default: float) -> float:
    if value is None:
        return default
    if not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise BadMessage("a batch has a time that is no number of seconds")
    return value


class Batches(Service):
    name = "batches"
    _log = Logger()

    def __init__(
        self,
        files: BatchFiles,
        operations: Operations,
        connected: Callable[[], Set[str]],
        events: EventBus,
        threads: Threads,
        tasks: Tasks,
        clock: IReactorTime,
        metrics: Metrics,
    ) -> None:
        self._files = files
        self._operations = operations
        self._connected = connected
        self._events = events
        self._threads = threads
        self._tasks = tasks
        self._clock = clock
        self._adopted: dict[str, Deferred[None]] = {}
        self._runners: dict[str, PlanRunner] = {}
        self._records: Batcher[tuple[str, Load, bool], None] = Batcher(
            "the record of batches", threads, self._write_records, max_waiting=_MAX_WAITING_RECORDS
        )
        self._unsubscribe: Callable[[], None] = lambda: None
        self._started = 0.0
        metrics.gauge("batches_running", "Batches that the master is carrying out.", lambda: len(self._runners))

    def startService(self) -> None:
        super().startService()
        self._started = self._clock.seconds()
        self._unsubscribe = self._events.subscribe(self._hear_batch, "salt/batch/")
        self._tasks.spawn("batches", self.adopt_indexed(self._started))

    async def stopService(self) -> None:
        super().stopService()
        self._unsubscribe()
        for runner in list(self._runners.values()):
            runner.stop()
        await DeferredList(list(self._adopted.values()))
        await self._records.when_idle()

    async def adopt_indexed(self, now: float) -> None:
        """Finds those from before a restart or from another leader, and any whose `new` event was lost."""
        for jid in sorted(await self._threads.run(self._files.active)):
            self._adopt(jid, is_new=False)

    def _adopt(self, jid: str, *, is_new: bool) -> None:
        if self.running and jid not in self._adopted and len(self._adopted) < MAX_BATCHES:
            ended = self._adopted[jid] = Deferred()
            running = self._tasks.spawn("batch", self._run(jid, is_new))
            running.addCallback(lambda _: self._adopted.pop(jid)).chainDeferred(ended)

    async def _run(self, jid: str, is_new: bool) -> None:
        state = await self._threads.run(self._files.read, jid)
        if not self.running or (state is not None and not state.get("halted") and state.get("driver") != "master"):
            return
        try:
            if state is not None and not (batch := StoredBatch(jid, state, self._clock)).is_over:
                await self._carry_out(batch, is_new)
                return
        except BadMessage as error:
            self._log.error("batch {jid} is dropped, as its file is damaged: {reason}", jid=jid, reason=str(error))
        await self._threads.run(self._files.mark, jid, is_active=False)

    async def _carry_out(self, batch: StoredBatch, is_new: bool) -> None:
        async def store() -> None:
            stored, is_over = batch.to_stored(), batch.is_over
            await self._threads.run(self._files.write, batch.jid, stored, is_active=not is_over, sync=True)
            for tag, data in batch.events(stored).items():
                self._events.fire(tag, data)
            if is_over:
                runner.stop()

        # With every right, as in Salt: whoever can write a batch's file can also read the master's user key.
        operator, order = system_operator(batch.user), batch.order()
        with self._operations.following(operator, order.timeout, batch.gather_timeout, TRIES) as follower:
            runner = self._runners[batch.jid] = PlanRunner(batch.plan, order, follower, self._clock, store=store)
            if not is_new:
                follower.waiter.allow_for_restart(self._clock.seconds())
            if batch.last_progress < self._started:
                runner.allow_for_restart(self._started, self._connected)
            try:
                await runner.run()
            finally:
                del self._runners[batch.jid]

    def _hear_batch(self, event: BusEvent) -> None:
        jid, _, step = event.tag.removeprefix("salt/batch/").partition("/")
        state = event.data.get("state")
        if event.origin is Origin.MINION or not is_jid(jid):
            return
        if step == "stop":
            self._tasks.spawn("batch", self._halt(jid, str(event.data.get("reason") or "stop")))
        elif isinstance(state, dict) and state.get("driver") == "cli":
            if jid not in self._runners and step in ("new", "progress", "complete", "halted"):
                self._tasks.spawn("batch", self._records.add((jid, state, step in ("new", "progress"))))
        elif step in ("new", "recover") and event.origin is not Origin.CLUSTER:
            self._adopt(jid, is_new=step == "new")

    async def _halt(self, jid: str, reason: str) -> None:
        state = None if jid in self._runners else await self._threads.run(self._files.read, jid)
        if runner := self._runners.get(jid):
            runner.halt(reason)
        elif state is not None and not (batch := StoredBatch(jid, state, self._clock)).is_over:
            batch.plan.halt(reason)
            await self._records.add((jid, state | {"halted": True, "halted_reason": reason}, False))
            tag = f"salt/batch/{jid}/halted"  # A `salt -b` that is running stops at this event.
            self._events.fire(tag, batch.events(batch.to_stored())[tag])

    def _write_records(self, records: list[tuple[str, Load, bool]]) -> list[None]:
        latest = {jid: (state, is_active) for jid, state, is_active in records}
        for jid, (state, is_active) in latest.items():
            self._files.write(jid, state, is_active=is_active, sync=False)
        return [None] * len(records)
