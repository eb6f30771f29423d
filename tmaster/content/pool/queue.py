"""The calls that wait for a worker, and the order in which they get one."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from twisted.internet.defer import Deferred

from .interface import Handler

MAX_SLOW_KEYS = 50_000


@dataclass(slots=True, eq=False)
class QueuedTask:
    task: str
    packed: bytes
    deadline: float
    key: str
    restartable: bool
    handlers: Mapping[str, Handler] | None
    result: Deferred[Any]
    seconds: float = 0  # Spent waiting, and then running. Counted in ticks, so a clock that jumps does no harm.
    expected_slow: bool = False
    asleep: bool = False  # It was last seen waiting for something, and holds no core.
    asking: Deferred[Any] | None = None


class CallQueue:
    """Each task has a line, and the lines take turns. Calls whose key was slow last time have one line apart."""

    def __init__(self) -> None:
        self.count = 0
        self.bytes = 0
        self._lines: dict[str, deque[QueuedTask]] = {}
        self._slow: deque[QueuedTask] = deque()
        self._slow_keys: dict[tuple[str, str], None] = {}
        self._from_back = False

    def __iter__(self) -> Iterator[QueuedTask]:
        for line in (*self._lines.values(), self._slow):
            yield from line

    def add(self, call: QueuedTask) -> None:
        call.expected_slow = call.expected_slow or (call.task, call.key) in self._slow_keys
        (self._slow if call.expected_slow else self._lines.setdefault(call.task, deque())).append(call)
        self.count += 1
        self.bytes += len(call.packed)

    def remove(self, call: QueuedTask) -> None:
        (self._slow if call.expected_slow else self._lines[call.task]).remove(call)
        self._left(call)

    def has_quick(self, allowed: Callable[[QueuedTask], bool]) -> bool:
        return any(line and allowed(line[0]) for line in self._lines.values())

    def take_quick(self, allowed: Callable[[QueuedTask], bool], *, suspicious: bool) -> QueuedTask | None:
        """While `suspicious` of a run of slow calls, every other turn goes to the newest, which may be quick."""
        for task, line in self._lines.items():
            if line and allowed(line[0]):
                self._lines[task] = self._lines.pop(task)
                self._from_back = suspicious and not self._from_back
                return self._left(line.pop() if self._from_back else line.popleft())
        return None

    def take_slow(self) -> QueuedTask | None:
        return self._left(self._slow.popleft()) if self._slow else None

    def remember(self, call: QueuedTask, *, slow: bool) -> None:
        self._slow_keys.pop((call.task, call.key), None)
        if slow and call.key:
            self._slow_keys[call.task, call.key] = None
            if len(self._slow_keys) > MAX_SLOW_KEYS:
                del self._slow_keys[next(iter(self._slow_keys))]

    def _left(self, call: QueuedTask) -> QueuedTask:
        self.count -= 1
        self.bytes -= len(call.packed)
        return call
