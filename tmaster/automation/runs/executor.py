"""Takes one run from wherever its log stands to its end.

Each kind of step is a function that looks at the step's `Progress` first. So the same code begins a step, and picks up
one that an earlier executor has begun. Stopping an executor writes nothing: to the log it is the same as a crash.
"""

import datetime
import random
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import Any

from twisted.internet.defer import CancelledError, Deferred
from twisted.python.failure import Failure

from tmaster.errors import TmasterError
from tmaster.sansio.runs.highdata import Low
from tmaster.sansio.runs.judging import Result, result_of
from tmaster.sansio.runs.requisites import Gate
from tmaster.sansio.runs.state import WAIT
from tmaster.sansio.wire.codec import pack

from . import calls, jobs, waits
from .context import RunContext
from .results import result_of_run

ROLLOUT = "tmaster.rollout"
IN_SALT = "state.orchestrate_in_salt"

_KINDS: Mapping[str, Callable[[RunContext, int, Low], Awaitable[Result]]] = {
    "salt.state": jobs.apply_states,
    "salt.function": jobs.call_function,
    "salt.runner": calls.call_runner,
    "salt.wheel": calls.call_runner,
    "salt.parallel_runners": calls.call_runners,
    WAIT: waits.wait_for_event,
}
_RETRY = {"until": True, "attempts": 2, "splay": 0, "interval": 30}


class Executor:
    def __init__(self, run: RunContext) -> None:
        self._run = run
        self._steps: dict[int, Deferred[None]] = {}
        self._chores: set[Deferred[Any]] = set()
        self._killed: set[int] = set()
        self._failure: Failure | None = None

    async def run(self) -> None:
        """Raises Superseded. Cancelling it stops the executor."""
        run, state = self._run, self._run.state
        if state.compiled is None:
            await run.record({"is": "compiled", **await self._compile()})
        stop_listening = waits.listen(run, self._spawn)
        try:
            while self._steps or not state.is_complete:
                run.require_ours()
                if self._failure:
                    self._failure.raiseException()
                if not (self._begin_due() or self._kill_cancelled()):
                    await run.log.changed.wait()
        finally:
            stop_listening()
            self._killed.clear()
            for work in list(self._chores):
                work.cancel()
        await self._finish()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> Deferred[None]:
        def ended(outcome: object) -> None:
            self._chores.discard(running)
            if isinstance(outcome, Failure) and not outcome.check(CancelledError):
                self._failure = self._failure or outcome
            self._run.log.changed.release()

        running = Deferred.fromCoroutine(work)
        self._chores.add(running)
        return running.addBoth(ended)

    def _begin_due(self) -> bool:
        new = [index for index in self._run.state.due() if index not in self._steps]
        for index in new:
            self._steps[index] = Deferred()  # It may end before it is spawned.
            running = self._spawn(self._step(index))
            if index in self._steps:
                self._steps[index] = running
        return bool(new)

    def _kill_cancelled(self) -> bool:
        """A nested run is cancelled by itself, and its step then ends with it."""
        state = self._run.state
        doomed = list(self._steps.keys() - self._killed) if state.cancelled and state.cancelled["kill"] else []
        doomed = [index for index in doomed if not state.steps[index].is_nested]
        self._killed.update(doomed)
        for index in doomed:
            self._steps[index].cancel()
        return bool(doomed)

    async def _compile(self) -> dict[str, Any]:
        run, spec = self._run, self._run.state.spec
        if spec["kind"] == "rollout":
            return {"steps": [[_only_step(ROLLOUT, spec["fun"]), []]]}
        try:
            compiled: dict[str, Any] = await run.in_worker("orchestration.compile", **spec["order"])
        except TmasterError as error:
            return {"errors": [str(error)]}
        if "needs_salt" not in compiled:
            return compiled
        whole = {"arg": [spec["fun"].removeprefix("runner."), compiled["needs_salt"], spec["call"]]}
        return {"in_salt": True, "steps": [[_only_step("salt.runner", IN_SALT) | whole, []]]}

    async def _step(self, index: int) -> None:
        run, progress = self._run, self._run.state.progress[index]
        try:
            try:
                result = self._unless_open(index) or await self._attempts(index)
            except CancelledError:
                if index not in self._killed:
                    raise
                result = await self._kill(index) if progress.began and not progress.outcome else None
            if result is not None:
                facts = {name: result.pop(name, False) for name in ("is_unknown", "ran_twice")}
                entry = {"is": "ended", "step": index, "data": self._stamped(index, result), **facts}
                await run.record(entry, only_if=lambda: not progress.outcome)
        finally:
            del self._steps[index]

    def _unless_open(self, index: int) -> Result | None:
        state = self._run.state
        if (gate := state.gate(index)) in (Gate.OPEN, Gate.WATCHED):
            return None
        comment = gate.value
        if gate is Gate.FAILED:
            needed = [(state.steps[other].low, state.progress[other].outcome) for _, other in state.steps[index].needs]
            failed = (
                f"{low['__sls__']}.{low['__id__']}" for low, outcome in needed if outcome and outcome.result is False
            )
            comment += f": {', '.join(dict.fromkeys(failed))}"
        return result_of(gate is not Gate.FAILED, comment) | {"__state_ran__": False}

    async def _attempts(self, index: int) -> Result | None:
        """None if the step may not begin after all."""
        run, state = self._run, self._run.state
        progress, retry = state.progress[index], _retry_of(state.steps[index].low)
        while True:
            if progress.began and not progress.is_running:
                await run.until(lambda: False, progress.retry_at)
                await run.until(lambda: not state.is_paused)
            if not progress.is_running and not await self._begin(index):
                if not progress.began:
                    return None
                if not state.cancelled:
                    continue
            result = await self._attempt(index) if progress.is_running else self._cancelled()
            if state.cancelled and result["result"] is False and state.steps[index].function == WAIT:
                result["comment"] = self._cancelled()["comment"]
            if retry and state.spec["test"]:
                result["comment"] = (
                    f"{result['comment']}  The state would be retried every {retry['interval']} seconds (with a splay "
                    f"of up to {retry['splay']} seconds) a maximum of {retry['attempts']} times or until a result of "
                    f"{retry['until']} is returned"
                )
            is_last = not retry or len(progress.failed_attempts) + 1 >= retry["attempts"]
            if (
                is_last
                or result["result"] is retry["until"]
                or state.spec["test"]
                or state.cancelled
                or result.get("is_unknown")
            ):
                return result
            comment = (
                f'Attempt {len(progress.failed_attempts) + 1}: Returned a result of "{result["result"]}", '
                f'with the following comment: "{result["comment"]}"'
            )
            until = run.now + retry["interval"] + random.randint(0, max(retry["splay"], 0))
            await run.record({"is": "retry", "step": index, "comment": comment, "until": until})

    async def _begin(self, index: int) -> bool:
        run, state = self._run, self._run.state
        progress, jid = state.progress[index], run.parts.cache.new_jid()
        if state.spec["kind"] == "rollout" and not progress.jid:
            jid = run.log.jid
        elif progress.jid and not progress.began and state.steps[index].is_nested:
            child = await run.patiently(lambda: run.runs.find(progress.jid))
            jid = progress.jid if child else jid  # It is resumed too.

        def may_begin() -> bool:
            return not (state.is_paused or state.cancelled or (state.has_failed_hard and not progress.began))

        return await run.record({"is": "began", "step": index, "jid": jid}, only_if=may_begin)

    async def _attempt(self, index: int) -> Result:
        run, state = self._run, self._run.state
        step, progress = state.steps[index], state.progress[index]
        low, perform = step.low, _KINDS.get(step.function, calls.run_state)
        if state.spec["kind"] == "rollout":
            perform = jobs.roll_out
        elif low.get("ssh"):
            perform = calls.run_state
        try:
            has_conditions = not (progress.is_sent or progress.sweep) and low.keys() & {"onlyif", "unless", "creates"}
            if has_conditions or b"__slot__:" in pack(low):
                given = (
                    low
                    if has_conditions
                    else {name: value for name, value in low.items() if name not in ("onlyif", "unless", "creates")}
                )
                prepared = await run.in_worker("orchestration.prepare", low=given)
                if "result" in prepared:
                    return dict(prepared["result"])
                low = prepared["low"]
            return {"name": low["name"]} | await perform(run, index, low)
        except (TmasterError, TypeError, ValueError, AttributeError) as error:  # An argument may have any type.
            return result_of(False, f"An exception occurred in this state: {error}")

    async def _kill(self, index: int) -> Result:
        run = self._run
        if not run.parts.operations.cancel_function(run.state.progress[index].jid, self._cancelled()["comment"]):
            await jobs.kill(run, index)
        return self._cancelled()

    def _cancelled(self) -> Result:
        return result_of(False, f"Cancelled by {(self._run.state.cancelled or {}).get('by')}.")

    def _stamped(self, index: int, result: Result) -> Result:
        run = self._run
        low, progress = run.state.steps[index].low, run.state.progress[index]
        result = result_of(False, "") | result  # A site's own state may leave any of these out.
        if progress.failed_attempts:
            result["comment"] = "\n".join([*progress.failed_attempts, str(result["comment"] or "")])
        began = progress.began or run.now
        times = {"start_time": datetime.datetime.fromtimestamp(began).time().isoformat()}
        times |= {"duration": round(1000 * (run.now - began), 3)}  # type: ignore[dict-item]
        return {"name": low["name"], **result, **times, "__sls__": low["__sls__"], "__id__": low["__id__"]}

    async def _finish(self) -> None:
        """The result goes out first. After a crash in between it goes out again, rather than never."""
        run, state, parts = self._run, self._run.state, self._run.parts
        spec, has_succeeded = state.spec, state.has_succeeded
        if spec["kind"] == "orchestration":
            value = await run.patiently(lambda: result_of_run(run.log))
            data = {"fun": spec["fun"], "jid": run.log.jid, "user": spec["user"], "fun_args": spec["shown_args"]}
            data |= {"return": value, "success": has_succeeded} | ({} if has_succeeded else {"retcode": 1})
            await parts.operations.conclude_function(data, spec["parent"] or "", state.rounds)
        await run.record({"is": "finished"})


def _only_step(function: str, name: Any) -> Low:
    module, _, fun = function.partition(".")
    name = ",".join(name) if isinstance(name, list) else name
    return {"state": module, "fun": fun, "name": name, "__id__": name, "__sls__": None, "__env__": "base"}


def _retry_of(low: Low) -> dict[str, Any]:
    """As in Salt, a value of the wrong type gives way to the default."""
    if low.get("retry", False) is False:
        return {}
    given = low["retry"] if isinstance(low["retry"], dict) else {}
    return {name: given[name] if isinstance(given.get(name), type(usual)) else usual for name, usual in _RETRY.items()}
