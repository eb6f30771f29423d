"""salt-api's client types. Each is a way to call `Operations`, and `run` is the only way to one."""

import dataclasses
import random
from collections import deque
from typing import Any

from twisted.internet.defer import Deferred, DeferredQueue
from twisted.internet.interfaces import IReactorTime
from twisted.internet.task import deferLater
from twisted.python.failure import Failure

from tmaster.access import JobRequest, Operations
from tmaster.access.auth import Operator
from tmaster.access.low import answers_of
from tmaster.config.web import WebConfig
from tmaster.errors import BadMessage
from tmaster.fleet.events import stamp_at
from tmaster.sansio.arguments import listed
from tmaster.sansio.targeting import Target

from .chunks import Chunk, FunctionChunk, JobChunk, Window
from .exchange import HttpError

RUNNER_SECONDS = 300  # Salt's rest_timeout.

Answer = tuple[str, dict[str, Any] | None]  # A minion, and its return event unless it stayed silent.


class Clients:
    def __init__(self, config: WebConfig, operations: Operations, clock: IReactorTime) -> None:
        self.config = config
        self._operations = operations
        self._clock = clock

    def require(self, client: str, *alternatives: str) -> None:
        if {client, *alternatives}.isdisjoint(self.config.netapi_enable_clients):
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
            chunk.kind, operator, chunk.fun, chunk.args, kwargs, optional=optional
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
        event = outcome.to_wire()["data"] | {"fun_args": outcome.fun_args, "_stamp": stamp_at(self._clock.seconds())}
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
        await self._operations.preview(operator, chunk.order)
        question, timeout = JobRequest(chunk.order.target, fun, list(args)), chunk.order.timeout
        return (await self._operations.gather(operator.as_master(), question, timeout, chunk.gather_timeout)).returns

    async def _present(self, operator: Operator, chunk: JobChunk) -> list[str]:
        return sorted(await self._ask(operator, chunk, "test.ping"))

    async def _able(self, operator: Operator, chunk: JobChunk) -> list[str]:
        """The minions that have the job's functions."""
        wanted = listed(chunk.order.fun)
        answers = await self._ask(operator, chunk, "sys.list_functions", *wanted)
        return [minion for minion, data in answers.items() if all(fun in listed(data["return"]) for fun in wanted)]

    async def _batch(self, operator: Operator, chunk: JobChunk, window: Window) -> list[Any]:
        waiting = deque(await self._present(operator, chunk))
        width, at_work = window.width(len(waiting)), 0
        answers: DeferredQueue[Answer | Failure] = DeferredQueue()
        gatherings: list[Deferred[None]] = []
        results: list[dict[str, Any]] = []
        try:
            while waiting or at_work:
                if waiting and at_work < width and not answers.pending:
                    if results and window.pause:
                        await deferLater(self._clock, window.pause)
                    if not answers.pending:  # A failure may have come meanwhile.
                        some = [waiting.popleft() for _ in range(min(width - at_work, len(waiting)))]
                        at_work += len(some)
                        gathering = Deferred.fromCoroutine(self._gather_into(answers, operator, chunk, some))
                        gatherings.append(gathering.addErrback(answers.put))
                answer = await answers.get()
                if isinstance(answer, Failure):
                    answer.raiseException()
                minion, data = answer
                at_work -= 1
                results.append(_batch_entry(minion, data, chunk))
                if window.stops_on_failure and (data is None or data.get("retcode")):
                    waiting.clear()
        finally:
            for gathering in gatherings:
                gathering.cancel()
        return results

    async def _gather_into(
        self, answers: DeferredQueue[Answer | Failure], operator: Operator, chunk: JobChunk, minions: list[str]
    ) -> None:
        """Puts exactly one answer for each minion."""
        awaited = set(minions)

        def note(minion: str, data: dict[str, Any] | None) -> None:
            if minion in awaited:
                awaited.remove(minion)
                self._clock.callLater(0, answers.put, (minion, data))  # Not inside the minion's own request.

        order = _narrowed(chunk.order, minions)
        await self._operations.gather(operator, order, order.timeout, chunk.gather_timeout, note)
        for minion in sorted(awaited):
            note(minion, None)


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
