"""Doing many things at once, or at a pace."""

from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from time import monotonic
from typing import Any, TypeVar

from twisted.internet import reactor as _reactor
from twisted.internet.defer import Deferred, FirstError, gatherResults

from tests.waiting import sleep

T = TypeVar("T")

reactor: Any = _reactor


async def together(*work: Coroutine[Any, Any, T]) -> list[T]:
    try:
        return await gatherResults([Deferred.fromCoroutine(one) for one in work], consumeErrors=True)
    except FirstError as error:
        error.subFailure.raiseException()


async def each(items: Iterable[T], act: Callable[[T], Awaitable[object]], width: int) -> list[float]:
    """Acts on `width` items at a time. Gives the seconds that each took."""
    rest, seconds = iter(items), []

    async def lane() -> None:
        for item in rest:
            began = monotonic()
            await act(item)
            seconds.append(monotonic() - began)

    await together(*(lane() for _ in range(width)))
    return seconds


async def every(interval: float, end: float, act: Callable[[], Awaitable[object]]) -> None:
    """Until `end` on the monotonic clock. A turn that overruns delays the next."""
    while (began := monotonic()) < end:
        await act()
        await sleep(min(began + interval, end) - monotonic())


def percentile(values: Sequence[float], share: float) -> float:
    return sorted(values)[min(int(share * len(values)), len(values) - 1)]
