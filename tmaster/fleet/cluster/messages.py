"""What this master says to the others, and hears from them. Each message arrives once, and in one order for all."""

from collections import deque
from collections.abc import Awaitable, Callable
from inspect import isawaitable

from twisted.internet.defer import Deferred, succeed
from twisted.internet.interfaces import IReactorTime
from twisted.internet.task import deferLater
from twisted.logger import Logger
from twisted.python.failure import Failure

from tmaster.errors import StorageError
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.tasks import Tasks
from tmaster.runtime.threads import Threads
from tmaster.storage.jobs import ReturnWrite
from tmaster.storage.postgres.feed import News
from tmaster.storage.postgres.log import EVENT, PUBLISH, Log, Message

from .link import ClusterLink

MAX_WAITING = 50_000
MAX_WAITING_BYTES = 128 * 2**20
_BATCH = 500
_BATCH_BYTES = 16 * 2**20
_LINGER_SECONDS = 0.02

Handler = Callable[[Message], Awaitable[object] | None]


class Messages:
    def __init__(
        self, clock: IReactorTime, link: ClusterLink, log: Log, threads: Threads, tasks: Tasks, metrics: Metrics
    ) -> None:
        self._clock = clock
        self._link = link
        self._shared_log = log
        self._threads = threads
        self._tasks = tasks
        self._log = ThrottledLog(clock, Logger())
        self._handlers: dict[str, list[Handler]] = {}
        self._waiting: deque[Message] = deque()
        self._waiting_bytes = 0
        self._queued = self._posted = self._ticket = 0
        self._waiters: deque[tuple[int, Deferred[None]]] = deque()  # Each with the count of messages that it awaits.
        self._is_posting = False
        self._linger: Deferred[None] | None = None
        self._return_listeners: list[Callable[[ReturnWrite, bool], object]] = []
        self._dropped = metrics.counter("cluster_messages_dropped_total", "Messages that no other master got.")
        metrics.gauge("cluster_messages_waiting", "Messages that wait for the database.", lambda: len(self._waiting))
        link.on_current(self._hear)

    def handle(self, kind: str, handler: Handler) -> None:
        self._handlers.setdefault(kind, []).append(handler)

    def on_return(self, listener: Callable[[ReturnWrite, bool], object]) -> None:
        """The listener gets each return whose event is still to be fired here, and whether this master stored it."""
        self._return_listeners.append(listener)

    def say(self, message: Message) -> bool:
        """False if there is no room. Events get half, so that they cannot crowd out the rest."""
        share = 2 if message.kind == EVENT else 1
        is_full = len(self._waiting) * share >= MAX_WAITING or self._waiting_bytes * share >= MAX_WAITING_BYTES
        if is_full and message.kind != PUBLISH:  # There is one of those at a time.
            self._dropped.inc()
            self._log.error("a message for the other masters is dropped: too many wait for the database")
            return False
        self._waiting.append(message)
        self._waiting_bytes += len(message.body)
        self._queued += 1
        if not self._is_posting:
            self._is_posting = True
            self._tasks.spawn("cluster", self._post_all())
        return True

    def flush(self) -> Deferred[None]:
        """Fires when all that was said so far is in the database, or given up on at a stop."""
        if self._posted == self._queued:
            return succeed(None)
        waiter: Deferred[None] = Deferred()
        self._waiters.append((self._queued, waiter))
        if self._linger is not None:
            self._linger.cancel()
        return waiter

    async def _post_all(self) -> None:
        try:
            while self._waiting:
                if not self._waiters:
                    self._linger = deferLater(self._clock, _LINGER_SECONDS).addErrback(lambda cancelled: None)
                    await self._linger
                    self._linger = None
                batch = self._take_batch()
                await self._post(batch)
                self._posted += len(batch)
                while self._waiters and self._waiters[0][0] <= self._posted:
                    self._waiters.popleft()[1].callback(None)
        finally:
            self._is_posting = False

    def _take_batch(self) -> list[Message]:
        batch: list[Message] = []
        size = 0
        while self._waiting and len(batch) < _BATCH and size < _BATCH_BYTES:
            batch.append(self._waiting.popleft())
            size += len(batch[-1].body)
        self._waiting_bytes -= size
        return batch

    async def _post(self, batch: list[Message]) -> None:
        self._ticket += 1
        while True:
            try:
                return await self._threads.run(self._shared_log.post, self._ticket, batch)
            except StorageError as error:
                if self._link.is_closing:
                    self._dropped.inc(by=len(batch))
                    return None
                self._log.warn("messages for the other masters wait: {error}", error=error)
            batch = list(map(_unless_publish, batch))
            self._waiting = deque(map(_unless_publish, self._waiting))
            self._waiting_bytes = sum(len(message.body) for message in self._waiting)
            await deferLater(self._clock, 0.25)

    async def _hear(self, news: News) -> None:
        for _, write in news.recovered:
            if isinstance(write, ReturnWrite) and write.details:
                self._announce_return(write, is_ours=True)
        for message in news.messages:
            try:
                if isinstance(message, Message):
                    for handler in self._handlers.get(message.kind, ()):
                        if isawaitable(work := handler(message)):
                            await work
                elif isinstance(message.write, ReturnWrite):
                    self._announce_return(message.write, is_ours=False)
            except Exception:  # noqa: BLE001 (the messages after it must still be heard)
                self._tasks.report(Failure(), "cluster")

    def _announce_return(self, write: ReturnWrite, *, is_ours: bool) -> None:
        for listener in self._return_listeners:
            listener(write, is_ours)


def _unless_publish(message: Message) -> Message:
    """A publish does not wait out a failure. Its sender addresses it anew, or finds that it is too late."""
    return Message("withdrawn", "") if message.kind == PUBLISH else message
