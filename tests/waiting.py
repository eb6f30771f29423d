"""The one way to wait for a condition in real time, here and in the slow suites. Every wait has a deadline."""

import time
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from twisted.internet.task import deferLater

T = TypeVar("T")

PATIENCE_SECONDS = 180
STEP_SECONDS = 0.01


class Failure(AssertionError):
    """An expectation was not met."""


def _tries(seconds: float) -> Iterator[None]:
    """The last try begins after the deadline, so a stalled machine does not fail a condition that holds."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        yield
    yield


def block_until(
    condition: Callable[[], object], what: str, seconds: float = PATIENCE_SECONDS, step: float = STEP_SECONDS
) -> None:
    for _ in _tries(seconds):
        if condition():
            return
        time.sleep(step)
    raise Failure(f"waited {seconds:.0f} s in vain for {what}")


def block_until_passes(
    check: Callable[[], T], seconds: float, step: float, between: Callable[[], None] = lambda: None
) -> T:
    """Repeats `check` until it raises no Failure, and returns what it returns. `between` may end the wait."""
    for _ in _tries(seconds):
        try:
            return check()
        except Failure as failure:
            last = failure
        between()
        time.sleep(step)
    raise Failure(f"after {seconds:.0f} s, {last}")


async def sleep(seconds: float) -> None:
    from twisted.internet import reactor

    await deferLater(reactor, max(seconds, 0))


async def within(seconds: float, condition: Callable[[], object], step: float = STEP_SECONDS) -> bool:
    for _ in _tries(seconds):
        if condition():
            return True
        await sleep(step)
    return False


async def until(
    condition: Callable[[], object],
    what: str = "a condition",
    seconds: float = PATIENCE_SECONDS,
    step: float = STEP_SECONDS,
) -> None:
    if not await within(seconds, condition, step):
        raise Failure(f"waited {seconds:.0f} s in vain for {what}")


async def until_passes(
    check: Callable[[], Awaitable[T]], seconds: float, step: float, errors: tuple[type[Exception], ...] = (Failure,)
) -> T:
    for _ in _tries(seconds):
        try:
            return await check()
        except errors as error:
            last = error
        await sleep(step)
    raise Failure(f"after {seconds:.0f} s, {last}")
