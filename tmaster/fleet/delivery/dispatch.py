"""Where a job is handed over for delivery: it is refused with no trace, or it is recorded and sent."""

from collections.abc import Awaitable, Callable, Collection

from twisted.application.service import Service
from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from tmaster.config.pki import KeysConfig
from tmaster.errors import BadMessage, LimitExceeded
from tmaster.fleet.keys.directory import KeyDirectory
from tmaster.runtime.tasks import Tasks
from tmaster.runtime.waiters import Waiters
from tmaster.sansio.wire.job import Job

from . import narrowing
from .held import HeldJobs, hold_seconds
from .latecomers import Latecomers
from .proxies import Proxies
from .publisher import Delivery, Publisher

DRAINED_SECONDS = 3600  # For how long a job that comes during a drain is held.
# These concern the jobs that a drain waits for.
_ABOUT_RUNNING_JOBS = tuple(
    f"saltutil.{name}" for name in ("find_job", "running", "kill_job", "term_job", "signal_job")
)

Recorder = Callable[[], Awaitable[object]]


class Dispatcher(Service):
    name = "dispatcher"

    def __init__(
        self,
        config: KeysConfig,
        keys: KeyDirectory,
        proxies: Proxies,
        publisher: Publisher,
        held: HeldJobs,
        latecomers: Latecomers,
        tasks: Tasks,
        *,
        has_syndics: bool,
    ) -> None:
        self._config = config
        self._keys = keys
        self._proxies = proxies
        self._publisher = publisher
        self._held = held
        self._latecomers = latecomers
        self._tasks = tasks
        self._has_syndics = has_syndics
        self._under_way = 0
        self._idle = Waiters()

    def stopService(self) -> Deferred[None]:
        super().stopService()
        return self._idle.wait(unless=not self._under_way)

    def dispatch(
        self, job: Job, minions: Collection[str], record: Recorder, *, passes_drain: bool = False
    ) -> Deferred[None]:
        """`record` audits, caches and announces the job. It is called only after every check that may refuse it.

        Cancelling the result ends the caller's wait and nothing else, and a stop waits for the job.
        """
        if not self.running:
            raise LimitExceeded("the master is stopping")
        self._publisher.require_room(self._under_way + len(self._latecomers))
        seconds = hold_seconds(job, self._config.hold_seconds)
        if seconds and not self._have_keys(minions):
            raise BadMessage("a job for resources cannot be held")
        is_drained = self._held.is_paused and not (seconds or passes_drain or job.fun in _ABOUT_RUNNING_JOBS)
        if is_drained and self._have_keys(minions):
            minions, seconds = set(minions).difference(self.away(minions)), DRAINED_SECONDS
        result: Deferred[None] = Deferred()
        self._under_way += 1
        Deferred.fromCoroutine(self._record_and_send(job, minions, seconds, record)).addBoth(self._finish, result)
        return result

    def away(self, minions: Collection[str]) -> list[str]:
        """Those that are known to miss a job which is published now."""
        accepted = self._keys.accepted()
        return self._proxies.away(sorted((accepted & set(minions)) - self._latecomers.among(minions)))

    def kept_for(self, jid: str) -> set[str]:
        """The minions that have yet to be sent it."""
        return self._latecomers.owed(jid) | self._held.owed(jid)

    def about_to_get(self, jid: str) -> set[str]:
        """Those of them that are worth waiting for."""
        held = self._held.owed(jid)
        return self._latecomers.owed(jid) | held.difference(self.away(held))

    def drained(self, jid: str) -> list[str]:
        return sorted(self._held.owed(jid)) if self._held.is_paused else []

    async def withdraw(self, jid: str) -> bool:
        was_kept = self._latecomers.withdraw(jid)
        return await self._held.cancel(jid) or was_kept

    def _have_keys(self, minions: Collection[str]) -> bool:
        """Resources have none."""
        accepted, unusable = self._keys.accepted(), self._keys.unusable()
        return all(minion in accepted or minion in unusable for minion in minions)

    async def _record_and_send(self, job: Job, minions: Collection[str], seconds: float, record: Recorder) -> None:
        if seconds and minions:
            await self._held.hold(job, minions, seconds, record)
            if self._has_syndics and (for_lower_masters := narrowing.without(job, minions)):
                self._publisher.send(Delivery(for_lower_masters, set()), has_room=True)
        else:
            await record()
            late = self._latecomers.among(minions) if self._have_keys(minions) else set()
            self._publisher.send(_for_the_rest(job, set(minions) - late, late, self._has_syndics), has_room=True)
            if late:
                self._latecomers.keep(job, late)
            await self._publisher.when_shared()

    def _finish(self, failure: Failure | None, result: Deferred[None]) -> None:
        self._under_way -= 1
        if not result.called:
            result.errback(failure) if failure else result.callback(None)
        elif failure:  # The caller has left.
            self._tasks.report(failure, "publish")
        if not self._under_way:
            self._idle.release()


def _for_the_rest(job: Job, rest: set[str], late: set[str], has_syndics: bool) -> Delivery:
    if not late:
        return Delivery(job, rest)
    narrowed = narrowing.without(job, late) if has_syndics or not narrowing.is_by_id(job) else None
    return Delivery(narrowed, rest) if narrowed else Delivery(job, rest, exclusive=True)
