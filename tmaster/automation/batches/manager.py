"""Finds the batches that `salt` hands over, and keeps the records of those that `salt` runs itself.

A batch to run is taken from its file, never from an event: under `ipc_mode: tcp` any local user can fire one.
"""

from collections.abc import Callable, Set

from twisted.internet.defer import Deferred, DeferredList
from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from tmaster.errors import BadMessage
from tmaster.fleet.events import BusEvent, EventBus, Origin
from tmaster.fleet.jobs.cache import JobCache
from tmaster.runtime.batcher import Batcher
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.tasks import Tasks
from tmaster.runtime.threads import Threads
from tmaster.sansio.wire.fields import Load
from tmaster.sansio.wire.names import is_jid
from tmaster.storage.files.jobs_batches import BatchFiles

from .driver import BatchDriver, Publish
from .state import StoredBatch

MAX_BATCHES = 1000  # Further ones stay in the index until there is room.
_MAX_WAITING_RECORDS = 256


class Batches:
    _log = Logger()

    def __init__(
        self,
        files: BatchFiles,
        cache: JobCache,
        publish: Publish,
        connected: Callable[[], Set[str]],
        events: EventBus,
        threads: Threads,
        tasks: Tasks,
        clock: IReactorTime,
        metrics: Metrics,
    ) -> None:
        self._files = files
        self._cache = cache
        self._publish = publish
        self._connected = connected
        self._events = events
        self._threads = threads
        self._tasks = tasks
        self._clock = clock
        self._adopted: dict[str, Deferred[None]] = {}
        self._drivers: dict[str, BatchDriver] = {}
        self._records: Batcher[tuple[str, Load, bool], None] = Batcher(
            "the record of batches", threads, self._write_records, max_waiting=_MAX_WAITING_RECORDS
        )
        self._subscriptions: list[Callable[[], None]] = []
        self._started = 0.0
        metrics.gauge("batches_running", "Batches that the master is carrying out.", lambda: len(self._drivers))

    def start(self) -> None:
        self._started = self._clock.seconds()
        self._subscriptions = [
            self._events.subscribe(self._hear_batch, "salt/batch/"),
            self._events.subscribe(self._hear_job, "salt/job/"),
        ]
        self._tasks.spawn("batches", self.adopt_indexed(self._started))

    async def stop(self) -> None:
        while self._subscriptions:
            self._subscriptions.pop()()
        for driver in list(self._drivers.values()):
            driver.stop()
        await DeferredList(list(self._adopted.values()))
        await self._records.when_idle()

    async def adopt_indexed(self, now: float) -> None:
        """Finds those from before a restart, and any whose `new` event was lost."""
        for jid in sorted(await self._threads.run(self._files.active)):
            self._adopt(jid)

    def _adopt(self, jid: str) -> None:
        if self._subscriptions and jid not in self._adopted and len(self._adopted) < MAX_BATCHES:
            ended = self._adopted[jid] = Deferred()
            self._tasks.spawn("batch", self._run(jid)).addCallback(lambda _: self._adopted.pop(jid)).chainDeferred(
                ended
            )

    async def _run(self, jid: str) -> None:
        batch = await self._read(jid)
        if batch is None or not self._subscriptions:
            return
        driver = BatchDriver(batch, self._save, self._publish, self._connected, self._events, self._clock)
        if batch.last_progress < self._started:
            driver.allow_for_restart(self._started)
        self._drivers[jid] = driver
        try:
            # The first window may have answered before `salt` had written the file.
            for minion, result in (await self._cache.returns(jid)).items():
                driver.record_return(minion, result.get("retcode", 0))
            await driver.run()
        finally:
            del self._drivers[jid]

    async def _read(self, jid: str) -> StoredBatch | None:
        state = await self._threads.run(self._files.read, jid)
        if state is not None and not state.get("halted"):
            if state.get("driver") != "master":
                return None
            try:
                if not (batch := StoredBatch.parse(jid, state)).is_over:
                    return batch
            except BadMessage as error:
                self._log.error("batch {jid} is dropped, as its file is damaged: {reason}", jid=jid, reason=str(error))
        await self._threads.run(self._files.mark, jid, is_active=False)
        return None

    def _save(self, batch: StoredBatch) -> Deferred[None]:
        return self._threads.run(
            self._files.write, batch.jid, batch.to_stored(), is_active=not batch.is_over, sync=True
        )

    def _hear_job(self, event: BusEvent) -> None:
        if self._drivers and event.origin is not Origin.MINION:
            parts = event.tag.split("/")
            if len(parts) == 5 and parts[3] == "ret" and (driver := self._drivers.get(parts[2])):
                driver.record_return(parts[4], event.data.get("retcode", 0))

    def _hear_batch(self, event: BusEvent) -> None:
        jid, _, step = event.tag.removeprefix("salt/batch/").partition("/")
        state = event.data.get("state")
        if event.origin is Origin.MINION or not is_jid(jid):
            return
        if step == "stop":
            self._tasks.spawn("batch", self._halt(jid, str(event.data.get("reason") or "stop")))
        elif isinstance(state, dict) and state.get("driver") == "cli":
            if jid not in self._drivers and step in ("new", "progress", "complete", "halted"):
                self._tasks.spawn("batch", self._records.add((jid, state, step in ("new", "progress"))))
        elif step in ("new", "recover") and event.origin is not Origin.CLUSTER:
            self._adopt(jid)

    async def _halt(self, jid: str, reason: str) -> None:
        state = None if jid in self._drivers else await self._threads.run(self._files.read, jid)
        if driver := self._drivers.get(jid):
            driver.halt(reason)
        elif state is not None:
            batch = StoredBatch.parse(jid, state)
            if not batch.is_over:
                batch.halt(reason)
                await self._records.add((jid, state | {"halted": True, "halted_reason": reason}, False))
                # A `salt -b` that is running stops at this event.
                self._events.fire(f"salt/batch/{jid}/halted", batch.last_event(self._clock.seconds()))

    def _write_records(self, records: list[tuple[str, Load, bool]]) -> list[None]:
        latest = {jid: (state, is_active) for jid, state, is_active in records}
        for jid, (state, is_active) in latest.items():
            self._files.write(jid, state, is_active=is_active, sync=False)
        return [None] * len(records)
