"""Publishes a job and awaits its returns as Salt's client does: for as long as a minion says that it is at work."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator

from twisted.internet.interfaces import IReactorTime

from tmaster.access.auth import Operator
from tmaster.config.access import AccessConfig
from tmaster.errors import AuthorizationError, LimitExceeded, StorageError
from tmaster.fleet.events import BusEvent, EventBus
from tmaster.fleet.jobs.waiting import OnReturn, ReturnWaiter, Watch
from tmaster.sansio.find_job import FIND_JOB, FindJobWaiter
from tmaster.sansio.targeting.target import Target
from tmaster.sansio.wire.fields import Load

from .orders import Gathered, JobRequest, PublishedJob
from .publishing import JobSubmitter

PASSING_FAULTS = (LimitExceeded, StorageError, OSError)  # Nothing was sent, and a later try may work.


@dataclasses.dataclass(frozen=True)
class Follower:
    """Does the I/O for a `FindJobWaiter`. Its user tells the waiter whom to expect, and who has returned."""

    waiter: FindJobWaiter
    watch: Watch
    _operator: Operator
    _submitter: JobSubmitter
    _new_jid: Callable[[], str]
    _clock: IReactorTime

    async def publish(self, order: JobRequest, on_return: OnReturn) -> PublishedJob:
        order = dataclasses.replace(order, jid=order.jid or self._new_jid(), timeout=self.waiter.timeout)
        self.watch.listen(order.jid, on_return)
        return await self._submitter.publish(self._operator, order)

    async def wait(self, until: float, on_silent: Callable[[str], object] = lambda minion: None) -> None:
        """Until then at most, or until the watch is woken. Raises AuthorizationError if `find_job` is blacklisted."""
        await self.watch.sleep_until(min(until, self.waiter.deadline))
        if self.watch.is_abandoned:
            return
        due = self.waiter.check(self._clock.seconds())
        self.watch.ignore(*due.stale)
        for minion in due.silent:
            on_silent(minion)
        for jid, minions in due.questions.items():
            await self._ask(jid, minions)

    async def _ask(self, jid: str, minions: list[str]) -> None:
        if unsent := self._submitter.about_to_get(jid).intersection(minions):
            self.waiter.could_not_ask(unsent, self._clock.seconds())
            if not (minions := [minion for minion in minions if minion not in unsent]):
                return
        target, seconds = Target(minions, "list"), self.waiter.gather_timeout
        question = JobRequest(target, FIND_JOB, [jid], jid=self._new_jid(), timeout=seconds)
        self.watch.listen(question.jid, lambda minion, data: self.waiter.answered(minion, data, self._clock.seconds()))
        try:
            await self._submitter.publish(self._operator.as_master(), question)
        except PASSING_FAULTS:
            self.waiter.could_not_ask(minions, self._clock.seconds())
            self.watch.ignore(question.jid)
        else:
            self.waiter.asked(question.jid, self._clock.seconds())


class Gatherer:
    def __init__(
        self,
        config: AccessConfig,
        submitter: JobSubmitter,
        events: EventBus,
        returns: ReturnWaiter,
        new_jid: Callable[[], str],
        order_masters: bool,
        clock: IReactorTime,
    ) -> None:
        self._config = config
        self._order_masters = order_masters
        self._submitter = submitter
        self._events = events
        self._returns = returns
        self._new_jid = new_jid
        self._clock = clock

    def reconfigure(self, config: AccessConfig) -> None:
        self._config = config

    @contextlib.contextmanager
    def following(
        self, operator: Operator, timeout: float | None, gather_timeout: float | None, tries: int = 1
    ) -> Iterator[Follower]:
        waiter = FindJobWaiter(
            self._config.timeout if timeout is None else timeout,
            self._config.gather_job_timeout if gather_timeout is None else gather_timeout,
            tries,
        )
        with self._returns.watching() as watch:
            yield Follower(waiter, watch, operator, self._submitter, self._new_jid, self._clock)

    async def gather(
        self,
        operator: Operator,
        order: JobRequest,
        timeout: float | None,
        gather_timeout: float | None,
        on_return: OnReturn | None,
    ) -> Gathered:
        jid = order.jid or self._new_jid()
        returns: dict[str, Load] = {}
        below_syndics: set[str] = set()
        open_until = self._clock.seconds() + (self._config.syndic_wait if self._order_masters else 0)

        def expect(minions: set[str]) -> None:
            follower.waiter.expect(jid, minions.difference(returns), max(self._clock.seconds(), open_until))

        def hear_return(minion: str, data: Load) -> None:
            if minion not in returns:
                returns[minion] = data
                follower.waiter.returned(minion)
                if on_return:
                    on_return(minion, data)
                if not follower.waiter.awaited:
                    follower.watch.wake()

        def hear_syndic(event: BusEvent) -> None:
            if jid in event.tag.split("/") and isinstance(minions := event.data.get("minions"), list):
                below_syndics.update(names := {name for name in minions if isinstance(name, str)})
                expect(names)

        with self.following(operator, timeout, gather_timeout) as follower, contextlib.ExitStack() as subscription:
            if self._order_masters:
                subscription.callback(self._events.subscribe(hear_syndic, "syndic/"))
            sent = await follower.publish(dataclasses.replace(order, jid=jid), hear_return)
            expect(set(sent.minions).difference(sent.away))
            while not follower.watch.is_abandoned:
                is_open = self._order_masters and self._clock.seconds() < open_until
                if not (is_open or follower.waiter.awaited):
                    break
                with contextlib.suppress(AuthorizationError):  # Those who cannot be asked then count as silent.
                    await follower.wait(open_until if is_open else math.inf)
        minions = list(dict.fromkeys([*sent.minions, *sorted(below_syndics), *returns]))
        return Gathered(sent.jid, minions, sent.missing, returns, sent.away)
