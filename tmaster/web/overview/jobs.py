"""Jobs with their arguments and returns, from the job cache."""

from functools import partial

from tmaster.access import Operations
from tmaster.access.audit import AuditLog
from tmaster.automation.runs.control import RunControl
from tmaster.commands.runners.awaited import AwaitedRunners
from tmaster.commands.runners.record import RecordRunners
from tmaster.errors import BadMessage
from tmaster.fleet.jobs.cache import JobCache
from tmaster.runtime.threads import Threads
from tmaster.sansio.find_job import FIND_JOB
from tmaster.sansio.verdict import Verdict, retcode_of, verdict_of
from tmaster.sansio.wire.codec import pack
from tmaster.sansio.wire.fields import Load
from tmaster.storage.jobs import JobFilter, StoredJob, abridged
from tmaster.web.exchange import HttpError, HttpReply, Request, Route

from .paging import limit_of

RETURNS_BYTES = 4 * 2**20  # Of a job's returns in one reply. The others are fetched one by one.
_CHATTER = (FIND_JOB,)
_RANKS = {verdict.value: rank for rank, verdict in enumerate(Verdict)}
_NO_SUCH_JOB = "there is no such job, or the ACL hides it"


class JobOverview:
    def __init__(
        self,
        operations: Operations,
        cache: JobCache,
        record: RecordRunners,
        runs: RunControl,
        awaited: AwaitedRunners,
        audit: AuditLog,
        threads: Threads,
    ) -> None:
        self._operations = operations
        self._cache = cache
        self._record = record
        self._runs = runs
        self._awaited = awaited
        self._audit = audit
        self._threads = threads

    def routes(self) -> list[Route]:
        return [
            Route("GET", "/master/jobs", self._list),
            Route("GET", "/master/jobs/{jid}", self._show),
            Route("POST", "/master/jobs/{jid}/find", self._find),
        ]

    async def _list(self, request: Request) -> HttpReply:
        view, limit = await self._operations.view(request.operator), limit_of(request)
        function, target = (request.query.get(name, "") for name in ("function", "target"))
        if max(len(function), len(target)) > 256:
            raise BadMessage("a glob has at most 256 characters")
        wanted = JobFilter(
            functions=[function] if function else (),
            without_functions=() if function else _CHATTER,
            targets=[target] if target else (),
            user=None if view.sees_all_jobs else view.operator.name,
            before=request.query.get("before", ""),
            limit=limit + 1,
        )
        jobs = await self._cache.search(wanted)
        rows = await self._threads.run(list, map(_abridged, jobs[:limit]))
        return HttpReply({"jobs": rows, "next": jobs[limit - 1].jid if len(jobs) > limit else None})

    async def _show(self, request: Request) -> HttpReply:
        jid, view = request.parts["jid"], await self._operations.view(request.operator)
        job, run = await self._cache.load(jid), await self._runs.summary(request.operator, jid)
        if job is None or not view.sees_job(job.load.get("user")):
            if run:  # It may have outlasted its job, or be another user's that this one could steer.
                facts = {"jid": jid, "fun": run["fun"], "arg": run["args"], "tgt": run["target"], "user": run["user"]}
                return HttpReply(facts | {"tgt_type": None, "minions": [], "returns": {}, "run": run["kind"]})
            if job is None and (summary := await self._record.job(jid)) and view.sees_job(summary["user"]):
                return HttpReply(_expired(summary))
            raise HttpError(404, _NO_SUCH_JOB)
        self._audit.looked(request.operator, "read", jid=jid)
        if (minion := request.query.get("minion")) is not None:
            returns = await self._threads.run(_judged, job, await self._cache.returns(jid, [minion]))
        else:
            returns = await self._worst_first(job)
        return HttpReply(_described(job) | {"minions": job.minions, "returns": returns, "run": run and run["kind"]})

    async def _worst_first(self, job: StoredJob) -> dict[str, Load]:
        """Those past the budget come without `return`. The record has their verdicts, so they are not even read."""
        jid = job.jid
        returned, recorded = await self._cache.returned(jid), await self._record.outcomes(jid)
        found = {minion: recorded[minion] for minion in returned if minion in recorded}
        async for some in self._cache.in_parts(jid, [minion for minion in returned if minion not in found]):
            for minion, answer in (await self._threads.run(_judged, job, some)).items():
                found[minion] = {"verdict": answer["verdict"], "retcode": answer["retcode"]}
        budget = RETURNS_BYTES
        ranked = sorted(found, key=lambda minion: (_RANKS[found[minion]["verdict"]], minion))
        async for some in self._cache.in_parts(jid, ranked):
            budget -= await self._threads.run(
                _add_within, job, budget, found, {each: some[each] for each in ranked if each in some}
            )
            if budget <= 0:
                break
        return {
            minion: found[minion] if "return" in found[minion] else _without_value(found[minion]) for minion in ranked
        }

    async def _find(self, request: Request) -> HttpReply:
        """Why each minion that owes a return has not given it. Those that are connected are asked, as by `salt`."""
        operator, jid = request.operator, request.parts["jid"]
        job = await self._cache.load(jid)
        if job is None or not (await self._operations.view(operator)).sees_job(job.load.get("user")):
            raise HttpError(404, _NO_SUCH_JOB)
        gather = partial(self._operations.gather, operator.as_master())
        return HttpReply({"silent": await self._awaited.why_silent(jid, gather)})


def _described(job: StoredJob) -> Load:
    return {"jid": job.jid, "arg": job.arguments} | {
        name: job.load.get(name) for name in ("fun", "tgt", "tgt_type", "user")
    }


def _abridged(job: StoredJob) -> Load:
    row = _described(job)
    target = abridged(row["tgt"])
    is_cut_list = isinstance(row["tgt"], list) and target != row["tgt"]
    return row | {"arg": abridged(row["arg"]), "tgt": f"({len(row['tgt'])} items)" if is_cut_list else target}


def _expired(summary: Load) -> Load:
    returns = {
        minion: _without_value({"verdict": verdict}) for minion, verdict in summary["minions"].items() if verdict
    }
    facts = {name: summary[name] for name in ("jid", "fun", "user")} | {
        "arg": None,
        "tgt": summary["target"],
        "tgt_type": None,
    }
    return facts | {"minions": list(summary["minions"]), "returns": returns, "run": None, "is_expired": True}


def _judged(job: StoredJob, returns: dict[str, Load]) -> dict[str, Load]:
    call = {"fun": job.load.get("fun"), "fun_args": job.arguments}
    return {
        minion: {"retcode": retcode_of(answer)} | answer | {"verdict": verdict_of(answer | call).value}
        for minion, answer in returns.items()
    }


def _add_within(job: StoredJob, budget: int, found: dict[str, Load], returns: dict[str, Load]) -> int:
    """Adds those that fit. Gives the size of all, so that reading ends when a budget's worth has been read."""
    read = 0
    for minion, answer in _judged(job, returns).items():
        read += (size := len(pack(answer)))
        if size <= budget:
            found[minion], budget = answer, budget - size
    return read


def _without_value(outcome: Load) -> Load:
    return outcome | {"changed": outcome["verdict"] in (Verdict.CHANGED.value, Verdict.WOULD_CHANGE.value)}
