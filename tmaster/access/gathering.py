"""Waiting for a job's returns as Salt's client does: for as long as some minion says that it is still at work."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from tmaster.access.auth import Operator
from tmaster.config.access import AccessConfig
from tmaster.errors import AuthorizationError, LimitExceeded
from tmaster.fleet.events import BusEvent, EventBus
from tmaster.fleet.jobs.waiting import OnReturn, ReturnWaiter, Watch
from tmaster.sansio.targeting.target import Target

from .orders import Gathered, JobRequest
from .publishing import JobSubmitter


class Gatherer:
    def __init__(
        self,
        config: AccessConfig,
        publisher: JobSubmitter,
        events: EventBus,
        waiter: ReturnWaiter,
        new_jid: Callable[[], str],
        order_masters: bool,
    ) -> None:
        self.config = config
        self._order_masters = order_masters
        self._publisher = publisher
        self._events = events
        self._waiter = waiter
        self._new_jid = new_jid

    async def gather(
        self,
        operator: Operator,
        order: JobRequest,
        timeout: float | None,
        gather_timeout: float | None,
        on_return: OnReturn | None,
    ) -> Gathered:
        timeout = self.config.timeout if timeout is None else timeout
        gather_timeout = self.config.gather_job_timeout if gather_timeout is None else gather_timeout
        jid = order.jid or self._new_jid()
        with self._waiter.watching(jid, on_return) as watch, self._below_syndics(jid, watch) as announced:
            sent = await self._publisher.publish(operator, dataclasses.replace(order, jid=jid, timeout=timeout))
            watch.expect(set(sent.minions).difference(sent.away))
            if self._order_masters:
                await watch.wait(self.config.syndic_wait, until_complete=False)
            await watch.wait(timeout)
            while watch.awaited and not watch.is_abandoned:
                await self._drop_idle(operator, jid, watch, gather_timeout)
                await watch.wait(timeout)
        minions = list(dict.fromkeys([*sent.minions, *sorted(announced), *watch.received]))
        return Gathered(sent.jid, minions, sent.missing, watch.received, sent.away)

    async def _drop_idle(self, operator: Operator, jid: str, watch: Watch, seconds: float) -> None:
        """Asks the awaited minions whether they are running the job, and stops awaiting those that are not."""
        asked = sorted(watch.awaited)
        probe = JobRequest(Target(asked, "list"), "saltutil.find_job", [jid], jid=self._new_jid(), timeout=seconds)
        idle = set(asked)

        def on_answer(minion: str, data: dict[str, Any]) -> None:
            if data["return"] and not data.get("retcode"):
                idle.discard(minion)

        # An empty answer may overtake the return itself, so the wait goes on for the returns, not for the answers.
        with contextlib.suppress(AuthorizationError, LimitExceeded), self._waiter.watching(probe.jid, on_answer):
            await self._publisher.publish(operator.as_master(), probe)
            await watch.wait(seconds)
        watch.awaited -= idle

    @contextlib.contextmanager
    def _below_syndics(self, jid: str, watch: Watch) -> Iterator[set[str]]:
        """The minions that syndics name for the job, which are then awaited too."""
        announced: set[str] = set()

        def hear(event: BusEvent) -> None:
            if jid in event.tag.split("/") and isinstance(minions := event.data.get("minions"), list):
                announced.update(names := [name for name in minions if isinstance(name, str)])
                watch.expect(names)

        with contextlib.ExitStack() as subscription:
            if self._order_masters:
                subscription.callback(self._events.subscribe(hear, "syndic/"))
            yield announced
