"""Writes that arrive together go out together."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

from twisted.internet.defer import Deferred, fail
from twisted.python.failure import Failure

from tmaster.errors import LimitExceeded

from .threads import Threads
from .waiters import Waiters

Item = TypeVar("Item")
Result = TypeVar("Result")
Linger = Callable[[], Awaitable[object]]


class Batcher(Generic[Item, Result]):
    """One batch is in a thread at a time, in order. Whatever is added meanwhile forms the next.

    `write` returns one result for each item. A result that is an exception fails that item alone; an exception that
    it raises fails the whole batch. While items arrive together, `linger` is awaited between batches to let them grow.
    """

    def __init__(
        self,
        name: str,
        threads: Threads,
        write: Callable[[list[Item]], Sequence[Result | Exception]],
        *,
        max_waiting: int = 20_000,
        max_batch: int = 256,
        linger: Linger | None = None,
    ) -> None:
        self._name = name
        self._threads = threads
        self._write = write
        self._max_waiting = max_waiting
        self._max_batch = max_batch
        self._linger = linger
        self._waiting: list[tuple[Item, Deferred[Result]]] = []
        self._idle = Waiters()
        self._busy = False

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, item: Item) -> Deferred[Result]:
        if len(self._waiting) >= self._max_waiting:
            return fail(LimitExceeded(f"{self._name} has {self._max_waiting} writes waiting"))
        written: Deferred[Result] = Deferred()
        self._waiting.append((item, written))
        if not self._busy:
            self._busy = True
            Deferred.fromCoroutine(self._drain())
        return written

    def when_idle(self) -> Deferred[None]:
        return self._idle.wait(unless=not self._busy)

    async def _drain(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting[: self._max_batch], self._waiting[self._max_batch :]
            results: Sequence[Result | Exception | Failure]
            try:
                results = await self._threads.run(self._write, [item for item, _ in batch])
            except Exception:  # noqa: BLE001 (each waiter gets it)
                results = [Failure()] * len(batch)
            crowded = len(batch) + len(self._waiting) > 1
            for (_, written), result in zip(batch, results, strict=True):
                if isinstance(result, Exception | Failure):
                    written.errback(result)
                else:
                    written.callback(result)
            if self._linger and crowded and len(self._waiting) < self._max_batch:
                await self._linger()
        self._busy = False
        self._idle.release()
