"""`MasterService.runs`: orchestrations and rollouts."""

from typing import Any

from twisted.internet.defer import Deferred

from tmaster.access import Operations
from tmaster.access.operator import Operator
from tmaster.automation.runs.control import MAX_WAIT_SECONDS, RunControl, pace_of
from tmaster.client import CallFailed, NoMinions, Order, Rollout

from .jobs import NO_MATCH, job_request
from .lifetime import Lifetime


class Runs:
    """A run outlasts the master. Starting one gives its jid, once it is stored."""

    def __init__(self, lifetime: Lifetime, operations: Operations, control: RunControl, operator: Operator) -> None:
        self._lifetime = lifetime
        self._operations = operations
        self._control = control
        self._operator = operator

    def orchestrate(self, mods: str | list[str], /, **kwargs: Any) -> Deferred[str]:
        """The keywords are those of `state.orchestrate`."""

        async def start() -> str:
            started = self._operations.start_function("runner", self._operator, "state.orchestrate", [mods], kwargs)
            if (refusal := await started.under_way()) and not refusal.success:
                raise CallFailed(str(refusal.value), refusal.value)
            return started.jid

        return self._lifetime.call(start)

    def roll_out(self, order: Order, rollout: Rollout) -> Deferred[str]:
        async def start() -> str:
            if jid := await self._control.roll_out(self._operator, job_request(order), pace_of(rollout.to_wire())):
                return jid
            raise NoMinions(NO_MATCH)

        return self._lifetime.call(start)

    def open(self) -> Deferred[list[dict[str, Any]]]:
        return self._lifetime.call(lambda: self._control.open_runs(self._operator))

    def show(self, jid: str) -> Deferred[dict[str, Any]]:
        """Its status and its steps, and an orchestration's `result` so far."""
        return self._lifetime.call(lambda: self._control.show(self._operator, jid, with_result=True))

    def wait(self, jid: str) -> Deferred[dict[str, Any]]:
        """The same, once it has ended."""

        async def wait() -> dict[str, Any]:
            found = await self._control.show(self._operator, jid)
            while not found["is_over"]:
                found = await self._control.follow(self._operator, jid, found["position"], MAX_WAIT_SECONDS)
            return await self._control.show(self._operator, jid, with_result=True)

        return self._lifetime.call(wait)

    def steer(self, jid: str, action: str) -> Deferred[dict[str, Any]]:
        """`pause`, `resume`, `approve`, `halt` or `cancel`. The last also takes an ordinary job."""
        return self._lifetime.call(lambda: self._control.steer(self._operator, action, jid))
