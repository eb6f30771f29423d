"""Blocking work, away from the reactor."""

from collections.abc import Callable
from functools import partial
from threading import Thread
from typing import Any, ParamSpec, Protocol, TypeVar

from twisted.application.service import Service
from twisted.internet.defer import Deferred, execute, fail
from twisted.internet.interfaces import IReactorFromThreads
from twisted.python.threadpool import ThreadPool

from tmaster.errors import LimitExceeded

from .waiters import Waiters

P = ParamSpec("P")
T = TypeVar("T")

MAX_WAITING_CALLS = 50_000


class Threads(Protocol):
    def run(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Deferred[T]: ...


class InlineThreads:
    """Runs each call at once, so that a test needs no waiting."""

    def run(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Deferred[T]:
        return execute(function, *args, **kwargs)


class ThreadPoolService(Service):
    """Twisted's pool, with a bound on its queue, and a stop that waits for the calls without holding the reactor."""

    def __init__(self, reactor: IReactorFromThreads, name: str, size: int) -> None:
        self.setName(f"threads-{name}")
        self._reactor = reactor
        self._size = size
        self._pool: ThreadPool | None = None  # Made on demand: a store may be read before the start.
        self._drained = Waiters()
        self.unfinished = 0

    def run(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Deferred[T]:
        if self.unfinished >= MAX_WAITING_CALLS:
            return fail(LimitExceeded(f"{self.name} has {MAX_WAITING_CALLS} calls waiting"))
        if self._pool is None:
            self._pool = _DaemonThreadPool(0, self._size, self.name)
            self._pool.start()
        result: Deferred[T] = Deferred()
        self.unfinished += 1
        finish = partial(self._reactor.callFromThread, self._finish, result)
        self._pool.callInThreadWithCallback(finish, partial(function, *args, **kwargs))
        return result

    def stopService(self) -> Deferred[None]:
        super().stopService()
        if not self.unfinished:
            self._dismiss()
        return self._drained.wait(unless=not self.unfinished)

    def _finish(self, result: Deferred[Any], succeeded: bool, outcome: Any) -> None:
        self.unfinished -= 1
        (result.callback if succeeded else result.errback)(outcome)
        if not self.unfinished and not self.running:
            self._dismiss()

    def _dismiss(self) -> None:
        pool, self._pool = self._pool, None
        if pool is not None:
            pool.stop()  # It joins the threads, which are all idle.
        self._drained.release()


class _DaemonThreadPool(ThreadPool):
    """A call that hangs, as on a dead mount, must not keep the process from ending."""

    threadFactory = staticmethod(partial(Thread, daemon=True))  # type: ignore[assignment]
