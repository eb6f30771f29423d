"""Takes a job through its minions in batches or stages. `plans.py` runs each stage, as it runs Salt's own batches."""

import dataclasses
import random
from typing import Any

from twisted.internet.defer import CancelledError, Deferred

from tmaster.access import JobRequest
from tmaster.sansio.plan import TOO_MANY_FAILURES, TRIES, Plan
from tmaster.sansio.runs.sweep import SILENT, UNKNOWN, Pace, Sweep
from tmaster.sansio.targeting import Target
from tmaster.sansio.verdict import retcode_of
from tmaster.sansio.wire.fields import Load

from ..plans import PlanRunner
from .context import RunContext


async def roll_call(run: RunContext, order: JobRequest) -> tuple[list[str], dict[str, str]]:
    """Who answers a ping, and why the others do not. So minions match the target themselves, as without a batch."""
    operations, ping = run.parts.operations, JobRequest(order.target, "test.ping")
    if run.reconnecting_since is not None:
        await run.until_back((await operations.visible_targets(run.operator, ping)).minions)
    pinged = await run.patiently(lambda: operations.gather(run.operator, ping, order.timeout))
    absent = dict.fromkeys(pinged.silent, "silent") | dict.fromkeys(pinged.away, "away")
    absent |= dict.fromkeys(pinged.missing, "unknown")
    absent = {name: why for name, why in absent.items() if name not in pinged.returns and not run.parts.is_syndic(name)}
    return sorted(pinged.returns), absent


async def subset_of(run: RunContext, order: JobRequest, size: int) -> Target:
    present, _ = await roll_call(run, order)
    return Target(sorted(random.sample(present, min(size, len(present)))), "list")


class Sweeper:
    """`order` has the jid that all waves share."""

    def __init__(self, run: RunContext, step: int, order: JobRequest, pace: Pace) -> None:
        self._run = run
        self._step = step
        self._order = dataclasses.replace(order, whole_target=order.target)
        self._pace = pace
        self._progress = run.state.progress[step]
        self._news: list[dict[str, Any]] = []  # Returns that are not yet in the log.
        self._in_doubt: set[str] = set()  # At work when the last executor stopped.

    async def run(self) -> Sweep:
        run, pace = self._run, self._pace
        if self._progress.sweep is None:
            present, absent = await roll_call(run, self._order)
            await self._record("targeted", stages=pace.stages(present), absent=absent)
        sweep = self._progress.sweep
        assert sweep is not None
        await self._recover(sweep)
        for stage in (number for number in range(len(sweep.stages)) if number not in sweep.passed):
            if stage and len(sweep.pending(stage)) == len(sweep.stages[stage]):
                await self._gate(sweep, stage)
            await self._run_stage(sweep, stage)
            if not (sweep.halted or run.state.cancelled) and pace.health:
                await self._check_health(sweep, stage)
            if sweep.halted or run.state.cancelled:
                break
            await self._record("passed", stage=stage, stages_in_all=len(sweep.stages))
        return sweep

    async def _record(self, kind: str, **facts: Any) -> None:
        await self._run.record({"is": kind, "step": self._step, **facts})

    async def _recover(self, sweep: Sweep) -> None:
        """A job is in the cache, with its minions, before it is sent. So who is not there has not had it."""
        run, order = self._run, self._order
        job = await run.patiently(lambda: run.parts.cache.load(order.jid))
        unsent = sweep.active.difference(job.minions if job else ())
        if unsent and run.surely_cached(self._progress.attempt_began) and not run.parts.has_syndics:
            await self._record("put_back", minions=sorted(unsent))
        self._in_doubt = set(sweep.active)
        if job is None:
            await run.patiently(lambda: run.parts.operations.announce(run.operator_for(order.jid), order))

    async def _gate(self, sweep: Sweep, stage: int) -> None:
        await self._run.until(lambda: False, sweep.passed_at + self._pace.pause)
        if self._pace.approve and stage not in sweep.approved and not self._run.state.cancelled:
            if sweep.awaited_approval != stage:
                await self._record("awaiting", stage=stage, stages_in_all=len(sweep.stages))
            await self._run.until(lambda: stage in sweep.approved)

    async def _run_stage(self, sweep: Sweep, stage: int) -> None:
        run, pace, order = self._run, self._pace, self._order
        allowed = pace.failures_allowed(sweep.total) - len(sweep.failures)
        plan = Plan(sweep.pending(stage), pace.width(sweep.total), 0 if pace.has_stages else pace.pause, allowed)
        plan.active = dict.fromkeys(sweep.active, run.parts.clock.seconds())
        plan.halted = sweep.halted

        async def store() -> None:
            news, self._news = self._news, []
            known = sweep.active.difference(entry["minion"] for entry in news)
            changes = {"put_back": known - plan.active.keys(), "wave": plan.active.keys() - known}
            news += (
                {"is": kind, "step": self._step, "minions": sorted(some)} for kind, some in changes.items() if some
            )
            if plan.halted and not (sweep.halted or run.state.cancelled):
                reason = "too many minions failed" if plan.halted == TOO_MANY_FAILURES else plan.halted
                news.append({"is": "halted", "step": self._step, "reason": reason})
            await run.record(*news)
            obey()

        def obey() -> None:
            runner.hold(run.state.is_paused)
            if run.state.cancelled and not plan.halted:
                runner.halt("cancelled")

        async def follow_operators() -> None:
            while True:
                obey()
                await run.log.changed.wait()

        with run.parts.operations.following(run.operator_for(order.jid), order.timeout, None, TRIES) as follower:
            runner = PlanRunner(plan, order, follower, run.parts.clock, on_end=self._ended, store=store)
            if self._in_doubt:
                follower.waiter.allow_for_restart(run.parts.clock.seconds())
            if run.reconnecting_since is not None:
                runner.allow_for_restart(run.reconnecting_since, run.parts.connected)
            following = Deferred.fromCoroutine(follow_operators()).addErrback(
                lambda failure: failure.trap(CancelledError)
            )
            try:
                await run.patiently(runner.run)
            finally:
                following.cancel()
            if follower.watch.is_abandoned:
                raise CancelledError

    def _ended(self, minion: str, data: Load | None) -> None:
        entry: dict[str, Any] = {"is": "returned", "step": self._step, "minion": minion, "jid": self._order.jid}
        if data is None:
            entry["ending"] = UNKNOWN if minion in self._in_doubt else SILENT
        else:
            kept = {name: data[name] for name in ("return", "retcode", "success", "out") if name in data}
            entry |= {"ending": retcode_of(data), "data": kept}
        self._news.append(entry)

    async def _check_health(self, sweep: Sweep, stage: int) -> None:
        """Of those that succeeded. The others count against the threshold."""
        run, (function, *arguments) = self._run, self._pace.health
        minions = [minion for minion in sweep.stages[stage] if sweep.ended.get(minion) == 0]
        await run.until(lambda: not run.state.is_paused)
        await run.until_back(minions)
        if not minions or run.state.cancelled:
            return
        check = JobRequest(Target(minions, "list"), function, arguments)
        found = await run.patiently(lambda: run.parts.operations.gather(run.operator, check, self._order.timeout))
        healthy = {one for one, data in found.returns.items() if not retcode_of(data) and data["return"] is not False}
        if ill := [minion for minion in minions if minion not in healthy]:
            await self._record(
                "halted", reason=f"the health check {function} (job {found.jid}) failed on {', '.join(ill)}"
            )
