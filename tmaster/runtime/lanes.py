"""Many short calls on a few threads."""

from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import Any, ParamSpec, TypeVar

from twisted.internet.defer import Deferred

from .batcher import Batcher, Linger
from .threads import Threads

P = ParamSpec("P")
T = TypeVar("T")


class Lanes:
    """`Threads` on which the calls that wait share one trip, and their callers then one turn of the reactor."""

    def __init__(self, name: str, threads: Threads, lanes: int, max_batch: int, linger: Linger | None = None) -> None:
        self._lanes = [Batcher(name, threads, _call_each, max_batch=max_batch, linger=linger) for _ in range(lanes)]
        self._in_turn = cycle(self._lanes)

    def run(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Deferred[T]:
        return next(self._in_turn).add(partial(function, *args, **kwargs))

    async def when_idle(self) -> None:
        for lane in self._lanes:
            await lane.when_idle()


def _call_each(calls: list[Callable[[], Any]]) -> list[Any]:
    results = []
    for call in calls:
        try:
            results.append(call())
        except Exception as error:  # noqa: BLE001 (that caller alone gets it)
            results.append(error)
    return results
