"""Awaiting across Twisted and asyncio, for applications on the asyncio reactor.

A coroutine hands what it awaits to whatever drives it. Twisted understands only Deferreds there, and an asyncio task
only futures. So our results offer a task a future, and the application's coroutines run as tasks that also take
Deferreds. With no asyncio loop running, none of this comes into play.
"""

import asyncio
import functools
import inspect
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator
from typing import Any, TypeVar

from twisted.internet.defer import CancelledError, Deferred

from tmaster.runtime.threads import Threads

T = TypeVar("T")


class Reply(Deferred[T]):
    """A Deferred that an asyncio task can await too."""

    def __await__(self) -> Generator[Any, None, T]:
        # A task may also be running a Twisted coroutine just now. That one ignores the future, and goes straight on.
        if _running_loop() and asyncio.current_task():
            yield from _as_a_task_waits(self)
        result: T = yield from super().__await__()
        return result


def as_coroutine_function(
    function: Callable[..., Any], threads: Threads, *, blocking: bool
) -> Callable[..., Coroutine[Any, Any, Any]]:
    """An application's callable as the master calls it, with the same signature."""
    if not callable(function):
        raise TypeError(f"expected a callable, found {type(function).__name__}")
    if blocking and inspect.iscoroutinefunction(function):
        raise ValueError("a coroutine function runs on the reactor, and cannot be blocking")

    @functools.wraps(function)
    async def call(*args: Any, **kwargs: Any) -> Any:
        result = threads.run(function, *args, **kwargs) if blocking else function(*args, **kwargs)
        if not inspect.isawaitable(result):
            return result
        loop = None if isinstance(result, Deferred) else _running_loop()
        return await (_in_a_task(result, loop) if loop else result)

    return call


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def _as_a_task_waits(deferred: Deferred[Any]) -> Generator[Any, None, None]:
    """Until it has its result, which stays in it. Cancelling the task cancels the Deferred."""
    fired = asyncio.get_running_loop().create_future()

    def wake(result: object) -> object:
        if not fired.done():
            fired.set_result(None)
        return result

    deferred.addBoth(wake)
    if not fired.done():
        try:
            yield next(fired.__await__())
        except asyncio.CancelledError:
            deferred.addErrback(lambda failure: None if failure.check(CancelledError) else failure).cancel()
            raise


async def _in_a_task(work: Awaitable[T], loop: asyncio.AbstractEventLoop) -> T:
    async def run() -> T:
        return await _taking_deferreds(work.__await__())

    try:
        return await Deferred.fromFuture(loop.create_task(run()))
    except asyncio.CancelledError:  # Not an Exception, so none of the master's handlers would see it.
        raise CancelledError from None


@types.coroutine
def _taking_deferreds(steps: Generator[Any, Any, T]) -> Generator[Any, None, T]:
    error: BaseException | None = None
    while True:
        try:
            awaited = steps.throw(error) if error else next(steps)
        except StopIteration as done:
            result: T = done.value
            return result
        try:
            error = None
            if isinstance(awaited, Deferred):
                yield from _as_a_task_waits(awaited)
            else:
                yield awaited
        except BaseException as raised:  # noqa: BLE001 (the coroutine gets it, as it would from a plain task)
            error = raised
