"""Hands the returns of a job to those who wait for them."""

import contextlib
import math
from collections.abc import Callable, Collection, Iterator

from twisted.application.service import Service
from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IDelayedCall, IReactorTime

from tmaster.errors import LimitExceeded
from tmaster.fleet.events import BusEvent, EventBus, Origin
from tmaster.sansio.wire.fields import Load

from .cache import JobCache

MAX_WAITS = 10_000
OnReturn = Callable[[str, Load], object]  # The minion, and the data of its event. It may come more than once.


class Watch:
    """One caller listens to some jobs, and sleeps until a listener of its own wakes it."""

    def __init__(self, listeners: dict[str, dict["Watch", OnReturn]], cache: JobCache, clock: IReactorTime) -> None:
        self._listeners = listeners
        self._cache = cache
        self._clock = clock
        self._jids: set[str] = set()
        self._alarm: IDelayedCall | None = None
        self._asleep: Deferred[None] | None = None
        self._is_woken = False
        self.is_abandoned = False  # The master stops, and no more will come.

    def listen(self, jid: str, on_return: OnReturn) -> None:
        self._jids.add(jid)
        self._listeners.setdefault(jid, {})[self] = on_return

    async def catch_up(self, jid: str, on_return: OnReturn) -> None:
        """Listens, and also gives the returns that are stored already."""
        self.listen(jid, on_return)
        for minion, result in (await self._cache.returns(jid)).items():
            on_return(minion, result)

    def ignore(self, *jids: str) -> None:
        for jid in jids:
            self._jids.remove(jid)
            del self._listeners[jid][self]
            if not self._listeners[jid]:
                del self._listeners[jid]

    def close(self) -> None:
        self.ignore(*self._jids)

    async def sleep_until(self, moment: float) -> None:
        """A `wake` since the last sleep ends this one too."""
        if self.is_abandoned:
            return
        self._asleep = Deferred()
        self._set_alarm(0 if self._is_woken else moment - self._clock.seconds())
        try:
            await self._asleep
        finally:
            self._set_alarm(math.inf)
            self._asleep, self._is_woken = None, False

    def wake(self) -> None:
        """On the next turn, so that the caller does not run on inside a minion's request."""
        if not self._is_woken:
            self._is_woken = True
            self._set_alarm(0)

    def abandon(self) -> None:
        self.is_abandoned = True
        if self._asleep:
            self._asleep.callback(None)

    def _set_alarm(self, seconds: float) -> None:
        if self._alarm and self._alarm.active():
            self._alarm.cancel()
        if self._asleep and seconds < math.inf:
            self._alarm = self._clock.callLater(max(seconds, 0), self._asleep.callback, None)


class ReturnWaiter(Service):
    """It listens on the bus, and so also hears of returns that came to another master of a cluster."""

    name = "return-waiter"

    def __init__(self, cache: JobCache, events: EventBus, clock: IReactorTime) -> None:
        self._cache = cache
        self._events = events
        self._clock = clock
        self._watches: set[Watch] = set()
        self._listeners: dict[str, dict[Watch, OnReturn]] = {}
        self._unsubscribe: Callable[[], None] = lambda: None

    @contextlib.contextmanager
    def watching(self) -> Iterator[Watch]:
        if len(self._watches) >= MAX_WAITS:
            raise LimitExceeded(f"{MAX_WAITS} callers are already waiting for returns")
        if not self._watches:
            self._unsubscribe = self._events.subscribe(self._hear, "salt/job/")
        self._watches.add(watch := Watch(self._listeners, self._cache, self._clock))
        try:
            yield watch
        finally:
            watch.close()
            self._watches.remove(watch)
            if not self._watches:
                self._unsubscribe()

    async def collect(self, jid: str, minions: Collection[str], timeout: float) -> dict[str, Load]:
        """The job's returns, stored ones included, once all `minions` have answered or the time is up."""
        returns: dict[str, Load] = {}
        awaited = set(minions)

        def hear(minion: str, data: Load) -> None:
            returns.setdefault(minion, data)
            awaited.discard(minion)
            if not awaited:
                watch.wake()

        with self.watching() as watch:
            await watch.catch_up(jid, hear)
            if awaited:
                await watch.sleep_until(self._clock.seconds() + timeout)
        return returns

    def stopService(self) -> None:
        """Ends every wait with what it has."""
        super().stopService()
        for watch in list(self._watches):
            watch.abandon()

    def _hear(self, event: BusEvent) -> None:
        jid, is_return, minion = event.tag.removeprefix("salt/job/").partition("/ret/")
        if is_return and jid in self._listeners and event.origin is not Origin.MINION and "return" in event.data:
            for on_return in list(self._listeners[jid].values()):
                on_return(minion.rpartition("/")[2], event.data)
