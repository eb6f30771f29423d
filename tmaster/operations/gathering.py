"""Waiting for a job's returns as Salt's client does: for as long as some minion says that it is still at work."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IReactorTime

from tmaster.auth import Operator
from tmaster.config.access import AccessConfig
from tmaster.errors import AuthorizationError, LimitExceeded
from tmaster.events import Event, EventBus, Origin
from tmaster.targeting.target import Target

from .orders import Gathered, Order
from .publishing import Publisher

OnReturn = Callable[[str, dict[str, Any]], object]


class _Returns:
    """One job's returns, from the bus."""

    def __init__(self, jid: str, clock: IReactorTime, on_return: OnReturn | None) -> None:
        self.received: dict[str, dict[str, Any]] = {}
        self.announced: set[str] = set()  # Minions below syndics.
        self.awaited: set[str] = set()
        self._jid = jid
        self._clock = clock
        self._on_return = on_return
        self._wake: Callable[[], None] | None = None

    def on_return(self, event: Event) -> None:
        minion = event.tag.rpartition("/")[2]
        if event.origin is not Origin.MINION and "return" in event.data and minion not in self.received:
            self.received[minion] = event.data
            self.awaited.discard(minion)
            if self._on_return:
                self._on_return(minion, event.data)
            if self._wake and not self.awaited:
                self._wake()

    def on_syndic_event(self, event: Event) -> None:
        if self._jid in event.tag.split("/") and isinstance(minions := event.data.get("minions"), list):
            self.announced.update(names := [name for name in minions if isinstance(name, str)])
            self.expect(names)

    def expect(self, minions: list[str]) -> None:
        self.awaited.update(minion for minion in minions if minion not in self.received)

    async def wait(self, seconds: float, *, until_complete: bool = True) -> None:
        if until_complete and not self.awaited:
            return
        over: Deferred[None] = Deferred()
        timer = self._clock.callLater(seconds, over.callback, None)
        # On the next turn, so that the caller does not run on inside somebody's event.
        self._wake = (lambda: timer.reset(0) if timer.active() else None) if until_complete else None
        try:
            await over
        finally:
            self._wake = None
            if timer.active():
                timer.cancel()


class Gatherer:
    def __init__(
        self,
        config: AccessConfig,
        publisher: Publisher,
        events: EventBus,
        clock: IReactorTime,
        new_jid: Callable[[], str],
        order_masters: bool,
    ) -> None:
        self.config = config
        self._order_masters = order_masters
        self._publisher = publisher
        self._events = events
        self._clock = clock
        self._new_jid = new_jid

    async def gather(
        self,
        operator: Operator,
        order: Order,
        timeout: float | None,
        gather_timeout: float | None,
        on_return: OnReturn | None,
    ) -> Gathered:
        timeout = self.config.timeout if timeout is None else timeout
        gather_timeout = self.config.gather_job_timeout if gather_timeout is None else gather_timeout
        jid = order.jid or self._new_jid()
        with self._listening(jid, on_return) as returns:
            sent = await self._publisher.publish(operator, dataclasses.replace(order, jid=jid, timeout=timeout))
            returns.expect(list(set(sent.minions).difference(sent.away)))
            if self._order_masters:
                await returns.wait(self.config.syndic_wait, until_complete=False)
            while returns.awaited:
                await returns.wait(timeout)
                if returns.awaited:
                    await self._drop_idle(operator, jid, returns, gather_timeout)
        minions = list(dict.fromkeys([*sent.minions, *sorted(returns.announced), *returns.received]))
        return Gathered(sent.jid, minions, sent.missing, returns.received)

    async def _drop_idle(self, operator: Operator, jid: str, returns: _Returns, seconds: float) -> None:
        """Asks the awaited minions whether they are running the job, and stops awaiting those that are not."""
        asked = sorted(returns.awaited)
        probe = Order(Target(asked, "list"), "saltutil.find_job", [jid], jid=self._new_jid(), timeout=seconds)
        idle = set(asked)

        def on_answer(minion: str, data: dict[str, Any]) -> None:
            if data["return"] and not data.get("retcode"):
                idle.discard(minion)

        # An empty answer may overtake the return itself, so the wait goes on for the returns, not for the answers.
        with self._listening(probe.jid, on_answer), contextlib.suppress(AuthorizationError, LimitExceeded):
            await self._publisher.publish(operator.as_master(), probe)
            await returns.wait(seconds)
        returns.awaited -= idle

    @contextlib.contextmanager
    def _listening(self, jid: str, on_return: OnReturn | None) -> Iterator[_Returns]:
        returns = _Returns(jid, self._clock, on_return)
        with contextlib.ExitStack() as subscriptions:
            subscriptions.callback(self._events.subscribe(returns.on_return, f"salt/job/{jid}/ret/"))
            if self._order_masters:
                subscriptions.callback(self._events.subscribe(returns.on_syndic_event, "syndic/"))
            yield returns
