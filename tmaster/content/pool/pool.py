"""A pool of worker processes: for templates and custom modules, for the Salt helper, for git.

The rules:

1. A call that has begun runs once. Only its deadline, its caller or the master's stop ends it early.
2. Overload delays. A call waits until its turn, and is dropped then if its caller has left. Only those that no
   minion waits for are ever refused, when too many of their task wait already. The request ports bound the others.
3. `cores` calls compute at once. One that is seen asleep, or has run for SLOW_SECONDS, stops counting, and so the pool
   grows. One that waits for the Salt helper sleeps only if that does. Workers start on demand and leave when idle.
4. Calls stand in lines, which take turns: one for each task or function, with those apart that a minion waits for, and
   those whose key was quick or slow last time. A spare line has no turn while a minion waits.
5. No line takes the last workers: it leaves one free for every four that it holds, or for every two if its calls are
   long, as runners are. Long calls that no minion waits for hold three quarters of the pool at most.
6. A line runs 30 calls at once, which spares memory and the source that they wait for. It widens if it would not be
   through before minions give up, and only while that does not slow its calls down.
7. A call that a running call waits for, such as a template's runner, is nested. Each level of nesting may start one
   process more than the level above it, so outer calls can never hold every worker that inner ones need.

How it works: `_assign` starts whatever the rules allow, and runs whenever a call arrives or ends, and on each tick.
Time is counted in those ticks. A worker runs one call at a time, during which it may ask the master questions;
`_asker` tells `call` that it is being called to answer one.
"""

import math
import signal
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

from twisted.application.service import Service
from twisted.internet.defer import Deferred, fail, gatherResults
from twisted.logger import Logger

from tmaster.errors import LimitExceeded, TmasterError
from tmaster.runtime.cache import Cache
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.timer import Debouncer
from tmaster.sansio.wire.codec import pack
from tmaster.worker.context import WorkerError, error_of

from .interface import CallerLeft, DeadlinePassed, Handler, QueueFull, answer
from .limits import PoolLimits
from .process import Program, WorkerProcess
from .queue import Line, Lines, QueuedTask

TICK_SECONDS = 0.05
SWEEP_SECONDS = 1.0
SLOW_SECONDS = 1.0
START_SECONDS = 30.0  # Up to this, the time that a worker takes to start is not held against its first call.
MAX_DEPTH = 8
MAX_WAITING_BYTES = 256 * 2**20  # Of one task.
MAX_REMEMBERED_KEYS = 50_000

# The call whose question is being answered. The list is emptied afterwards, since work that outlives the answer
# keeps the context.
_asker: ContextVar[list[QueuedTask] | None] = ContextVar("asker", default=None)


class WorkerPool(Service):
    """`name` starts the names of its metrics."""

    def __init__(self, reactor: Any, metrics: Metrics, name: str, program: Program, limits: PoolLimits) -> None:
        self.setName(name)
        self._reactor = reactor
        self._program = program
        self._limits = limits
        self._log = ThrottledLog(reactor, Logger())
        self._settings: dict[str, bytes] = {}
        self._served: dict[str, Handler] = {}
        self._lines = Lines()
        self._was_slow: Cache[tuple[str, str], bool] = Cache(MAX_REMEMBERED_KEYS)
        self._alive: set[WorkerProcess] = set()
        self._busy: dict[WorkerProcess, QueuedTask] = {}
        self._idle: dict[WorkerProcess, float] = {}  # For how long. The last to arrive is used first.
        self._now = 0.0
        self._tick = Debouncer(reactor, TICK_SECONDS, self._on_tick)
        self._sweep = Debouncer(reactor, SWEEP_SECONDS, self._on_sweep)
        self._stopped = False
        self._calls = metrics.counter(f"{name}_calls_total", "Calls, by task and outcome.", "task", "outcome")
        self._lost = metrics.counter(f"{name}_lost_total", "Processes that died or were ended in a call.", "reason")
        metrics.gauge(f"{name}_waiting", "Calls that wait for a process.", lambda: self._lines.waiting)
        metrics.gauge(f"{name}_processes", "Processes, by state.", self._census, "state")

    def call(
        self,
        task: str,
        payload: Any,
        *,
        deadline: float | None = None,
        function: str = "",
        key: str = "",
        for_minion: bool = False,
        is_spare: bool = False,
        handlers: Mapping[str, Handler] | None = None,
        may_begin: Callable[[], bool] | None = None,
    ) -> Deferred[Any]:
        deadline = deadline or self._limits.deadline
        try:
            packed = pack(("call", task, payload))
            line = self._line_for(task, function, key, deadline, for_minion, is_spare)
        except (TypeError, ValueError) as error:
            return fail(WorkerError(f"the arguments of {task} cannot be sent: {error}"))
        except TmasterError as error:
            self._calls.inc(task, "refused")
            return fail(error)
        result: Deferred[Any] = Deferred(lambda _: self._cancel(call))
        call = QueuedTask(task, packed, deadline, key, line, handlers or {}, may_begin, result, self._now)
        self._lines.add(call)
        if (asker := _asker.get()) and asker[0].process not in self._busy:
            asker[0].elsewhere = call
        self._assign()
        return result

    def configure(self, name: str, value: Any) -> None:
        packed = pack(("settings", name, value))
        if packed != self._settings.get(name):  # Else workers would drop their caches for nothing.
            self._settings = {**self._settings, name: packed}

    def serve(self, name: str, handler: Handler) -> None:
        self._served[name] = handler

    def terminate(self, grace: float) -> Deferred[Any]:
        """Stops, but first gives the running calls SIGTERM and some seconds to heed it."""
        self._stopped = True
        for worker in self._busy:
            worker.signal(signal.SIGTERM)
        timer = self._reactor.callLater(grace, self.stopService)
        ended = gatherResults([worker.exited for worker in self._busy])
        return ended.addCallback(lambda _: timer.active() and timer.cancel()).addCallback(lambda _: self.stopService())

    def startService(self) -> None:
        super().startService()
        self._stopped = False

    def stopService(self) -> Deferred[Any]:
        super().stopService()
        self._stopped = True
        self._tick.cancel()
        self._sweep.cancel()
        calls = [call for line in self._lines for call in line.waiting]
        for call in calls:
            self._lines.end(call)
        while self._busy:
            calls.append(self._evict(next(iter(self._busy))))
        self._idle.clear()
        for worker in self._alive:
            worker.kill()
        for call in calls:
            self._fail(call, "stopped", WorkerError("the master is stopping"))
        return gatherResults([worker.exited for worker in self._alive])

    def _census(self) -> dict[tuple[str, ...], float]:
        return {("busy",): len(self._busy), ("idle",): len(self._idle)}

    def _line_for(self, task: str, function: str, key: str, deadline: float, for_minion: bool, is_spare: bool) -> Line:
        if self._stopped:
            raise WorkerError("the master is stopping")
        is_long, was_slow = deadline > self._limits.deadline, self._was_slow.get((task, key))
        name = (task, function, for_minion, is_long, was_slow)
        if asker := _asker.get():
            outer = asker[0].line
            if outer.depth == MAX_DEPTH:
                raise LimitExceeded(f"templates and runners call each other more than {MAX_DEPTH} deep")
            line = Line((*outer.name, *name), outer.depth + 1, is_long, outer.is_background, bool(was_slow))
        else:
            count = self._lines.calls_of[task]
            if not for_minion and (count >= self._limits.waiting or self._lines.bytes_of[task] >= MAX_WAITING_BYTES):
                raise QueueFull(f"{count} calls wait for a worker (tmaster.limits.worker_queue)")
            line = Line(name, 0, is_long, is_long and not for_minion, bool(was_slow), tried_newest=self._now)
            line.for_minion, line.is_spare = for_minion, is_spare
        return self._lines.line_like(line)

    def _assign(self) -> None:
        if self._stopped:
            return
        while self._lines.waiting and (call := self._next_call()) is not None:
            if call.may_begin and not call.may_begin():
                self._lines.end(call)
                self._fail(call, "dropped", CallerLeft(f"nobody waits for {call.task} any more"))
                continue
            try:
                worker = self._idle.popitem()[0] if self._idle else self._spawn()
            except OSError as error:
                self._lines.end(call)
                self._fail(call, "failed", WorkerError(f"cannot start a worker: {error}"))
                continue
            self._busy[worker] = self._lines.start(call)
            call.process = worker
            worker.begin(self._settings, call.packed)
        if any(self._lines.waiting or call.deadline < math.inf for call in self._busy.values()):
            self._tick.start()
        if self._idle:
            self._sweep.start()

    def _next_call(self) -> QueuedTask | None:
        awake = [call for call in self._busy.values() if not call.asleep]
        quick = sum(not call.line.was_slow and call.seconds < SLOW_SECONDS for call in awake)
        for line in self._lines:
            if (len(awake) - quick if line.was_slow else quick) >= self._limits.cores or not self._has_share(line):
                continue
            if line.is_spare and any(other.for_minion for other in self._lines):
                continue
            width = math.inf if line.depth else line.width  # The outer line bounds a nested one.
            # Among minions of unknown pace, a quick one must not wait until a crowd of slow ones is through.
            if line.oldest.key and self._now - line.tried_newest >= SLOW_SECONDS and line.running < 2 * width:
                line.tried_newest = self._now
                return next(reversed(line.waiting))
            if line.running < width:
                return line.oldest
        return None

    def _has_share(self, line: Line) -> bool:
        most = self._limits.most
        free = most - len(self._busy)
        if line.is_background:
            free = min(free, max(most * 3 // 4, 1) - sum(call.line.is_background for call in self._busy.values()))
        return line.running < (2 if line.is_long else 4) * (free + line.depth)

    def _spawn(self) -> WorkerProcess:
        worker = WorkerProcess(self._reactor, self._log, self._on_message, self._on_exit)
        worker.start(self._program)
        self._alive.add(worker)
        return worker

    def _on_message(self, worker: WorkerProcess, message: list[Any]) -> None:
        call = self._busy.get(worker)
        if call is None:  # A thread that a finished task left behind.
            self._idle.pop(worker, None)
            worker.kill()
        elif message[0] == "ask":
            call.asking = Deferred.fromCoroutine(self._answer(worker, call, *message[1:]))
        else:
            self._finish(worker, message)

    async def _answer(self, worker: WorkerProcess, call: QueuedTask, name: str, payload: Any) -> None:
        _asker.set(asker := [call])
        reply = await answer(call.handlers.get(name) or self._served.get(name), name, payload)
        asker.clear()
        call.elsewhere = None
        if self._busy.get(worker) is call:
            worker.send(reply)

    def _finish(self, worker: WorkerProcess, message: list[Any]) -> None:
        call = self._release(worker)
        if worker.retiring:
            worker.kill()
        else:
            self._idle[worker] = 0
        self._assign()  # First, so that the worker has its next call while the caller deals with this one.
        if message[0] == "result":
            self._calls.inc(call.task, "done")
            call.result.callback(message[1])
        else:
            self._fail(call, "failed", error_of(*message[1:]))

    def _on_exit(self, worker: WorkerProcess, ending: str) -> None:
        self._alive.discard(worker)
        self._idle.pop(worker, None)
        if worker in self._busy:
            call = self._evict(worker)
            if not self._stopped:  # Else it was told to end.
                self._lost.inc("died")
                self._log.error("the worker that ran {task} {ending}", task=call.task, ending=ending)
            self._fail(call, "failed", WorkerError(f"the worker that ran {call.task} {ending}"))
            self._assign()

    def _release(self, worker: WorkerProcess) -> QueuedTask:
        call = self._busy.pop(worker)
        self._lines.end(call)
        call.line.adapt_width(call, self._now)
        if call.key:
            self._was_slow.put((call.task, call.key), call.seconds >= SLOW_SECONDS)
        return call

    def _evict(self, worker: WorkerProcess) -> QueuedTask:
        call = self._release(worker)
        worker.kill()
        if call.asking is not None:
            call.asking.cancel()
        return call

    def _cancel(self, call: QueuedTask) -> None:
        if call in call.line.waiting:
            self._lines.end(call)
        elif worker := next((worker for worker, running in self._busy.items() if running is call), None):
            self._evict(worker)
            self._assign()
        self._calls.inc(call.task, "dropped")

    def _fail(self, call: QueuedTask, outcome: str, error: TmasterError) -> None:
        if not call.result.called:  # Failing one call may have made its caller cancel another.
            self._calls.inc(call.task, outcome)
            call.result.errback(error)

    def _on_tick(self) -> None:
        self._now += TICK_SECONDS
        for worker, call in list(self._busy.items()):
            if self._busy.get(worker) is not call:  # It was nested in one that has just passed its deadline.
                continue
            if not worker.ready and call.starting_seconds < START_SECONDS:
                call.starting_seconds += TICK_SECONDS
                continue
            # Never on its first tick, when it may be just about to answer.
            call.asleep = bool(self._lines.waiting) and call.seconds > self._limits.asleep_after and _sleeps(call)
            if call.seconds >= call.deadline:
                self._evict(worker)
                self._lost.inc("deadline")
                self._log.error("{task} of {key!r} passed its deadline", task=call.task, key=call.key)
                self._fail(call, "overdue", DeadlinePassed(f"{call.task} did not finish in {call.deadline:g} seconds"))
            call.seconds += TICK_SECONDS
        self._assign()

    def _on_sweep(self) -> None:
        for worker in list(self._idle):
            self._idle[worker] += SWEEP_SECONDS
            if self._idle[worker] > self._limits.idle_seconds:
                del self._idle[worker]
                worker.kill()
        self._assign()


def _sleeps(call: QueuedTask) -> bool:
    """More workers would only queue for a helper that computes, and each costs memory."""
    if call.elsewhere is not None:
        return _sleeps(call.elsewhere)
    return call.process is not None and call.process.ready and call.process.is_waiting()
