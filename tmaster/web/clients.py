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
from tmaster.config.web import WebConfig
from tmaster.errors import BadMessage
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

    def require(self, client: str) -> None:
        if client not in self.config.netapi_enable_clients:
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
            present = await self._present(operator, chunk)
            if not present:
                return [{}]
            order = _narrowed(order, random.sample(present, min(chunk.subset, len(present))))
        gathered = await self._operations.gather(operator, order, order.timeout, chunk.gather_timeout)
        return [{minion: _shown(gathered.returns.get(minion), chunk) for minion in gathered.minions}]

    async def _call(self, operator: Operator, chunk: FunctionChunk) -> Any:
        start = self._operations.start_runner if chunk.kind == "runner" else self._operations.start_wheel
        started = await start(operator, chunk.fun, chunk.args, chunk.kwargs)
        if chunk.client.endswith("_async"):
            return {"tag": started.tag, "jid": started.jid}
        seconds = chunk.timeout or RUNNER_SECONDS
        try:
            outcome = await started.finished.addTimeout(seconds, self._clock, _timed_out)
        except TimeoutError:
            raise HttpError(504, f"no result in {seconds:g} seconds; job {started.jid} goes on") from None
        if chunk.kind == "wheel":
            return outcome.to_wire()
        return outcome.to_wire() | {"tag": f"{outcome.tag}/ret"} if chunk.full_return else outcome.value

    async def _present(self, operator: Operator, chunk: JobChunk) -> list[str]:
        """Those that match the target themselves. The right to the job itself is enough for this ping."""
        await self._operations.preview(operator, chunk.order)
        ping = JobRequest(chunk.order.target, "test.ping")
        gathered = await self._operations.gather(operator.as_master(), ping, chunk.order.timeout, chunk.gather_timeout)
        return sorted(gathered.returns)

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
                results.append({minion: _shown(data, chunk)})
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


def _shown(data: dict[str, Any] | None, chunk: JobChunk) -> Any:
    if data is None:
        return False
    if not chunk.full_return:
        return data["return"]
    return {"ret": data["return"]} | {name: data[name] for name in ("retcode", "jid", "out") if name in data}
