"""Background work that has a name, a counter and someone who sees it fail."""

from collections.abc import Awaitable, Callable, Coroutine, Hashable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger
from twisted.python.failure import Failure

from tmaster.errors import TmasterError

from .logs import ThrottledLog
from .metrics import Metrics

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")


@dataclass(frozen=True)
class Chore:
    """Work that MaintenanceService repeats. `run` takes the time."""

    name: str
    interval: float
    run: Callable[[float], Awaitable[object] | None]
    once_per_cluster: bool = False


class Tasks:
    def __init__(self, clock: IReactorTime, metrics: Metrics) -> None:
        self._log = ThrottledLog(clock, Logger())
        self._failures = metrics.counter("task_failures_total", "Background tasks that failed.", "task")

    def spawn(self, name: str, work: Coroutine[Any, Any, object] | Deferred[Any]) -> Deferred[Any]:
        """The result never fails, so it may be dropped. `name` is a metric label: keep peers' text out of it."""
        running = work if isinstance(work, Deferred) else Deferred.fromCoroutine(work)
        return running.addErrback(self.report, name)

    def report(self, failure: Failure, name: str) -> None:
        if failure.check(CancelledError):
            return
        self._failures.inc(name)
        if failure.check(TmasterError, OSError):
            self._log.error("{task} failed: {reason}", task=name, reason=failure.getErrorMessage())
        else:
            self._log.failure("{task} failed", failure, task=name)


class SingleFlight(Generic[K, T]):
    """Calls with the same key share one computation while it runs."""

    def __init__(self) -> None:
        self._waiters: dict[K, list[Deferred[T]]] = {}

    def __contains__(self, key: K) -> bool:
        return key in self._waiters

    def run(self, key: K, compute: Callable[[], Awaitable[T]]) -> Deferred[T]:
        waiter: Deferred[T] = Deferred()
        if key in self._waiters:
            self._waiters[key].append(waiter)
        else:
            self._waiters[key] = [waiter]
            Deferred.fromCoroutine(self._compute(key, compute))
        return waiter

    async def _compute(self, key: K, compute: Callable[[], Awaitable[T]]) -> None:
        try:
            result = await compute()
        except Exception:  # noqa: BLE001 (each waiter gets it)
            failure = Failure()
            for waiter in self._waiters.pop(key):
                waiter.errback(failure)
        else:
            for waiter in self._waiters.pop(key):
                waiter.callback(result)
