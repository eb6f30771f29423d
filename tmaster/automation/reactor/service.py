"""Listens to the bus, and reacts.

Events that call for the same files form a lane, and are dealt with in order. Lanes do not wait for each other, so a
slow or flooded reaction delays only itself.
"""

import glob
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from twisted.application.service import Service
from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from tmaster.access import Started
from tmaster.config.automation import AutomationConfig
from tmaster.errors import TmasterError
from tmaster.fleet.events import BusEvent, EventBus, Origin
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.tasks import Tasks
from tmaster.runtime.threads import Threads
from tmaster.runtime.turns import Turns

from .actions import Action, BadReaction, actions_of, in_order
from .performer import OPERATOR, Performer
from .rules import Rules

FAILURE_TAG = "tmaster/reaction/failed"
MANAGE_TAG = "salt/reactors/manage/"
MAX_BACKLOG_BYTES = 128 * 2**20
STOP_SECONDS = 5

Render = Callable[[str, Mapping[str, Any]], Awaitable[Any]]


@dataclass
class _Lane:
    files: tuple[str, ...]
    turns: Turns  # For runner and wheel calls, which go on while the lane moves to the next event.
    events: deque[BusEvent] = field(default_factory=deque)
    draining: Deferred[Any] | None = None


class Reactions(Service):
    name = "reactions"

    def __init__(
        self,
        config: AutomationConfig,
        *,
        events: EventBus,
        render: Render,
        performer: Performer,
        clock: IReactorTime,
        disk: Threads,
        tasks: Tasks,
        metrics: Metrics,
    ) -> None:
        self.rules = Rules(config.reactor)
        self.is_leader = True  # Salt's switch, which `reactor.set_leader` turns.
        self._config = config
        self._events = events
        self._render = render
        self._performer = performer
        self._clock = clock
        self._disk = disk
        self._tasks = tasks
        self._log = ThrottledLog(clock, Logger())
        self._lanes: dict[tuple[str, ...], _Lane] = {}
        self._bytes = 0
        self._emptied: Deferred[None] | None = None
        self._unsubscribe: Callable[[], None] = lambda: None
        self._done = metrics.counter("reactions_total", "Actions done or failed, and events dropped.", "outcome")
        metrics.gauge("reactions_waiting", "Events that wait for their reactions.", self.backlog)

    def backlog(self) -> int:
        return sum(len(lane.events) for lane in self._lanes.values())

    def reconfigure(self, config: AutomationConfig) -> None:
        self._config = config
        self.rules.reconfigure(config.reactor)

    def startService(self) -> None:
        super().startService()
        self._unsubscribe = self._events.subscribe(self._hear)

    def stopService(self) -> Deferred[None] | None:
        """The events that wait were acknowledged, and minions still get jobs at this point, so they get a moment."""
        super().stopService()
        self._unsubscribe()
        if not self._lanes:
            return None
        self._emptied = Deferred()
        return self._emptied.addTimeout(STOP_SECONDS, self._clock, lambda *_: self._give_up())

    def _give_up(self) -> None:
        self._emptied = None
        if waiting := self.backlog():
            self._done.inc("dropped", by=waiting)
            self._log.warn("stopping before the reactions to {count} events", count=waiting)
        lanes, self._lanes, self._bytes = self._lanes, {}, 0
        for lane in lanes.values():
            lane.events.clear()
            if lane.draining is not None:
                lane.draining.cancel()

    def _hear(self, event: BusEvent) -> None:
        files = self.rules.files_for(event.tag)
        if not files or not self.is_leader or event.origin is Origin.CLUSTER:
            return
        if event.data.get("user") == OPERATOR or MANAGE_TAG in event.tag:
            return
        lane = self._lanes.get(files) or _Lane(files, Turns(self._config.reactor_worker_threads))
        if lane.events and (len(lane.events) >= self._config.reactor_worker_hwm or self._bytes > MAX_BACKLOG_BYTES):
            self._done.inc("dropped")
            self._log.error("no reaction to {tag!r}: the backlog is full (reactor_worker_hwm)", tag=event.tag[:200])
            return
        self._lanes[files] = lane
        lane.events.append(event)
        self._bytes += len(event.packed)
        if lane.draining is None:
            lane.draining = Deferred(lambda _: timer.cancel())
            lane.draining.addCallback(lambda _: Deferred.fromCoroutine(self._drain(lane)))
            self._tasks.spawn("reaction", lane.draining)
            # Later, so that every listener has this event before any that it causes.
            timer = self._clock.callLater(0, lane.draining.callback, None)

    async def _drain(self, lane: _Lane) -> None:
        try:
            while lane.events:
                event = lane.events.popleft()
                self._bytes -= len(event.packed)
                await self._tasks.spawn("reaction", self._react(event, lane))
        finally:
            lane.draining = None
            self._retire(lane)

    async def _react(self, event: BusEvent, lane: _Lane) -> None:
        for action in await self._actions(lane.files, event):
            await self._perform(action, event, lane)

    def _retire(self, lane: _Lane) -> None:
        if lane.draining is None and not lane.events and lane.turns.tokens == lane.turns.limit:
            self._lanes.pop(lane.files, None)
        if self._emptied is not None and not self._lanes:
            emptied, self._emptied = self._emptied, None
            emptied.callback(None)

    async def _actions(self, patterns: tuple[str, ...], event: BusEvent) -> list[Action]:
        declared: dict[Any, tuple[str, Any]] = {}  # As in Salt, an id in a later file replaces an earlier one.
        for pattern in patterns:
            for file in await self._expand(pattern):
                try:
                    declared |= {id: (file, body) for id, body in (await self._rendered(file, event)).items()}
                except TmasterError as error:
                    self._report(event, file, None, str(error))
        actions = []
        for id, (file, body) in declared.items():
            try:
                actions += actions_of(file, str(id), body)
            except BadReaction as error:
                self._report(event, file, str(id), str(error))
        return in_order(actions)

    async def _expand(self, pattern: str) -> list[str]:
        """A glob that matches nothing stays, and is reported like any missing file."""
        if pattern.startswith("salt://") or not glob.has_magic(pattern):
            return [pattern]
        return sorted(await self._disk.run(glob.glob, pattern)) or [pattern]

    async def _rendered(self, file: str, event: BusEvent) -> Mapping[Any, Any]:
        rendered = await self._render(file, {"tag": event.tag, "data": event.data}) or {}
        if not isinstance(rendered, Mapping):
            raise BadReaction("it does not render to a map")
        return rendered

    async def _perform(self, action: Action, event: BusEvent, lane: _Lane) -> None:
        await lane.turns.acquire()
        started = None
        try:
            started = await self._performer.perform(action)
            if started is None:
                self._done.inc("done")
        except TmasterError as error:
            self._report(event, action.file, action.id, str(error))
        finally:
            if started is None:
                lane.turns.release()
        if started is not None:
            following = self._tasks.spawn("reaction", self._follow(started, action, event, lane))
            if action.kind == "caller":  # As in Salt, where the next action may use what this one wrote.
                await following

    async def _follow(self, started: Started, action: Action, event: BusEvent, lane: _Lane) -> None:
        try:
            outcome = await started.finished
            if outcome.success:
                self._done.inc("done")
            else:
                self._report(event, action.file, action.id, f"{outcome.fun} failed, as job {outcome.jid}")
        finally:
            lane.turns.release()
            self._retire(lane)

    def _report(self, event: BusEvent, file: str, id: str | None, reason: str) -> None:
        self._done.inc("failed")
        why = reason if id is None else f"{id[:200]}: {reason}"
        self._log.error("the reaction {file!r} to {tag!r} failed: {why!r}", file=file, tag=event.tag[:200], why=why)
        if event.tag != FAILURE_TAG:
            # The lines after the first may quote the file.
            summary = reason.partition("\n")[0][:500]
            self._events.fire(FAILURE_TAG, {"event": event.tag, "file": file, "action": id, "error": summary})
