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
from .proxies import Proxies
from .publisher import Delivery, Publisher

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
        tasks: Tasks,
        *,
        has_syndics: bool,
    ) -> None:
        self._config = config
        self._keys = keys
        self._proxies = proxies
        self._publisher = publisher
        self._held = held
        self._tasks = tasks
        self._has_syndics = has_syndics
        self._under_way = 0
        self._idle = Waiters()

    def stopService(self) -> Deferred[None]:
        super().stopService()
        return self._idle.wait(unless=not self._under_way)

    def dispatch(self, job: Job, minions: Collection[str], record: Recorder) -> Deferred[None]:
        """`record` audits, caches and announces the job. It is called only after every check that may refuse it.

        Cancelling the result ends the caller's wait and nothing else, and a stop waits for the job.
        """
        if not self.running:
            raise LimitExceeded("the master is stopping")
        self._publisher.require_room(self._under_way)
        seconds = hold_seconds(job, self._config.hold_seconds)
        if seconds and set(minions) - self._keys.accepted() - self._keys.unusable():
            raise BadMessage("a job for resources cannot be held")
        result: Deferred[None] = Deferred()
        self._under_way += 1
        Deferred.fromCoroutine(self._record_and_send(job, minions, seconds, record)).addBoth(self._finish, result)
        return result

    def away(self, minions: Collection[str]) -> list[str]:
        """Those that are known to miss a job which is published now."""
        accepted = self._keys.accepted()
        return self._proxies.away(minion for minion in minions if minion in accepted)

    async def _record_and_send(self, job: Job, minions: Collection[str], seconds: float, record: Recorder) -> None:
        if seconds and minions:
            await self._held.hold(job, minions, seconds, record)
            if self._has_syndics and (for_lower_masters := narrowing.without(job, minions)):
                self._publisher.send(Delivery(for_lower_masters, set()), has_room=True)
        else:
            await record()
            self._publisher.send(Delivery(job, set(minions)), has_room=True)
            await self._publisher.when_shared()

    def _finish(self, failure: Failure | None, result: Deferred[None]) -> None:
        self._under_way -= 1
        if not result.called:
            result.errback(failure) if failure else result.callback(None)
        elif failure:  # The caller has left.
            self._tasks.report(failure, "publish")
        if not self._under_way:
            self._idle.release()
