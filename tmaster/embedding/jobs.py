"""An application's orders as `access/` takes them, and their returns as results."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tmaster import access
from tmaster.access.audit import AuditLog
from tmaster.access.auth import Operator
from tmaster.client import NoMinions, Order, Published, Result, Status
from tmaster.client.jobs import result_of
from tmaster.errors import BadMessage
from tmaster.fleet.jobs.waiting import ReturnWaiter
from tmaster.sansio.arguments import with_keywords
from tmaster.sansio.targeting.target import Target
from tmaster.sansio.wire.codec import pack, unpack

NO_MATCH = "no minion matches the target; nothing was sent"


class Jobs:
    def __init__(
        self, operations: access.Operations, waiter: ReturnWaiter, audit: AuditLog, operator: Operator
    ) -> None:
        self._operations = operations
        self._waiter = waiter
        self._audit = audit
        self._operator = operator

    async def publish(self, order: Order) -> Published:
        sent = await self._operations.publish(self._operator, job_request(order))
        if sent.jid is None:
            raise NoMinions(NO_MATCH)
        return Published(sent.jid, list(sent.minions), list(sent.missing), list(sent.away))

    async def follow(self, order: Order, timeout: float | None, on_result: Callable[[Result], object]) -> None:
        """First those that answer, as they do, and then the rest."""

        def on_return(minion: str, data: dict[str, Any]) -> None:
            on_result(_result(minion, str(data.get("jid")), data))

        job = await self._operations.gather(self._operator, job_request(order), timeout, on_return=on_return)
        if job.jid is None:
            raise NoMinions(NO_MATCH)
        is_held = order.hold or order.metadata.get("hold")
        away = dict.fromkeys(job.away, Status.HELD if is_held else Status.AWAY)
        for result in _unanswered(job.jid, job.silent, job.missing, away):
            on_result(result)

    async def results(self, job: Published, timeout: float) -> dict[str, Result]:
        self._audit.allowed(self._operator, "results", jid=job.jid)
        returns = await self._waiter.collect(job.jid, job.minions, timeout)
        silent = [minion for minion in job.minions if minion not in returns]
        rest = {result.minion: result for result in _unanswered(job.jid, silent, job.missing, {})}
        return {minion: _result(minion, job.jid, data) for minion, data in returns.items()} | rest


def job_request(order: Order) -> access.JobRequest:
    if isinstance(order.args, str | bytes):
        raise BadMessage("a job's arguments are a list")
    is_list = not isinstance(order.target, str)
    metadata = {**order.metadata, **({"hold": order.hold} if order.hold else {})}
    try:
        # As they would come from the wire, so that nothing is saved or announced which cannot be sent.
        target, function, arguments, metadata = unpack(
            pack([order.target, order.function, with_keywords(order.args, order.kwargs), metadata])
        )
    except (TypeError, ValueError, OverflowError) as error:
        raise BadMessage(f"the job cannot be sent: {error}") from None
    return access.JobRequest(
        Target(target, "list" if is_list else order.target_type, order.delimiter),
        function,
        arguments,
        order.returner,
        extras={"metadata": metadata or None},
    )


def _result(minion: str, jid: str, data: Mapping[str, Any]) -> Result:
    result = result_of(minion, jid, data)
    return result._replace(value=unpack(pack(result.value)))  # The caller's own: other listeners share the event's.


def _unanswered(jid: str, silent: list[str], missing: list[str], away: Mapping[str, Status]) -> Iterator[Result]:
    yield from (Result(minion, away.get(minion, Status.SILENT), jid=jid) for minion in silent)
    yield from (Result(minion, Status.UNKNOWN, jid=jid) for minion in missing)
