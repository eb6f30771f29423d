"""The calls that wait for a worker, in lines that take turns. `pool.py` says when a line may start one."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from twisted.internet.defer import Deferred

from .interface import Handler
from .process import WorkerProcess

USUAL_WIDTH = 30
CATCH_UP_SECONDS = 100.0  # A stock minion of any line gives up after three tries of 60 seconds.


@dataclass(slots=True, eq=False)
class Line:
    """Calls that are expected to take alike. It lasts while any of them waits or runs."""

    name: tuple[object, ...]
    depth: int  # How many running calls, one behind the other, wait for each of these.
    is_long: bool
    is_background: bool  # Long, and no minion waits for it.
    was_slow: bool
    for_minion: bool = False
    is_spare: bool = False
    waiting: OrderedDict["QueuedTask", None] = field(default_factory=OrderedDict)
    running: int = 0
    width: float = USUAL_WIDTH  # How many may run at once.
    recent_seconds: float = 0  # A moving average of how long they take.
    usual_seconds: float = 0  # The same, of those that began before the line widened.
    tried_newest: float = 0  # When its newest call last went ahead of the others.

    @property
    def oldest(self) -> "QueuedTask":
        return next(iter(self.waiting))

    def adapt_width(self, ended: "QueuedTask", now: float) -> None:
        self.recent_seconds += (ended.seconds - self.recent_seconds) / 8
        if not ended.began_wide:
            self.usual_seconds += (ended.seconds - self.usual_seconds) / 8
        waited = now - self.oldest.queued_at if self.waiting else 0
        needed = len(self.waiting) * self.recent_seconds / max(CATCH_UP_SECONDS - waited, CATCH_UP_SECONDS / 4)
        # A source that slows down under more calls gains nothing from them, and each would near its deadline.
        keeps_pace = self.recent_seconds <= min(1.5 * self.usual_seconds, ended.deadline / 4)
        step = 0.5 if needed > self.width and keeps_pace else -0.5
        self.width = max(min(self.width + step, self.running + USUAL_WIDTH), USUAL_WIDTH)


@dataclass(slots=True, eq=False)
class QueuedTask:
    task: str
    packed: bytes
    deadline: float
    key: str
    line: Line
    handlers: Mapping[str, Handler]
    may_begin: Callable[[], bool] | None
    result: Deferred[Any]
    queued_at: float
    starting_seconds: float = 0  # Spent on starting its worker.
    seconds: float = 0  # Spent running.
    began_wide: bool = False
    asleep: bool = False  # It was last seen waiting for something, and holds no core.
    asking: Deferred[Any] | None = None
    process: WorkerProcess | None = None
    elsewhere: "QueuedTask | None" = None  # The call of another pool that it waits for.


class Lines:
    def __init__(self) -> None:
        self.waiting = 0
        self.calls_of: Counter[str] = Counter()  # Waiting, by task.
        self.bytes_of: Counter[str] = Counter()
        self._lines: dict[tuple[object, ...], Line] = {}

    def __iter__(self) -> Iterator[Line]:
        """Those in which a call waits, from the one whose turn it is."""
        return (line for line in self._lines.values() if line.waiting)

    def line_like(self, new: Line) -> Line:
        return self._lines.setdefault(new.name, new)

    def add(self, call: QueuedTask) -> None:
        call.line.waiting[call] = None
        self._count(call, 1)

    def start(self, call: QueuedTask) -> QueuedTask:
        del call.line.waiting[call]
        self._count(call, -1)
        call.line.running += 1
        call.began_wide = call.line.width > USUAL_WIDTH
        self._lines[call.line.name] = self._lines.pop(call.line.name)
        return call

    def end(self, call: QueuedTask) -> None:
        """Whether it was waiting or running."""
        line = call.line
        if call in line.waiting:
            self.start(call)
        line.running -= 1
        if not line.running and not line.waiting:
            del self._lines[line.name]

    def _count(self, call: QueuedTask, step: int) -> None:
        self.waiting += step
        self.calls_of[call.task] += step
        self.bytes_of[call.task] += step * len(call.packed)
