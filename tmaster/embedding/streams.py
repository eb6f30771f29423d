"""What an application reads with `async for`."""

from collections import deque
from collections.abc import Callable
from typing import Generic, Self, TypeVar

from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IReactorTime

from tmaster.runtime.timer import Debouncer

from .awaiting import Reply

T = TypeVar("T")


class StreamSource(Generic[T]):
    """The master's end of a stream. Its reader wakes on a later turn, never inside the master's own work."""

    def __init__(self, clock: IReactorTime) -> None:
        self.bytes = 0
        self.is_open = True
        self.on_end: list[Callable[[], object]] = []
        self._items: deque[tuple[Callable[[], T], int]] = deque()
        self._error: BaseException | None = None
        self._readers: deque[Reply[T]] = deque()
        self._wake = Debouncer(clock, 0, self._serve)

    def __len__(self) -> int:
        return len(self._items)

    def put(self, make: Callable[[], T], size: int = 0) -> None:
        """`make` is called when the item is read."""
        if self.is_open:
            self._items.append((make, size))
            self.bytes += size
            if self._readers:
                self._wake.start()

    def end(self, error: BaseException | None = None) -> None:
        """The reader gets what is waiting, and then the error or the end."""
        if self.is_open:
            self.is_open, self._error = False, error
            for undo in self.on_end:
                undo()
            if self._readers:
                self._wake.start()

    def flush(self) -> None:
        """Wakes the reader now, where there may be no later turn."""
        self._wake.flush()

    def discard(self) -> None:
        self.end()
        self._items.clear()
        self.bytes, self._error = 0, None
        self.flush()

    def get(self) -> Reply[T]:
        reader: Reply[T] = Reply(lambda _: self._readers.remove(reader))
        self._readers.append(reader)
        self._serve()
        return reader

    def _serve(self) -> None:
        while self._readers and (self._items or not self.is_open):
            reader = self._readers.popleft()
            if self._items:
                make, size = self._items.popleft()
                self.bytes -= size
                reader.callback(make())
            else:
                reader.errback(self._error or StopAsyncIteration())


class Stream(Generic[T]):
    """Iterate with `async for`, or `await anext(stream)`. To leave early, use it in a `with` block or `close` it."""

    def __init__(self, feed: StreamSource[T]) -> None:
        self._feed = feed

    def __aiter__(self) -> Self:
        return self

    def __anext__(self) -> Deferred[T]:
        return self._feed.get()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stops listening, drops what is unread, and ends the iteration."""
        self._feed.discard()
