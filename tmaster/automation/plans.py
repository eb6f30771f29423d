"""Carries out a `Plan` on the master. The plan decides; this does what it says, and tells it what came.

Each turn begins the plan's next step, stores the plan, publishes the step, and waits for something to change. So a
crash can leave a step stored and not sent, but never the reverse. When the plan is resumed, the minions of such a step
say that they are not at work, and count as silent.

A publish that fails was not sent. If the fault may pass, the step is tried again. A refusal halts the plan, and so does
a refusal of `find_job`, without which nobody can tell that a slot is free.
"""

import dataclasses
from collections.abc import Awaitable, Callable, Set

from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from tmaster.access import JobRequest
from tmaster.access.gathering import PASSING_FAULTS, Follower
from tmaster.errors import TmasterError
from tmaster.runtime.logs import ThrottledLog
from tmaster.sansio.find_job import RECONNECT_SECONDS
from tmaster.sansio.plan import Plan
from tmaster.sansio.targeting import Target
from tmaster.sansio.verdict import retcode_of
from tmaster.sansio.wire.fields import Load

RETRY_SECONDS = 5
_PRESENCE_SECONDS = 1


class PlanRunner:
    """Each step is `order` with a list for its target. If `order` has no jid, each step gets one of its own.

    `on_end` gets each minion as it ends, with its return's event or None. Without `store` a plan dies with its caller.
    """

    def __init__(
        self,
        plan: Plan,
        order: JobRequest,
        follower: Follower,
        clock: IReactorTime,
        *,
        on_end: Callable[[str, Load | None], object] = lambda minion, data: None,
        store: Callable[[], Awaitable[object]] | None = None,
    ) -> None:
        self._plan = plan
        self._order = order
        self._follower = follower
        self._clock = clock
        self._on_end = on_end
        self._store = store
        self._log = ThrottledLog(clock, Logger())
        self._is_stored = False
        self._connected: Callable[[], Set[str]] = set
        self._reconnecting_until = 0.0
        self.refusal: TmasterError | None = None

    def allow_for_restart(self, started: float, connected: Callable[[], Set[str]]) -> None:
        """For a while, only minions that are back get the job, since the others would miss it."""
        self._reconnecting_until, self._connected = started + RECONNECT_SECONDS, connected

    def halt(self, reason: str) -> None:
        self._plan.halt(reason)
        self._changed()

    def hold(self, is_paused: bool) -> None:
        if is_paused != self._plan.is_paused:
            self._plan.is_paused = is_paused
            self._changed()

    def stop(self) -> None:
        """`run` ends soon, and leaves the plan as it is stored."""
        self._follower.watch.abandon()

    async def run(self) -> None:
        plan, watch = self._plan, self._follower.watch
        if plan.active:
            self._follower.waiter.expect(self._order.jid, plan.active, self._clock.seconds())
            await watch.catch_up(self._order.jid, self._end)
        while not watch.is_abandoned:
            try:
                next_turn = await self._take_turn()
                if plan.is_over and self._is_stored:
                    return
                await self._follower.wait(next_turn, lambda minion: self._end(minion, None))
            except PASSING_FAULTS:
                raise
            except TmasterError as error:
                self.refusal = self.refusal or error
                self.halt(str(error))

    async def _take_turn(self) -> float:
        """Gives the time of the next."""
        plan, now = self._plan, self._clock.seconds()
        is_reconnecting = now < self._reconnecting_until
        step = plan.begin(now, self._connected() if is_reconnecting else None)
        try:
            if step or not self._is_stored:
                self._is_stored = True  # First, so that a change during the write counts.
                if self._store:
                    await self._store()
            if step and not (plan.halted or plan.is_paused):
                await self._publish(step)
                step = []
        except PASSING_FAULTS as error:
            if not (self._store or plan.ended or len(plan.active) > len(step)):
                raise  # Nothing has happened yet, so the caller can simply be told.
            self._log.error("a batch of {fun!r} has to wait: {reason}", fun=self._order.fun, reason=str(error))
            self._is_stored = False
            return self._clock.seconds() + RETRY_SECONDS
        finally:
            plan.put_back(step)
        return min(plan.deadline, now + _PRESENCE_SECONDS) if is_reconnecting else plan.deadline

    async def _publish(self, step: list[str]) -> None:
        sent = await self._follower.publish(dataclasses.replace(self._order, target=Target(step, "list")), self._end)
        if sent.jid is None:  # Their keys have gone.
            for minion in step:
                self._end(minion, None)
        else:  # Also those that seem away or unknown. They may be reconnecting, or below a syndic.
            self._follower.waiter.expect(sent.jid, self._plan.active.keys() & step, self._clock.seconds())

    def _end(self, minion: str, data: Load | None) -> None:
        if minion in self._plan.active:
            self._follower.waiter.returned(minion)
            self._plan.end(minion, None if data is None else retcode_of(data), self._clock.seconds())
            self._on_end(minion, data)
            self._changed()

    def _changed(self) -> None:
        self._is_stored = False
        self._follower.watch.wake()
