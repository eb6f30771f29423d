"""Waiting for a job's returns."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator

from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IDelayedCall, IReactorTime

from tmaster.errors import LimitExceeded
from tmaster.fleet.events import BusEvent, EventBus, Origin
from tmaster.sansio.wire.fields import Load

from .cache import JobCache

MAX_WAITS = 10_000
_RESULT_FIELDS = ("return", "retcode", "success", "out")
OnReturn = Callable[[str, Load], object]


class Watch:
    """One caller's account of one job's returns."""

    def __init__(self, clock: IReactorTime, on_return: OnReturn | None) -> None:
        self.received: dict[str, Load] = {}
        self.awaited: set[str] = set()
        self.is_abandoned = False  # The master stops, and no more will come.
        self._clock = clock
        self._on_return = on_return
        self._timer: IDelayedCall | None = None
        self._over: Deferred[None] = Deferred()
        self._until_complete = True

    def expect(self, minions: Iterable[str]) -> None:
        self.awaited.update(minion for minion in minions if minion not in self.received)

    def add(self, minion: str, data: Load) -> None:
        if minion in self.received:
            return
        self.received[minion] = data
        self.awaited.discard(minion)
        if self._on_return:
            self._on_return(minion, data)
        if self._timer and self._until_complete and not self.awaited:
            self._timer.reset(0)  # On the next turn, so that the caller does not run on inside somebody's event.

    async def wait(self, seconds: float, *, until_complete: bool = True) -> None:
        if self.is_abandoned or (until_complete and not self.awaited):
            return
        self._over, self._until_complete = Deferred(), until_complete
        timer = self._timer = self._clock.callLater(max(seconds, 0), self._over.callback, None)
        try:
            await self._over
        finally:
            self._timer = None
            if timer.active():
                timer.cancel()

    def abandon(self) -> None:
        self.is_abandoned = True
        if self._timer:
            self._over.callback(None)


class ReturnWaiter:
    """It listens on the bus, and so also hears of returns that came to another master of a cluster."""

    def __init__(self, cache: JobCache, events: EventBus, clock: IReactorTime) -> None:
        self._cache = cache
        self._events = events
        self._clock = clock
        self._watches: dict[str, list[Watch]] = {}
        self._count = 0
        self._unsubscribe: Callable[[], None] = lambda: None

    @contextlib.contextmanager
    def watching(self, jid: str, on_return: OnReturn | None = None) -> Iterator[Watch]:
        """The returns from now on, each as the data of its event."""
        if self._count >= MAX_WAITS:
            raise LimitExceeded(f"{MAX_WAITS} callers are already waiting for returns")
        watch = Watch(self._clock, on_return)
        self._enter(jid, watch)
        try:
            yield watch
        finally:
            self._leave(jid, watch)

    async def collect(
        self, jid: str, minions: Collection[str] | None, timeout: float, on_return: OnReturn | None = None
    ) -> dict[str, Load]:
        """The job's returns, shaped like those of `JobCache.returns`, once all `minions` answered or time is up.

        Returns that are already stored count. With `minions` None it waits out the timeout, as suits syndics.
        """
        with self.watching(jid, on_return and (lambda minion, data: on_return(minion, _result(data)))) as watch:
            for minion, result in (await self._cache.returns(jid)).items():
                watch.add(minion, result)
            watch.expect(minions or ())
            await watch.wait(timeout, until_complete=minions is not None)
        return {minion: _result(data) for minion, data in watch.received.items()}

    def stop(self) -> None:
        """Ends every wait with what it has."""
        for watch in [watch for watches in self._watches.values() for watch in watches]:
            watch.abandon()

    def _enter(self, jid: str, watch: Watch) -> None:
        if not self._count:
            self._unsubscribe = self._events.subscribe(self._hear, "salt/job/")
        self._count += 1
        self._watches.setdefault(jid, []).append(watch)

    def _leave(self, jid: str, watch: Watch) -> None:
        self._watches[jid].remove(watch)
        if not self._watches[jid]:
            del self._watches[jid]
        self._count -= 1
        if not self._count:
            self._unsubscribe()

    def _hear(self, event: BusEvent) -> None:
        jid, is_return, minion = event.tag.removeprefix("salt/job/").partition("/ret/")
        if is_return and jid in self._watches and event.origin is not Origin.MINION and "return" in event.data:
            for watch in list(self._watches[jid]):
                watch.add(minion.rpartition("/")[2], event.data)


def _result(data: Load) -> Load:
    return {name: data[name] for name in _RESULT_FIELDS if name in data}
