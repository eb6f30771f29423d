"""One run's state, kept in step with its log. Nothing is applied before the store has it."""

from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, TypeVar

from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IReactorTime

from tmaster.errors import Conflict, StorageError
from tmaster.fleet.events import EventBus
from tmaster.runtime.clock import wall_time
from tmaster.runtime.threads import Threads
from tmaster.runtime.turns import Turns
from tmaster.runtime.waiters import Waiters
from tmaster.sansio.runs.state import FORMAT, OPERATORS_ENTRIES, Entry, RunState
from tmaster.sansio.runs.view import news_of, status_of
from tmaster.sansio.wire.codec import pack, unpack
from tmaster.storage.runs import RunStore

T = TypeVar("T")

_WITHOUT_EVENT = ("returned", "put_back", "wave")  # The job's own events tell of these.


class RunLog:
    def __init__(self, jid: str, store: RunStore, threads: Threads, events: EventBus, clock: IReactorTime) -> None:
        self.jid = jid
        self.state = RunState()
        self.end = 0
        self.changed = Waiters()
        self.others_work = 0  # Rises whenever an entry is read that another executor has made.
        self._store = store
        self._threads = threads
        self._events = events
        self._clock = clock
        self._turn = Turns(1)

    async def catch_up(self) -> None:
        await self._in_turn(self._read_on)

    async def append(self, make: Callable[[], list[dict[str, Any]]]) -> bool:
        """`make` looks at the state and gives the entries. It is asked again if another master got in first."""
        return await self._in_turn(lambda: self._append(make))

    async def page(self, position: int) -> tuple[list[Entry], int]:
        """Some entries from there on, and the position after them."""
        page = await self._threads.run(self._store.read, self.jid, position)
        return [entry for _, record in page.records for entry in unpack(record)], page.end

    async def entries(self, position: int) -> AsyncIterator[Entry]:
        while position < self.end:
            found, position = await self.page(position)
            if not found:
                raise StorageError(f"the log of the run {self.jid} is gone")
            for entry in found:
                yield entry

    async def wait(self, seconds: float) -> None:
        """For the next change, and no longer than that."""
        waiting = self.changed.wait()
        timer = self._clock.callLater(max(seconds, 0), self.changed.release)
        try:
            await waiting
        finally:
            if timer.active():
                timer.cancel()

    def when_idle(self) -> Deferred[Any]:
        return self._turn.run(lambda: None)

    def _in_turn(self, work: Callable[[], Coroutine[Any, Any, T]]) -> Deferred[T]:
        """A caller that is cancelled leaves at once. The work goes on, or a write would be left unapplied."""
        done: Deferred[T] = Deferred()

        def finish(outcome: Any) -> None:
            if not done.called:
                done.callback(outcome)

        def tell(outcome: Any) -> Any:
            if self.end != before:
                self.changed.release()
            return outcome

        before = self.end
        self._turn.run(lambda: Deferred.fromCoroutine(work())).addBoth(tell).addBoth(finish)
        return done

    async def _read_on(self) -> None:
        while (page := await self._threads.run(self._store.read, self.jid, self.end)).records:
            for position, record in page.records:
                for entry in unpack(record):
                    if entry.get("format", FORMAT) != FORMAT:
                        raise StorageError(f"the run {self.jid} is from a newer tmaster")
                    self.state.apply(entry, position)
                    self.others_work += entry["is"] not in OPERATORS_ENTRIES
            self.end = page.end

    async def _append(self, make: Callable[[], list[dict[str, Any]]]) -> bool:
        while entries := [{"at": wall_time(self._clock), **entry} for entry in make()]:
            record, position = pack(entries), self.end
            is_open = entries[-1]["is"] != "finished"
            try:
                self.end = await self._threads.run(self._store.append, self.jid, position, record, is_open=is_open)
            except Conflict:
                await self._read_on()
                if self.end == position:
                    raise
                continue
            for entry in unpack(record):  # As a later reader will find them.
                self.state.apply(entry, position)
                self._announce(entry)
            return True
        return False

    def _announce(self, entry: Entry) -> None:
        if entry["is"] in _WITHOUT_EVENT:
            return
        news = {"is": "created"} if entry["is"] == "created" else news_of(self.state, entry)
        if news is not None:
            data = {
                name: value
                for name, value in news.items()
                if name not in ("is", "at", "data", "stages", "jid", "ran_twice")
            }
            if entry["is"] in ("began", "ended"):
                progress = self.state.progress[entry["step"]]
                data |= {"status": status_of(self.state, progress), "step_jid": progress.jid}
            own = {"jid": self.jid, "user": self.state.spec["user"], "run_status": self.state.status.value}
            self._events.fire(f"salt/run/{self.jid}/plan/{entry['is']}", own | data)
