"""A master's link to the cluster: it reads the changes, holds the lease, and knows whether it is current.

One read runs at a time. A notification from PostgreSQL only hurries the next one: the master also reads every
POLL_SECONDS, so a lost notification costs no more than that, and a silent network is noticed. After a failed read,
the next good one compares everything, and its news says `had_gap`.
"""

import math
from collections.abc import Awaitable, Callable
from inspect import isawaitable
from typing import Any

from twisted.application.service import Service
from twisted.internet.defer import Deferred, succeed
from twisted.internet.interfaces import IDelayedCall, IReadDescriptor
from twisted.internet.task import LoopingCall, deferLater
from twisted.logger import Logger
from twisted.python.failure import Failure
from zope.interface import implementer

from tmaster.errors import StorageError, TmasterError
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.tasks import Tasks
from tmaster.runtime.threads import Threads
from tmaster.storage.postgres.database import Database, Notifications
from tmaster.storage.postgres.feed import ChangeFeed, News
from tmaster.storage.postgres.log import LEASE_SECONDS, Log, Members

POLL_SECONDS = 0.25
BEAT_SECONDS = 1.0
CURRENT_SECONDS = 1.0  # Past this, a key may have gone without this master knowing, so requests wait.
READY_SECONDS = 3.0
_LEASE_MARGIN_SECONDS = 1.0
_LINGER_SECONDS = 0.02  # Under load, one read then serves many writes.

NewsListener = Callable[[News], Awaitable[object] | None]


class ClusterLink(Service):
    """It follows the news while it runs. `Membership` has it join before that, and leave afterwards."""

    name = "cluster-link"

    def __init__(
        self,
        reactor: Any,
        master_id: str,
        database: Database,
        log: Log,
        feed: ChangeFeed,
        threads: Threads,
        tasks: Tasks,
        metrics: Metrics,
    ) -> None:
        self._reactor = reactor
        self._master_id = master_id
        self._database = database
        self._shared_log = log
        self._feed = feed
        self._threads = threads
        self._tasks = tasks
        self._log = ThrottledLog(reactor, Logger())
        self._loop = LoopingCall(self._tick)
        self._loop.clock = reactor
        self._first_read: IDelayedCall | None = None
        self._reader: _NotificationReader | None = None
        self._record_listeners: list[NewsListener] = []
        self._listeners: list[NewsListener] = []
        self._member_listeners: list[Callable[[], object]] = []
        self._waiters: list[Deferred[bool]] = []
        self._reading: Deferred[None] | None = None
        self._is_wanted = self._is_lost = False
        self._current_at = self._beat_at = self._leads_until = -math.inf
        self._failures = 0
        self.run = database.run
        self.seen = 0  # Every record up to this position has been acted on.
        self.members = Members(0, 0, {})
        self.is_closing = False  # Nothing waits for the database to come back any more.
        self._outages = metrics.counter("database_outages_total", "Times that the database was lost.")
        metrics.gauge("cluster_masters", "Masters that are alive.", lambda: len(self.members.alive))
        metrics.gauge("cluster_leader", "1 on the master that holds the lease.", lambda: int(self.is_leader()))
        metrics.gauge("cluster_ready", "1 while this master is up to date.", lambda: int(not self.problems()))

    def on_records(self, listener: NewsListener) -> None:
        """Called after each read, before the master counts as up to date. The next read waits for it."""
        self._record_listeners.append(listener)

    def on_current(self, listener: NewsListener) -> None:
        """Likewise, but afterwards."""
        self._listeners.append(listener)

    def on_members(self, listener: Callable[[], object]) -> None:
        """Called after each heartbeat."""
        self._member_listeners.append(listener)

    def join(self) -> None:
        """It blocks."""
        self.seen = self._feed.join()
        self.members = self._shared_log.beat(self._master_id)
        self._loop.start(POLL_SECONDS, now=False)

    def startService(self) -> None:
        """The first read waits for the reactor, so that the whole master has started."""
        super().startService()
        self._first_read = self._reactor.callLater(0, self.wake)

    def begin_closing(self) -> None:
        self.is_closing = True

    async def stopService(self) -> None:
        super().stopService()
        self.begin_closing()  # After a start that failed, nothing else has said so.
        if self._first_read and self._first_read.active():
            self._first_read.cancel()
        if self._reading is not None:
            await self._reading
        self._leads_until = -math.inf
        self._answer_waiters(False)

    async def leave(self) -> None:
        self._hang_up()
        try:
            await self._threads.run(self._feed.save_marks, self._feed.progress(), everything=True)
            await self._threads.run(self._shared_log.leave)
        except StorageError as error:
            self._log.warn("the other masters are not told of this stop: {error}", error=error)
        finally:
            if self._loop.running:
                self._loop.stop()
            self._database.close()

    def is_current(self) -> bool:
        return self._is_within(CURRENT_SECONDS)

    def problems(self) -> list[str]:
        return [] if self._is_within(READY_SECONDS) else ["the database is out of reach"]

    def is_leader(self) -> bool:
        return not self._is_lost and 0 < self._leads_until - self._reactor.seconds() <= LEASE_SECONDS

    def catch_up(self) -> Deferred[bool]:
        """True once all that is committed by now has been acted on. False if the next attempt fails."""
        if not self.running:
            return succeed(False)
        waiter: Deferred[bool] = Deferred()
        self._waiters.append(waiter)
        if not self._is_lost:
            self.wake()
        return waiter

    def wake(self) -> None:
        self._is_wanted = True
        if self._reading is None and self.running:
            done: Deferred[None] = Deferred()
            self._reading = done
            self._tasks.spawn("cluster", self._read_while_wanted()).chainDeferred(done)

    def _is_within(self, seconds: float) -> bool:
        is_sound = not self._is_lost and self._failures == self._database.failures
        return is_sound and 0 <= self._reactor.seconds() - self._current_at < seconds  # Fails closed on any reactor.

    def _tick(self) -> None:
        self._database.end_stuck_calls()
        self.wake()

    async def _read_while_wanted(self) -> None:
        try:
            while self._is_wanted and self.running:
                self._is_wanted = False
                if not await self._read():
                    return
                if self._is_wanted and not self._waiters:
                    await deferLater(self._reactor, _LINGER_SECONDS)
        finally:
            self._reading = None

    async def _read(self) -> bool:
        waiters, self._waiters = self._waiters, []
        began, failures = self._reactor.seconds(), self._database.failures
        try:
            if self._reader is None:
                self._reader = _NotificationReader(
                    await self._threads.run(self._database.listen), self.wake, self._hang_up
                )
                self._reactor.addReader(self._reader)
            if began - self._beat_at >= BEAT_SECONDS or self._is_lost:
                self._note_members(await self._threads.run(self._shared_log.beat, self._master_id), began)
            news = await self._threads.run(self._feed.pull)
        except Exception as error:  # noqa: BLE001 (whatever it was, the waiters hold up every publish)
            if not isinstance(error, TmasterError | OSError):
                self._tasks.report(Failure(), "cluster")
            self._lose(error)
            self._waiters[:0] = waiters
            self._answer_waiters(False)
            return False
        await self._announce(news, self._record_listeners)
        if self._is_lost:
            self._log.info("the database is back")
        self.seen, self._current_at, self._is_lost, self._failures = news.seen, began, False, failures
        await self._announce(news, self._listeners)
        if news.is_behind:
            self._is_wanted = True
            self._waiters[:0] = waiters
        else:
            for waiter in waiters:
                waiter.callback(True)
        return True

    async def _announce(self, news: News, listeners: list[NewsListener]) -> None:
        for listener in listeners:
            try:
                if isawaitable(work := listener(news)):
                    await work
            except Exception:  # noqa: BLE001 (the other listeners must still hear of it)
                self._tasks.report(Failure(), "cluster")

    def _note_members(self, members: Members, began: float) -> None:
        was_leader = self.members.leader == self.run and self._beat_at > -math.inf
        self.members, self._beat_at = members, began
        leads = members.leader == self.run
        self._leads_until = began + LEASE_SECONDS - _LEASE_MARGIN_SECONDS if leads else -math.inf
        if leads != was_leader:
            self._log.info("this master {what}", what="now leads the cluster" if leads else "no longer leads")
        for listener in self._member_listeners:
            listener()

    def _lose(self, error: Exception) -> None:
        if not self._is_lost:
            self._outages.inc()
            self._log.error("not ready, and requests wait: {error}", error=error)
        self._is_lost = True
        self._hang_up()

    def _hang_up(self) -> None:
        if (reader := self._reader) is not None:
            self._reader = None
            self._reactor.removeReader(reader)
            reader.notifications.close()

    def _answer_waiters(self, answer: bool) -> None:
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            waiter.callback(answer)


@implementer(IReadDescriptor)
class _NotificationReader:
    def __init__(self, notifications: Notifications, wake: Callable[[], None], dropped: Callable[[], None]) -> None:
        self.notifications = notifications
        self._wake = wake
        self._dropped = dropped

    def doRead(self) -> None:
        try:
            if self.notifications.has_news():
                self._wake()
        except StorageError:
            self._dropped()
            self._wake()

    def fileno(self) -> int:
        return self.notifications.descriptor

    def connectionLost(self, reason: Failure) -> None:
        self._dropped()

    def logPrefix(self) -> str:
        return "cluster"
