"""A runner or wheel function's run: its turn, its events, its place in the job cache."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from twisted.application.service import Service
from twisted.internet.defer import CancelledError, Deferred, DeferredList
from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from tmaster.access.auth import Operator, Proof
from tmaster.access.functions import AsJob, BadArguments, FunctionCall, Functions, Kind, UnknownFunction
from tmaster.access.masking import holds_private_key, masked, masked_call
from tmaster.config.access import AccessConfig
from tmaster.errors import LimitExceeded, TmasterError
from tmaster.fleet.events import EventBus, Secret
from tmaster.fleet.jobs.cache import JobCache
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.turns import Turns
from tmaster.sansio.acl import Invocation
from tmaster.sansio.secrecy import HIDDEN
from tmaster.sansio.wire.codec import pack
from tmaster.sansio.wire.job import PARENT

from .orders import FunctionResult

MAX_WAITING_CALLS = 1000
# Consoles, monitors and pipelines call these all the time. They are audited, but make no job in the cache.
_ONLY_LOOK = frozenset(
    (
        *("runner.master.status", "runner.master.minions", "runner.master.preview", "runner.held.list"),
        *("runner.pillar.diff", "runner.master.silent", "runner.rekey.status", "wheel.key.details"),
        *(f"runner.record.{name}" for name in ("minions", "minion", "jobs", "job", "states", "health")),
    )
)
_WITHHELD = (
    "This result is secret, and goes to its caller alone. A stock tool must run as root or as the master's user."
)


class Caller(Service):
    name = "functions"

    def __init__(
        self,
        config: AccessConfig,
        functions: Functions,
        cache: JobCache,
        events: EventBus,
        clock: IReactorTime,
        metrics: Metrics,
    ) -> None:
        self._config = config
        self._functions = functions
        self._cache = cache
        self._events = events
        self._clock = clock
        self._log = ThrottledLog(clock, Logger())
        self._turns = {line: Turns(config.running_functions) for line in ("runner", "wheel", "peer")}
        self._running: dict[str, Deferred[FunctionResult]] = {}
        self._calls: dict[str, FunctionCall] = {}
        self._stopping = False
        self._ended = metrics.counter("functions_total", "Runner and wheel calls that ended.", "kind", "outcome")
        metrics.gauge("functions_unfinished", "Runner and wheel calls that run or wait.", lambda: len(self._running))

    def reconfigure(self, config: AccessConfig) -> None:
        self._config = config

    def admit(self, kind: Kind, operator: Operator) -> None:
        """Minions always wait: the request gateway bounds them, and they would spend their three tries at once."""
        if self._stopping:
            raise LimitExceeded("the master is stopping")
        if operator.proof is not Proof.PEER and len(self._turns[kind].waiting) >= MAX_WAITING_CALLS:
            raise LimitExceeded(f"{MAX_WAITING_CALLS} {kind} calls are waiting; see tmaster.limits.running_functions")

    def start(
        self, call: FunctionCall, args: Sequence[Any], kwargs: Mapping[str, Any], on_bus: bool
    ) -> Deferred[FunctionResult]:
        call.awaited_on_bus = self._clock.seconds() if on_bus else None
        shown = self.shown(call.kind, asked := Invocation(call.name, args, kwargs))
        call.as_job = job = AsJob(asked, [*shown.args, *([shown.kwargs] if kwargs else [])])
        has_secrets = (shown.args, shown.kwargs) != (list(args), kwargs)
        self._calls[call.jid] = call
        running = self._running[call.jid] = Deferred.fromCoroutine(self._run(call, job, has_secrets))
        finished: Deferred[FunctionResult] = Deferred()  # Apart, so that a caller who goes away cancels nothing.

        def finish(outcome: Any) -> None:
            del self._running[call.jid], self._calls[call.jid]
            finished.callback(outcome)

        running.addBoth(finish)
        return finished

    def stopService(self) -> Deferred[Any]:
        """Each unfinished call ends as a failure, with its event."""
        super().stopService()
        self._stopping = True
        unfinished = list(self._running.values())
        for running in reversed(unfinished):  # Those that wait first, or they would get the turns that come free.
            running.cancel()
        return DeferredList(unfinished)

    def shown(self, kind: Kind, asked: Invocation) -> Invocation:
        """The call without its secrets. A positional argument is judged by its parameter's name."""
        function = self._functions.native(kind, asked.fun)
        return masked_call(asked, list(function.signature.parameters) if function else ())

    def running_call(self, jid: str) -> tuple[Kind, Invocation] | None:
        call = self._calls.get(jid)
        return (call.kind, call.as_job.asked) if call and call.as_job else None

    def cancel(self, jid: str, words: str) -> bool:
        """Whether it was running. `words` become its result."""
        if (call := self._calls.get(jid)) is None or call.as_job is None:
            return False
        call.as_job.cancelled = words
        self._running[jid].cancel()
        return True

    async def conclude(self, data: dict[str, Any], parent: str, round: int = 1, secret: Secret | None = None) -> None:
        """Stores and fires `data`, which is that of a `ret` event."""
        fun, data = data["fun"], data | _child_of(parent)
        kind = fun.partition(".")[0]
        try:
            with contextlib.suppress(CancelledError):
                if fun not in _ONLY_LOOK and (kind == "wheel" or self._config.runner_returns):
                    await self._cache.save_master_result(data["jid"], data, round)
        except (TmasterError, OSError, TypeError) as error:
            self._log.error("the result of {fun} is not in the job cache: {error}", fun=fun, error=error)
        self._events.fire(f"salt/{'run' if kind == 'runner' else 'wheel'}/{data['jid']}/ret", data, secret=secret)
        self._ended.inc(kind, "success" if data["success"] else "failure")

    async def _run(self, call: FunctionCall, job: AsJob, has_secrets: bool) -> FunctionResult:
        fun, user = f"{call.kind}.{call.name}", call.operator.name
        data: dict[str, Any] = {"fun": fun, "jid": call.jid, "user": user, "fun_args": job.shown_args}
        call.fire("new", data | _child_of(call.operator.parent))
        value = await self._attempt(call, job, has_secrets)
        success, public = call.retcode == 0, self._public(call, value)
        data |= {"return": public, "success": success} | ({} if success else {"retcode": call.retcode})
        if not job.handed_over.called:
            asked = call.awaited_on_bus
            secret = (
                Secret({"return": value}, asked)
                if asked is not None and public is not value and not call.stand_in
                else None
            )
            await self.conclude(data, call.operator.parent, secret=secret)
        return FunctionResult(fun, call.jid, call.tag, user, value, success, call.retcode, job.shown_args, public)

    async def _attempt(self, call: FunctionCall, job: AsJob, has_secrets: bool) -> Any:
        """The function's result, or why there is none."""
        function = self._functions.find(call.kind, call.name)
        # What a minion waits for must not queue behind long runners, which may be waiting for that minion.
        turn = self._turns["peer" if call.operator.proof is Proof.PEER else call.kind]
        try:
            async with contextlib.nullcontext() if function and function.durable else turn:
                value = await self._functions.invoke(call, job.asked.args, job.asked.kwargs)
            if not call.stand_in:
                pack(value)  # Whoever sends it on must be able to.
        except (UnknownFunction, BadArguments) as error:
            reason = str(error)
        except CancelledError:
            reason = job.cancelled or f"The {call.kind} {call.name} was interrupted: the master is stopping."
        except Exception as error:  # noqa: BLE001 (the caller must hear of it)
            reason = f"Exception occurred in {call.kind} {call.name}: {type(error).__name__}"
            if isinstance(error, TmasterError):
                reason += f": {error}"
            elif has_secrets:  # Its text may quote them.
                self._log.error("{reason}", reason=reason)
            else:
                self._log.failure("the {kind} {name} failed", kind=call.kind, name=call.name)
                reason += f": {error}"
        else:
            return value
        call.retcode = call.retcode or 1
        return reason

    def _public(self, call: FunctionCall, value: Any) -> Any:
        """What of a result may go on the bus and into the job cache."""
        function = self._functions.native(call.kind, call.name)
        if call.retcode and isinstance(value, str):
            return masked(value) if holds_private_key(value) else value
        if call.stand_in:
            return call.stand_in
        if function and function.secret:
            return _WITHHELD if call.kind == "runner" else HIDDEN
        return masked(value) if call.kind == "wheel" and holds_private_key(value) else value


def _child_of(parent: str) -> dict[str, Any]:
    return {"metadata": {PARENT: parent}} if parent else {}
