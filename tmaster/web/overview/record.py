"""Summaries of jobs and of states, from the record."""

from tmaster.access import Operations
from tmaster.access.functions import BadArguments
from tmaster.commands.runners.record import RecordRunners
from tmaster.errors import BadMessage
from tmaster.web.exchange import HttpError, HttpReply, Request, Route

from .paging import limit_of

_JOB_PARAMETERS = ("minion", "user", "since", "failed", "function", "target", "jid", "before", "runners")


class RecordOverview:
    def __init__(self, operations: Operations, record: RecordRunners) -> None:
        self._operations = operations
        self._record = record

    def routes(self) -> list[Route]:
        return [Route("GET", "/master/record/jobs", self._jobs), Route("GET", "/master/record/states", self._states)]

    async def _jobs(self, request: Request) -> HttpReply:
        view, limit = await self._operations.view(request.operator), limit_of(request)
        asked = {name: request.query[name] for name in _JOB_PARAMETERS if request.query.get(name)}
        if not view.sees_all_jobs and not view.sees_job(asked.setdefault("user", view.operator.name)):
            return HttpReply({"jobs": [], "next": None})
        try:
            jobs = await self._record.jobs(
                **asked | {"user": [asked["user"]] if "user" in asked else None, "limit": limit + 1}
            )
        except BadArguments as error:
            raise BadMessage(str(error)) from None
        shown = [job for job in jobs[:limit] if view.sees_job(job["user"])]
        return HttpReply({"jobs": shown, "next": jobs[limit - 1]["jid"] if len(jobs) > limit else None})

    async def _states(self, request: Request) -> HttpReply:
        if not (await self._operations.view(request.operator)).sees_all_jobs:
            raise HttpError(403, "these figures come from every user's jobs, so they need the runner jobs.list_job")
        asked = {name: request.query[name] for name in ("order", "since") if request.query.get(name)}
        try:
            return HttpReply({"states": await self._record.states(**asked, limit=limit_of(request))})
        except BadArguments as error:
            raise BadMessage(str(error)) from None
