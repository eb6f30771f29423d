"""What operators do to runs and jobs. Steering one takes the right to start it; looking takes that, or `@jobs`."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

from twisted.internet.defer import CancelledError

from tmaster.access import JobRequest
from tmaster.access.audit import AuditLog
from tmaster.access.masking import masked
from tmaster.access.operator import Operator
from tmaster.errors import AuthorizationError, BadMessage, StorageError, TmasterError
from tmaster.sansio.acl import Invocation, invocations
from tmaster.sansio.runs.sweep import Pace
from tmaster.sansio.runs.view import news_of, summary_of, view_of
from tmaster.sansio.targeting import Target

from .cancelling import JobCanceller
from .context import Surroundings, stored_operator
from .jobs import rollout_order
from .log import RunLog
from .results import result_of_run, step_results
from .service import Runs

ACTIONS = ("pause", "resume", "approve", "cancel", "halt")  # `halt` cancels, and lets what is at work finish.
MAX_WAIT_SECONDS = 30


class NoSuchRun(TmasterError):
    """There is none with that jid, or the operator may not see it."""


class WrongMoment(TmasterError):
    """The run is not in a state for that."""


class RunControl:
    def __init__(self, runs: Runs, parts: Surroundings, canceller: JobCanceller, audit: AuditLog) -> None:
        self._runs = runs
        self._parts = parts
        self._canceller = canceller
        self._audit = audit

    async def roll_out(self, operator: Operator, order: JobRequest, pace: Pace) -> str | None:
        """The jid, or None if no minion matches."""
        if isinstance(metadata := order.extras.get("metadata"), dict) and metadata.get("hold"):
            raise BadMessage("a batch cannot be held: returning minions would run it all at once")
        operations, target = self._parts.operations, order.target
        for each in _jobs_of(order, pace):
            await operations.authorize(operator, each)
        if not (await operations.visible_targets(operator.as_master(), order)).minions and not self._parts.has_syndics:
            return None
        job: dict[str, Any] = {
            "tgt": target.to_wire(),
            "tgt_type": target.kind,
            "delimiter": target.delimiter,
            "fun": order.fun,
        }
        job |= {"arg": order.arg, "ret": order.ret, "extras": dict(order.extras), "timeout": order.timeout}
        spec = {"jid": self._parts.cache.new_jid(), "kind": "rollout", "fun": order.fun, **stored_operator(operator)}
        spec |= {"shown_args": masked(order.arg), "target": job["tgt"], "job": job, "pace": dataclasses.asdict(pace)}
        log = await self._runs.start(spec | {"test": False, "failhard": False})
        facts = {"target": job["tgt"], "target_type": target.kind, "jid": log.jid}
        self._audit.allowed(operator, "rollout", invocations(order.fun, order.arg), **facts)
        return log.jid

    async def open_runs(self, operator: Operator) -> list[dict[str, Any]]:
        found = []
        for jid in await self._runs.open_jids():
            with contextlib.suppress(
                StorageError
            ):  # One damaged log must not hide the rest. The master's log names it.
                found.append(await self.summary(operator, jid))
        return list(filter(None, found))

    async def summary(self, operator: Operator, jid: str) -> dict[str, Any] | None:
        try:
            return summary_of((await self._visible(operator, jid)).state)
        except NoSuchRun:
            return None

    async def show(self, operator: Operator, jid: str, *, with_result: bool = False) -> dict[str, Any]:
        log = await self._visible(operator, jid)
        view = view_of(log.state) | {"position": log.end, "may_steer": await self._may_start(operator, log)}
        if with_result and log.state.spec["kind"] == "orchestration":
            view["result"] = await result_of_run(log)
        return view

    async def step(self, operator: Operator, jid: str, index: int) -> dict[str, Any] | None:
        """Its result as Salt gives it, once it has ended."""
        log = await self._visible(operator, jid)
        if not 0 <= index < len(log.state.steps):
            raise NoSuchRun(f"the run {jid} has no step {index}")
        return (await step_results(log, index)).get(index)

    async def follow(self, operator: Operator, jid: str, position: int, seconds: float) -> dict[str, Any]:
        """The `news` from that position on. If there are none yet, it waits for some."""
        log = await self._visible(operator, jid)
        if not 0 <= position <= log.end:
            raise BadMessage("the position is not one of this run's")
        if position == log.end and not log.state.is_over and seconds > 0:
            with contextlib.suppress(CancelledError):  # The master stops, and the caller will ask again.
                await self._runs.changed(log, min(seconds, 1 if self._parts.is_shared else MAX_WAIT_SECONDS))
        entries, position = await log.page(position) if position < log.end else ([], position)
        if position > log.end:
            await log.catch_up()
        news = [found for entry in entries if (found := news_of(log.state, entry))]
        is_over = log.state.is_over and position == log.end
        return summary_of(log.state) | {
            "news": news,
            "position": position,
            "is_over": is_over,
            "is_current": position == log.end,
        }

    async def steer(self, operator: Operator, action: str, jid: str) -> dict[str, Any]:
        """`cancel` also takes an ordinary job."""
        if action not in ACTIONS:
            raise BadMessage(f"the action is none of {', '.join(ACTIONS)}")
        if (log := await self._runs.find(jid)) is None:
            if action == "cancel" and (cancelled := await self._canceller.cancel(operator, jid)) is not None:
                return {"jid": jid, "kind": "job", "status": "cancelled", **cancelled}
            raise NoSuchRun(f"there is no {'job' if action == 'cancel' else 'orchestration or rollout'} {jid[:50]!r}")
        if not await self._may_start(operator, log):
            self._audit.refused(operator, action, reason := "steering a run takes the right to start it", jid=jid)
            raise AuthorizationError(reason)
        if objection := _objection(log, action):
            raise WrongMoment(f"the run {jid} {objection}")
        self._audit.allowed(operator, action, jid=jid)
        await self._apply(log, action, operator.name)
        return summary_of(log.state)

    async def _apply(self, log: RunLog, action: str, user: str) -> None:
        """To the runs that it has under way too."""
        state = log.state

        def entries() -> list[dict[str, Any]]:
            if _objection(log, action):
                return []
            if action == "approve" and (awaited := state.awaited_approval()):
                return [{"is": "approved", "by": user, "step": awaited[0], "stage": awaited[1]}]
            return [
                {"is": "paused", "by": user}
                if action == "pause"
                else {"is": "cancelled", "by": user, "kill": action == "cancel"}
            ]

        nested = [
            one.jid for step, one in zip(state.steps, state.progress, strict=True) if one.is_running and step.is_nested
        ]
        await (self._runs.resume(log, user) if action == "resume" else log.append(entries))
        for jid in nested:
            if (child := await self._runs.find(jid)) and not child.state.is_over:
                await self._apply(child, action, user)

    async def _visible(self, operator: Operator, jid: str) -> RunLog:
        log = await self._runs.find(jid)
        if log is not None:
            view = await self._parts.operations.view(operator)
            if view.sees_job(log.state.spec["user"]) or await self._may_start(operator, log):
                return log
        raise NoSuchRun(f"there is no orchestration or rollout {jid[:50]!r}")

    async def _may_start(self, operator: Operator, log: RunLog) -> bool:
        spec = log.state.spec
        if spec["kind"] == "orchestration":
            return operator.rights.allows_function("runner", Invocation(spec["fun"].partition(".")[2], *spec["asked"]))
        return all(
            [
                await self._parts.operations.allows(operator, job)
                for job in _jobs_of(rollout_order(spec), Pace(**spec["pace"]))
            ]
        )


def _jobs_of(order: JobRequest, pace: Pace) -> list[JobRequest]:
    target: Target = order.target
    health = [JobRequest(target, pace.health[0], list(pace.health[1:]))] if pace.health else []
    return [order, JobRequest(target, "test.ping"), *health]


def _objection(log: RunLog, action: str) -> str:
    state = log.state
    if action == "resume":
        can_resume = state.is_paused or (state.is_over and not state.has_succeeded)
        return "" if can_resume else "has succeeded" if state.is_over else "is not paused"
    if state.is_over:
        return "has ended"
    if action == "approve":
        return "" if state.awaited_approval() else "awaits no approval"
    return "is being cancelled" if state.cancelled and (action != "cancel" or state.cancelled["kill"]) else ""


def pace_of(given: Mapping[str, Any]) -> Pace:
    try:
        return Pace.from_request(given)
    except ValueError as error:
        raise BadMessage(str(error)) from None
