"""Hands the bus's events to a returner, in batches."""

import fnmatch
import re
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from twisted.application.service import Service
from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IDelayedCall, IReactorTime
from twisted.logger import Logger

from tmaster.config.automation import AutomationConfig
from tmaster.content.pool.site import Site
from tmaster.errors import TmasterError
from tmaster.fleet.events import BusEvent, EventBus, Origin
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.tasks import Tasks

MAX_WAITING_EVENTS = 100_000
MAX_WAITING_BYTES = 64 * 2**20
MAX_BATCH_EVENTS = 1000  # Unless `event_return_queue` is larger.
MAX_BATCH_BYTES = 8 * 2**20
STOP_SECONDS = 10


class EventReturn(Service):
    """One batch is on its way at a time. One that the returner fails on is lost, as in Salt, and counted."""

    def __init__(
        self,
        returner: str,
        config: AutomationConfig,
        *,
        events: EventBus,
        site: Site,
        clock: IReactorTime,
        tasks: Tasks,
        metrics: Metrics,
    ) -> None:
        self._returner = returner
        self._config = config
        self._events = events
        self._site = site
        self._clock = clock
        self._tasks = tasks
        self._log = ThrottledLog(clock, Logger())
        self._failure = ""  # It is logged once, however many events it costs.
        self._allowed = _any_of(config.event_return_whitelist or ["*"])
        self._denied = _any_of(config.event_return_blacklist)
        self._waiting: deque[BusEvent] = deque()
        self._bytes = 0
        self._overdue = False
        self._timer: IDelayedCall | None = None
        self._storing: Deferred[Any] | None = None
        self._is_storing = False
        self._unsubscribe: Callable[[], None] = lambda: None
        self._count = metrics.counter("returned_events_total", "Events for `event_return`.", "returner", "outcome")

    def startService(self) -> None:
        super().startService()
        self._unsubscribe = self._events.subscribe(self._hear)
        if self._returner == self._config.event_return[-1]:  # Once, when all of them listen.
            self._events.fire("salt/event_listen/start", {})

    def stopService(self) -> Deferred[Any] | None:
        super().stopService()
        self._unsubscribe()
        if self._timer is not None and self._timer.active():
            self._timer.cancel()
        self._time_up()
        return self._storing.addTimeout(STOP_SECONDS, self._clock) if self._storing and self._is_storing else None

    def _hear(self, event: BusEvent) -> None:
        if event.origin is Origin.CLUSTER or not self._allowed(event.tag) or self._denied(event.tag):
            return
        if len(self._waiting) >= MAX_WAITING_EVENTS or self._bytes >= MAX_WAITING_BYTES:
            self._count.inc(self._returner, "dropped")
            self._log.error("the returner {name!r} is too slow: events are dropped", name=self._returner)
            return
        self._waiting.append(event)
        self._bytes += len(event.packed)
        if (seconds := self._config.event_return_queue_max_seconds) and not (self._timer and self._timer.active()):
            self._timer = self._clock.callLater(seconds, self._time_up)
        self._store_if_due()

    def _time_up(self) -> None:
        self._overdue = bool(self._waiting)
        self._store_if_due()

    def _is_due(self) -> bool:
        full = len(self._waiting) >= self._config.event_return_queue or self._bytes >= MAX_BATCH_BYTES
        return bool(self._waiting) and (full or self._overdue)

    def _store_if_due(self) -> None:
        if not self._is_storing and self._is_due():
            self._is_storing = True
            self._storing = self._tasks.spawn("event_return", self._store())

    async def _store(self) -> None:
        try:
            while self._is_due():
                batch = self._take_batch()
                try:
                    await self._site.call("returner", f"{self._returner}.event_return", [batch])
                except TmasterError as error:
                    self._count.inc(self._returner, "failed", by=len(batch))
                    if str(error) != self._failure:
                        self._log.error("events are not stored while this lasts: {error!r}", error=str(error))
                    self._failure = str(error)
                else:
                    self._failure = ""
                    self._count.inc(self._returner, "stored", by=len(batch))
        finally:
            self._is_storing = False

    def _take_batch(self) -> list[dict[str, Any]]:
        batch: list[dict[str, Any]] = []
        most, floor = max(MAX_BATCH_EVENTS, self._config.event_return_queue), self._bytes - MAX_BATCH_BYTES
        while self._waiting and len(batch) < most and self._bytes > floor:
            event = self._waiting.popleft()
            self._bytes -= len(event.packed)
            batch.append({"tag": event.tag, "data": event.data})
        self._overdue = self._overdue and bool(self._waiting)
        return batch


def _any_of(globs: Iterable[str]) -> Callable[[str], object]:
    return re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)").match
