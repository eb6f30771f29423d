"""salt-api's client types. Each is a way to call `Operations`, and `run` is the only way to one."""

import dataclasses
import math
import random
from typing import Any

from twisted.internet.interfaces import IReactorTime

from tmaster.access import JobRequest, Operations
from tmaster.access.auth import Operator
from tmaster.access.low import answers_of
from tmaster.automation.plans import PlanRunner
from tmaster.config.model import Config
from tmaster.errors import BadMessage
from tmaster.fleet.events import stamp_at
from tmaster.runtime.clock import wall_time
from tmaster.sansio.arguments import listed
from tmaster.sansio.plan import TRIES, Plan
from tmaster.sansio.targeting import Target

from .chunks import Chunk, FunctionChunk, JobChunk, Window
from .exchange import HttpError

RUNNER_SECONDS = 300  # Salt's rest_timeout.


class Clients:
    def __init__(self, config: Config, operations: Operations, clock: IReactorTime) -> None:
        self._config = config
        self._operations = operations
        self._clock = clock

    def reconfigure(self, config: Config) -> None:
        self._config = config

    def require(self, client: str, *alternatives: str) -> None:
        if {client, *alternatives}.isdisjoint(self._config.web.netapi_enable_clients):
            raise BadMessage(f"Client disabled: {client!r}. List it in netapi_enable_clients, in the master's config.")

    async def run(self, operator: Operator, chunk: Chunk) -> list[Any]:
        """One result, but one for each minion of a batch."""
        self.require(chunk.client)
        if isinstance(chunk, FunctionChunk):
            return [await self._call(operator, chunk)]
        if chunk.client == "local_async":
            sent = await self._operations.publish(operator, chunk.order)
            return [{"jid": sent.jid, "minions": sent.minions} if sent.jid else {}]
        if chunk.window:
            return await self._batch(operator, chunk, chunk.window)
        order = chunk.order
        if chunk.subset:
            if not (able := await self._able(operator, chunk)):
                return [{}]
            order = _narrowed(order, random.sample(able, min(chunk.subset, len(able))))
        gathered = await self._operations.gather(operator, order, order.timeout, chunk.gather_timeout)
        return [answers_of(gathered, chunk.full_return)]

    async def _call(self, operator: Operator, chunk: FunctionChunk) -> Any:
        kwargs = self._keywords(chunk)
        optional = kwargs if chunk.kind == "runner" else ()  # salt-api passes over what a runner does not take.
        started = self._operations.start_function(
            chunk.kind, operator, chunk.fun, chunk.args, kwargs, optional=optional, takes_packed=True
        )
        if chunk.client.endswith("_async"):
            return {"tag": started.tag, "jid": started.jid}
        seconds = chunk.timeout or RUNNER_SECONDS
        try:
            outcome = await started.finished.addTimeout(seconds, self._clock, _timed_out)
        except TimeoutError:
            raise HttpError(504, f"no result in {seconds:g} seconds; job {started.jid} goes on") from None
        if chunk.kind == "wheel":
            return outcome.to_wire()
        if not chunk.full_return:
            return outcome.value
        event = outcome.to_wire()["data"] | {"fun_args": outcome.fun_args, "_stamp": stamp_at(wall_time(self._clock))}
        return {"tag": f"{event.pop('tag')}/ret", "data": event}

    def _keywords(self, chunk: FunctionChunk) -> dict[str, Any]:
        """To salt-api, a loose `key` or `user` is a credential. Only a native runner that names one gets it."""
        if chunk.kind == "wheel":
            return chunk.kwargs
        function = self._operations.functions.find("runner", chunk.fun)
        credentials = (chunk.loose & {"key", "user"}).difference(function.signature.parameters if function else ())
        return {name: value for name, value in chunk.kwargs.items() if name not in credentials}

    async def _ask(self, operator: Operator, chunk: JobChunk, fun: str, *args: str) -> dict[str, dict[str, Any]]:
        """A question to the job's minions before it is sent. The right to the job itself is enough for that."""
        await self._operations.authorize(operator, chunk.order)
        question, timeout = JobRequest(chunk.order.target, fun, list(args)), chunk.order.timeout
        return (
            await self._operations.gather(operator.also_allowed(fun), question, timeout, chunk.gather_timeout)
        ).returns

    async def _able(self, operator: Operator, chunk: JobChunk) -> list[str]:
        """The minions that have the job's functions."""
        wanted = listed(chunk.order.fun)
        answers = await self._ask(operator, chunk, "sys.list_functions", *wanted)
        return [minion for minion, data in answers.items() if all(fun in listed(data["return"]) for fun in wanted)]

    async def _batch(self, operator: Operator, chunk: JobChunk, window: Window) -> list[Any]:
        present = sorted(await self._ask(operator, chunk, "test.ping"))
        failhard = self._config.files.failhard if window.failhard is None else window.failhard
        plan = Plan(present, window.width(len(present)), window.pause, 0 if failhard else math.inf)
        results: list[dict[str, Any]] = []

        def on_end(minion: str, data: dict[str, Any] | None) -> None:
            results.append(_batch_entry(minion, data, chunk))

        with self._operations.following(operator, chunk.order.timeout, chunk.gather_timeout, TRIES) as follower:
            runner = PlanRunner(plan, chunk.order, follower, self._clock, on_end=on_end)
            await runner.run()
        if runner.refusal:
            raise runner.refusal
        return results


def _timed_out(result: object, seconds: float) -> Any:
    raise TimeoutError


def _narrowed(order: JobRequest, minions: list[str]) -> JobRequest:
    return dataclasses.replace(order, target=Target(minions, "list"))


def _batch_entry(minion: str, data: dict[str, Any] | None, chunk: JobChunk) -> dict[str, Any]:
    """Salt's batches pass over `full_return`, which pepper always sends. Their `{}` for silence looks like success."""
    if not chunk.raw:
        return {minion: False if data is None else data["return"]}
    if data is None:
        return {"data": {"id": minion, "return": False, "retcode": 1}}
    return {"tag": f"salt/job/{data['jid']}/ret/{minion}", "data": data}
