"""Cancels a job that is no run: on the minions that are at work, for those that it is held for, or in the master."""

from collections.abc import Awaitable, Callable
from typing import Any

from tmaster.access import JobRequest, Operations
from tmaster.access.audit import AuditLog
from tmaster.access.operator import Operator
from tmaster.errors import AuthorizationError
from tmaster.fleet.events import EventBus
from tmaster.fleet.jobs.cache import JobCache
from tmaster.fleet.jobs.returns import Returns
from tmaster.sansio.acl import Invocation
from tmaster.sansio.returns import Return
from tmaster.sansio.targeting import Target
from tmaster.sansio.verdict import retcode_of

from .jobs import KILL_JOB

KILLED = 137  # As a shell reports SIGKILL.


class JobCanceller:
    def __init__(
        self,
        operations: Operations,
        cache: JobCache,
        returns: Returns,
        cancel_held: Callable[[str], Awaitable[bool]],
        events: EventBus,
        audit: AuditLog,
    ) -> None:
        self._operations = operations
        self._cache = cache
        self._returns = returns
        self._cancel_held = cancel_held
        self._events = events
        self._audit = audit

    async def cancel(self, operator: Operator, jid: str) -> dict[str, Any] | None:
        """Where it was `killed`, who gave `no_answer`, and whether it `was_held`. None if there is no such job."""
        operations, words = self._operations, f"Cancelled by {operator.name}."
        if running := operations.running_function(jid):
            self._require(operator, jid, operator.rights.allows_function(*running))
            operations.cancel_function(jid, words)
            return {"killed": ["the master"], "no_answer": [], "was_held": False}
        job = await self._cache.load(jid)
        may_unhold = operator.rights.allows_function("runner", Invocation("held.cancel", [jid]))
        if job is None:  # A held job may outlast its place in the job cache.
            was_held = may_unhold and await self._cancel_held(jid)
            self._require(operator, jid, True) if was_held else None
            return {"killed": [], "no_answer": [], "was_held": True} if was_held else None
        again = JobRequest(Target(job.minions, "list"), job.load.get("fun", ""), job.load.get("arg") or [])
        may_start = await operations.allows(operator, again)
        self._require(operator, jid, may_start or may_unhold)
        was_held, killed, silent = await self._cancel_held(jid), [], []
        returned = set(await self._cache.returned(jid))
        if may_start and (owing := [minion for minion in job.minions if minion not in returned]):
            found = await operations.gather(operator.as_master(), JobRequest(Target(owing, "list"), KILL_JOB, [jid]))
            silent = found.silent
            for minion, answer in sorted(found.returns.items()):
                if answer.get("return") and not retcode_of(answer):
                    await self._record(jid, minion, {"fun": again.fun, "fun_args": again.arg, "return": words})
                    killed.append(minion)
        facts = {"killed": killed, "no_answer": silent, "was_held": was_held}
        self._events.fire(f"salt/job/{jid}/cancelled", {"jid": jid, "by": operator.name, **facts})
        return facts

    def _require(self, operator: Operator, jid: str, is_allowed: bool) -> None:
        if not is_allowed:
            self._audit.refused(operator, "cancel", reason := "cancelling a job takes the right to start it", jid=jid)
            raise AuthorizationError(reason)
        self._audit.allowed(operator, "cancel", jid=jid)

    async def _record(self, jid: str, minion: str, load: dict[str, Any]) -> None:
        """A job that was killed never returns, so the master says in its place what became of it."""
        outcome = {"jid": jid, "id": minion, "retcode": KILLED, "success": False}
        await self._returns.receive(Return.of(jid, minion, load | outcome))
