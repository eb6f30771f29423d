"""Blocking work, away from the reactor."""

from collections.abc import Callable
from queue import SimpleQueue
from threading import Thread
from typing import Any, ParamSpec, Protocol, TypeVar

from twisted.application.service import Service
from twisted.internet.defer import Deferred, execute, fail
from twisted.internet.interfaces import IReactorFromThreads
from twisted.python.failure import Failure

from tmaster.errors import LimitExceeded

from .waiters import Waiters

P = ParamSpec("P")
T = TypeVar("T")

MAX_WAITING_CALLS = 50_000

_Call = tuple[Deferred[Any], Callable[..., Any], tuple[Any, ...], dict[str, Any]]


class Threads(Protocol):
    def run(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Deferred[T]: ...


class InlineThreads:
    """Runs each call at once, so that a test needs no waiting."""

    def run(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Deferred[T]:
        return execute(function, *args, **kwargs)


class ThreadPoolService(Service):
    """Starts threads as they are needed. Twisted's own pool has no bound, and joins its threads on the reactor."""

    def __init__(self, reactor: IReactorFromThreads, name: str, size: int) -> None:
        self.setName(f"threads-{name}")
        self._reactor = reactor
        self._size = size
        self._threads = 0
        self._calls: SimpleQueue[_Call | None] = SimpleQueue()
        self._drained = Waiters()
        self.unfinished = 0

    def run(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Deferred[T]:
        if self.unfinished >= MAX_WAITING_CALLS:
            return fail(LimitExceeded(f"{self.name} has {MAX_WAITING_CALLS} calls waiting"))
        result: Deferred[T] = Deferred()
        self.unfinished += 1
        self._calls.put((result, function, args, kwargs))
        if self._threads < min(self.unfinished, self._size):
            self._threads += 1
            Thread(target=self._work, name=self.name, daemon=True).start()
        return result

    def stopService(self) -> Deferred[None]:
        super().stopService()
        if not self.unfinished:
            self._dismiss()
        return self._drained.wait(unless=not self.unfinished)

    def _work(self) -> None:
        while (call := self._calls.get()) is not None:
            self._perform(*call)
            del call  # Else an idle thread would keep the last call's arguments alive.

    def _perform(
        self, result: Deferred[Any], function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        try:
            outcome = function(*args, **kwargs)
        except BaseException:  # noqa: BLE001 (the caller gets it)
            outcome = Failure()
        self._reactor.callFromThread(self._finish, result, outcome)

    def _finish(self, result: Deferred[Any], outcome: object) -> None:
        self.unfinished -= 1
        if isinstance(outcome, Failure):
            result.errback(outcome)
        else:
            result.callback(outcome)
        if not self.unfinished and not self.running:
            self._dismiss()

    def _dismiss(self) -> None:
        for _ in range(self._threads):
            self._calls.put(None)
        self._threads = 0
        self._drained.release()
