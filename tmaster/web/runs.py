"""Orchestrations and rollouts over HTTP. An orchestration is started as a runner, with the client `runner_async`."""

from collections.abc import Awaitable
from typing import Any

from tmaster.access.low import job_request
from tmaster.automation.runs.control import MAX_WAIT_SECONDS, NoSuchRun, RunControl, WrongMoment, pace_of
from tmaster.sansio.runs.ordering import MAX_STEPS
from tmaster.sansio.wire.fields import required

from .clients import Clients
from .exchange import HttpError, HttpReply, Request, Route
from .sessions import only_map


class RunRoutes:
    def __init__(self, control: RunControl, clients: Clients) -> None:
        self._control = control
        self._clients = clients

    def routes(self) -> list[Route]:
        return [
            Route("GET", "/master/runs", self._list),
            Route("POST", "/master/runs", self._roll_out),
            Route("GET", "/master/runs/{jid}", self._show),
            Route("GET", "/master/runs/{jid}/news", self._news),
            Route("GET", "/master/runs/{jid}/step", self._step),
            Route("POST", "/master/runs/{jid}", self._steer),
        ]

    async def _list(self, request: Request) -> HttpReply:
        return HttpReply({"runs": await self._control.open_runs(request.operator)})

    async def _roll_out(self, request: Request) -> HttpReply:
        self._clients.require("local_batch")
        body = only_map(request.data)
        order, pace = job_request(required(body, "job", dict)), pace_of(required(body, "pace", dict))
        if (jid := await self._control.roll_out(request.operator, order, pace)) is None:
            raise HttpError(404, "no minion matches the target")
        return HttpReply({"jid": jid}, 202)

    async def _show(self, request: Request) -> HttpReply:
        with_result = bool(request.count("result", 0, 0, 1))
        return await _answered(self._control.show(request.operator, request.parts["jid"], with_result=with_result))

    async def _news(self, request: Request) -> HttpReply:
        position, seconds = request.count("position", 0, 0, 2**53), request.count("wait", 0, 0, MAX_WAIT_SECONDS)
        return await _answered(self._control.follow(request.operator, request.parts["jid"], position, seconds))

    async def _step(self, request: Request) -> HttpReply:
        index = request.count("index", 0, 0, MAX_STEPS)
        reply = await _answered(self._control.step(request.operator, request.parts["jid"], index))
        return HttpReply({"result": reply.value})

    async def _steer(self, request: Request) -> HttpReply:
        action = required(only_map(request.data), "action", str)
        return await _answered(self._control.steer(request.operator, action, request.parts["jid"]))


async def _answered(work: Awaitable[Any]) -> HttpReply:
    try:
        return HttpReply(await work)
    except NoSuchRun as error:
        raise HttpError(404, str(error)) from None
    except WrongMoment as error:
        raise HttpError(409, str(error)) from None
