"""Waiting for a job's returns."""

from collections.abc import Callable, Collection

from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IReactorTime

from tmaster.errors import LimitExceeded
from tmaster.events import Event, EventBus, Origin
from tmaster.wire.fields import Load

from .cache import JobCache

MAX_WAITS = 10_000
_RESULT_FIELDS: tuple[str, ...] = ("return", "retcode", "success", "out")
OnReturn = Callable[[str, Load], object]


class _Wait:
    def __init__(self, minions: Collection[str] | None, on_return: OnReturn | None) -> None:
        self.silent = None if minions is None else set(minions)
        self.results: dict[str, Load] = {}
        self.over: Deferred[None] = Deferred()
        self._on_return = on_return

    def add(self, minion: str, result: Load) -> None:
        if minion not in self.results:
            self.results[minion] = result
            if self.silent:
                self.silent.discard(minion)
            if self._on_return:
                self._on_return(minion, result)

    def end_if_complete(self) -> None:
        if self.silent is not None and not self.silent:
            self.end()

    def end(self) -> None:
        if not self.over.called:
            self.over.callback(None)


class ReturnWaiter:
    """It listens on the bus, and so also hears of returns that came to another master of a cluster."""

    def __init__(self, cache: JobCache, events: EventBus, clock: IReactorTime) -> None:
        self._cache = cache
        self._events = events
        self._clock = clock
        self._waits: dict[str, list[_Wait]] = {}
        self._count = 0
        self._unsubscribe: Callable[[], None] = lambda: None

    async def collect(
        self, jid: str, minions: Collection[str] | None, timeout: float, on_return: OnReturn | None = None
    ) -> dict[str, Load]:
        """The job's returns, shaped like those of `JobCache.returns`, once all `minions` answered or time is up.

        Returns that are already stored count. With `minions` None it waits out the timeout, as suits syndics.
        """
        if self._count >= MAX_WAITS:
            raise LimitExceeded(f"{MAX_WAITS} callers are already waiting for returns")
        wait = _Wait(minions, on_return)
        self._enter(jid, wait)
        timer = self._clock.callLater(max(timeout, 0), wait.end)
        try:
            for minion, result in (await self._cache.returns(jid)).items():
                wait.add(minion, result)
            wait.end_if_complete()
            await wait.over
        finally:
            if timer.active():
                timer.cancel()
            self._leave(jid, wait)
        return wait.results

    def stop(self) -> None:
        """Ends every wait with what it has."""
        for wait in [wait for waits in self._waits.values() for wait in waits]:
            wait.end()

    def _enter(self, jid: str, wait: _Wait) -> None:
        if not self._count:
            self._unsubscribe = self._events.subscribe(self._hear, "salt/job/")
        self._count += 1
        self._waits.setdefault(jid, []).append(wait)

    def _leave(self, jid: str, wait: _Wait) -> None:
        self._waits[jid].remove(wait)
        if not self._waits[jid]:
            del self._waits[jid]
        self._count -= 1
        if not self._count:
            self._unsubscribe()

    def _hear(self, event: Event) -> None:
        parts = event.tag.split("/")
        if len(parts) != 5 or parts[3] != "ret" or parts[2] not in self._waits or event.origin is Origin.MINION:
            return
        result = {name: event.data[name] for name in _RESULT_FIELDS if name in event.data}
        if "return" in result:
            for wait in list(self._waits[parts[2]]):
                wait.add(parts[4], result)
                wait.end_if_complete()
