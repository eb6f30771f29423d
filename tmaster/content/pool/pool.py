"""A pool of worker processes in which slow calls do not hold up quick ones.

- Workers start when they are needed, and leave when they have been idle.
- `cores` quick calls run at once. A call stops counting as one when it is seen asleep, or has run for SLOW_SECONDS,
  and the pool then grows, up to `most`.
- A call whose key was slow last time waits apart, and never takes the last `cores` workers.
- If calls that turned out slow hold even those, the youngest restartable one goes back to wait with the slow.
- One task whose calls cannot be restarted gets half of the pool at most.
"""

import contextlib
import math
import signal
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from twisted.application.service import Service
from twisted.internet.defer import Deferred, fail, gatherResults
from twisted.logger import Logger

from tmaster.errors import LimitExceeded, TmasterError
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.metrics import Metrics
from tmaster.sansio.wire.codec import pack
from tmaster.worker.context import WorkerError, error_of

from .interface import Handler, answer
from .process import Program, WorkerProcess
from .queue import CallQueue, QueuedTask

TICK_SECONDS = 0.1
SWEEP_SECONDS = 1.0
SLOW_SECONDS = 1.0
START_SECONDS = 30.0  # Up to this, the time that a worker takes to start is not held against its first call.
MAX_WAITING_BYTES = 512 * 2**20


@dataclass(frozen=True)
class PoolLimits:
    cores: int
    most: int
    waiting: int
    deadline: float
    idle_seconds: float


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
        self._queue = CallQueue()
        self._alive: set[WorkerProcess] = set()
        self._busy: dict[WorkerProcess, QueuedTask] = {}
        self._idle: dict[WorkerProcess, float] = {}  # For how long. The last to arrive is used first.
        self._tick: Any = None
        self._sweep: Any = None
        self._stopped = False
        self._calls = metrics.counter(f"{name}_calls_total", "Calls, by task and outcome.", "task", "outcome")
        self._lost = metrics.counter(f"{name}_lost_total", "Processes that died or were ended in a call.", "reason")
        metrics.gauge(f"{name}_waiting", "Calls that wait for a process.", lambda: self._queue.count)
        metrics.gauge(f"{name}_processes", "Processes, by state.", self._census, "state")

    def call(
        self,
        task: str,
        payload: Any,
        *,
        deadline: float | None = None,
        key: str = "",
        restartable: bool = False,
        handlers: Mapping[str, Handler] | None = None,
    ) -> Deferred[Any]:
        if self._stopped:
            return fail(WorkerError("the master is stopping"))
        if self._queue.count >= self._limits.waiting or self._queue.bytes >= MAX_WAITING_BYTES:
            self._calls.inc(task, "refused")
            return fail(LimitExceeded(f"{self._queue.count} calls wait for a worker (tmaster.limits.worker_queue)"))
        try:
            packed = pack(("call", task, payload))
        except (TypeError, ValueError) as error:
            return fail(WorkerError(f"the arguments of {task} cannot be sent: {error}"))
        result: Deferred[Any] = Deferred(lambda _: self._cancel(call))
        call = QueuedTask(task, packed, deadline or self._limits.deadline, key, restartable, handlers, result)
        self._queue.add(call)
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
        for timer in (self._tick, self._sweep):
            if timer is not None:
                timer.cancel()
        self._tick = self._sweep = None
        waiting, self._queue = list(self._queue), CallQueue()
        running = [self._evict(worker) for worker in list(self._busy)]
        self._idle.clear()
        for worker in self._alive:
            worker.kill()
        for call in running + waiting:
            self._fail(call, "stopped", WorkerError("the master is stopping"))
        return gatherResults([worker.exited for worker in self._alive])

    def _census(self) -> dict[tuple[str, ...], float]:
        return {("busy",): len(self._busy), ("idle",): len(self._idle)}

    def _assign(self) -> None:
        while self._queue.count and (call := self._next_call()) is not None:
            try:
                worker = self._idle.popitem()[0] if self._idle else self._spawn()
            except OSError as error:
                self._fail(call, "failed", WorkerError(f"cannot start a worker: {error}"))
                continue
            self._begin(worker, call)
        self._set_timers()

    def _set_timers(self) -> None:
        for timer in (self._tick, self._sweep):
            if timer is not None and timer.getTime() > self._reactor.seconds() + 2 * SWEEP_SECONDS:
                timer.reset(0)  # The clock was set back.
        if self._tick is None and self._needs_watching():
            self._tick = self._reactor.callLater(TICK_SECONDS, self._on_tick)
        if self._alive and self._sweep is None and not self._stopped:
            self._sweep = self._reactor.callLater(SWEEP_SECONDS, self._on_sweep)

    def _needs_watching(self) -> bool:
        return any(self._queue.count or call.deadline < math.inf for call in self._busy.values())

    def _next_call(self) -> QueuedTask | None:
        limits, running = self._limits, self._busy.values()
        awake = [call for call in running if not call.asleep]
        quick = sum(1 for call in awake if not call.expected_slow and call.seconds < SLOW_SECONDS)
        if quick < limits.cores and self._queue.has_quick(self._has_share) and self._make_room():
            return self._queue.take_quick(self._has_share, suspicious=len(running) > quick)
        if len(awake) - quick < limits.cores and len(running) < max(limits.most - limits.cores, 1):
            return self._queue.take_slow()
        return None

    def _has_share(self, call: QueuedTask) -> bool:
        half = (self._limits.most + 1) // 2
        return call.restartable or sum(other.task == call.task for other in self._busy.values()) < half

    def _make_room(self) -> bool:
        if len(self._busy) < self._limits.most:
            return True
        for worker, call in reversed(self._busy.items()):
            if call.restartable and not call.expected_slow and call.seconds >= SLOW_SECONDS:
                self._lost.inc("displaced")
                self._evict(worker)
                call.expected_slow, call.seconds = True, 0
                self._queue.add(call)
                return True
        return False

    def _spawn(self) -> WorkerProcess:
        worker = WorkerProcess(self._reactor, self._log, self._on_message, self._on_exit)
        worker.start(self._program)
        self._alive.add(worker)
        return worker

    def _begin(self, worker: WorkerProcess, call: QueuedTask) -> None:
        if worker.settings is not self._settings:
            for name, packed in self._settings.items():
                if worker.settings.get(name) is not packed:
                    worker.send(packed)
            worker.settings = self._settings
        call.seconds, call.asleep = 0, False
        self._busy[worker] = call
        worker.send(call.packed)

    def _on_message(self, worker: WorkerProcess, message: list[Any]) -> None:
        call = self._busy.get(worker)
        if call is None:  # A thread that a finished task left behind.
            self._idle.pop(worker, None)
            worker.kill()
        elif message[0] == "ask":
            call.asking = Deferred.fromCoroutine(self._answer(worker, call, *message[1:]))
        else:
            self._finish(worker, call, message)

    async def _answer(self, worker: WorkerProcess, call: QueuedTask, name: str, payload: Any) -> None:
        reply = await answer((call.handlers or {}).get(name) or self._served.get(name), name, payload)
        if self._busy.get(worker) is call:
            worker.send(reply)

    def _finish(self, worker: WorkerProcess, call: QueuedTask, message: list[Any]) -> None:
        del self._busy[worker]
        if worker.retiring:
            worker.kill()
        else:
            self._idle[worker] = 0
        self._queue.remember(call, slow=call.seconds >= SLOW_SECONDS)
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

    def _evict(self, worker: WorkerProcess) -> QueuedTask:
        call = self._busy.pop(worker)
        worker.kill()
        self._queue.remember(call, slow=call.seconds >= SLOW_SECONDS)
        if call.asking is not None:
            call.asking.cancel()
        return call

    def _cancel(self, call: QueuedTask) -> None:
        for worker in [worker for worker, running in self._busy.items() if running is call]:
            self._evict(worker)
            self._assign()
            return
        with contextlib.suppress(KeyError, ValueError):
            self._queue.remove(call)

    def _fail(self, call: QueuedTask, outcome: str, error: TmasterError) -> None:
        self._calls.inc(call.task, outcome)
        if not call.result.called:  # Failing one call may have made its caller cancel another.
            call.result.errback(error)

    def _on_tick(self) -> None:
        self._tick = None
        overdue = []
        for worker, call in list(self._busy.items()):
            if not worker.ready and worker.starting_seconds < START_SECONDS:
                worker.starting_seconds += TICK_SECONDS
                continue
            # Not on its first tick, when it may be just about to answer.
            call.asleep = bool(call.seconds and self._queue.count) and worker.is_waiting()
            if call.seconds >= call.deadline:
                overdue.append(self._evict(worker))
            call.seconds += TICK_SECONDS
        self._assign()
        for call in overdue:
            self._lost.inc("deadline")
            self._log.error("{task} of {key!r} passed its deadline", task=call.task, key=call.key)
            self._fail(call, "overdue", WorkerError(f"{call.task} did not finish in {call.deadline:g} seconds"))

    def _on_sweep(self) -> None:
        self._sweep = None
        for worker in list(self._idle):
            self._idle[worker] += SWEEP_SECONDS
            if self._idle[worker] > self._limits.idle_seconds:
                del self._idle[worker]
                worker.kill()
        overdue = []
        for call in self._queue:
            call.seconds += SWEEP_SECONDS
            if call.seconds > call.deadline:
                overdue.append(call)
        for call in overdue:
            self._queue.remove(call)
        self._assign()
        for call in overdue:
            self._fail(call, "overdue", LimitExceeded(f"no worker was free for {call.deadline:g} seconds"))
