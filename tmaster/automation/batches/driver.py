"""Carries one `salt --async -b` batch to its end."""

from collections.abc import Awaitable, Callable, Set
from itertools import islice

from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from tmaster.errors import LimitExceeded, StorageError, TmasterError
from tmaster.fleet.events import EventBus
from tmaster.runtime.logs import ThrottledLog

from .state import StoredBatch

# After a restart, a job sent to a minion that has not yet come back would be lost.
RECONNECT_SECONDS = 60
RETRY_SECONDS = 5

Publish = Callable[[StoredBatch, list[str]], Awaitable[object]]


class BatchDriver:
    """A window is saved before it is published, so a crash never makes a minion run the job twice."""

    def __init__(
        self,
        batch: StoredBatch,
        save: Callable[[StoredBatch], Awaitable[object]],
        publish: Publish,
        connected: Callable[[], Set[str]],
        events: EventBus,
        clock: IReactorTime,
    ) -> None:
        self._batch = batch
        self._save = save
        self._publish = publish
        self._connected = connected
        self._events = events
        self._clock = clock
        self._log = ThrottledLog(clock, Logger())
        self._reconnecting_until = 0.0
        self._changed = False
        self._stopping = False
        self._asleep: Deferred[None] | None = None

    def allow_for_restart(self, started: float) -> None:
        self._reconnecting_until = started + RECONNECT_SECONDS
        self._batch.active = dict.fromkeys(self._batch.active, started)

    def record_return(self, minion: str, retcode: object) -> None:
        if self._batch.record_return(minion, retcode, self._clock.seconds()):
            self._changed = True
            self._wake()

    def halt(self, reason: str) -> None:
        self._batch.halt(reason)
        self._changed = True
        self._wake()

    def stop(self) -> None:
        """Leaves the rest to the next start."""
        self._stopping = True
        self._wake()

    async def run(self) -> None:
        while not self._stopping:
            try:
                if await self._advance():
                    return
            except (StorageError, LimitExceeded, OSError) as error:
                self._log.error("batch {jid} has to wait: {reason}", jid=self._batch.jid, reason=str(error))
                self._changed = True
                await self._sleep(RETRY_SECONDS)
            except TmasterError as error:
                self.halt(str(error))
            else:
                if not self._changed:
                    await self._sleep(self._seconds_to_next_step())

    async def _advance(self) -> bool:
        """True once the batch is over."""
        batch, now = self._batch, self._clock.seconds()
        window = self._next_window(now)
        if not (window or self._changed or batch.is_over):
            return False
        self._changed = False
        batch.begin(window, now)
        batch.last_progress = now
        is_over = batch.is_over
        try:
            await self._save(batch)
            if window and not batch.halted:
                await self._publish(batch, window)
            else:
                batch.put_back(window)
        except (TmasterError, OSError):
            batch.put_back(window)
            raise
        self._events.fire(f"salt/batch/{batch.jid}/progress", batch.progress_event())
        if is_over:
            self._events.fire(
                f"salt/batch/{batch.jid}/{'halted' if batch.halted else 'complete'}", batch.last_event(now)
            )
        return is_over

    def _next_window(self, now: float) -> list[str]:
        self._changed |= self._batch.give_up_on_overdue(now)
        candidates = iter(self._batch.pending)
        if now < self._reconnecting_until:
            candidates = filter(self._connected().__contains__, candidates)
        return list(islice(candidates, self._batch.free_slots(now)))

    def _seconds_to_next_step(self) -> float:
        now = self._clock.seconds()
        return max(min(self._batch.next_deadline() - now, 1 if now < self._reconnecting_until else RETRY_SECONDS), 0)

    async def _sleep(self, seconds: float) -> None:
        if self._stopping:
            return
        self._asleep = Deferred()
        alarm = self._clock.callLater(seconds, self._wake)
        await self._asleep
        if alarm.active():
            alarm.cancel()

    def _wake(self) -> None:
        asleep, self._asleep = self._asleep, None
        if asleep:
            asleep.callback(None)
