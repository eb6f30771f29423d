"""`jobs.*`: the job cache, and what is running."""

import datetime
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, TypeVar

from twisted.logger import Logger

from tmaster.access import JobRequest
from tmaster.access.functions import BadArguments, FunctionCall, Functions
from tmaster.automation.returner_jobs import ReturnerJobs
from tmaster.config.schema import integer
from tmaster.content.pool import NoSuchFunction
from tmaster.errors import TmasterError
from tmaster.fleet.events import BusEvent, Origin
from tmaster.fleet.jobs.cache import JobCache
from tmaster.fleet.jobs.ids import time_of
from tmaster.sansio.targeting import Target
from tmaster.sansio.wire.codec import PackedValue, unpack
from tmaster.sansio.wire.names import is_jid
from tmaster.storage.jobs import JobFilter, StoredJob

from . import arguments

T = TypeVar("T")
Summary = dict[str, Any]
Jobs = JobCache | ReturnerJobs

_MAX_ACTIVE_JOBS_PER_MINION = 1000
_COPIED_BYTES = 4 * 2**20  # A look-up of more is not stored as a job's result in its turn.
_LOCAL = "local_cache"


class JobRunners:
    """The returner `external` is read beside the master's own cache: it may have older jobs, and other masters'."""

    _log = Logger()

    def __init__(
        self, cache: JobCache, returner: Callable[[str], ReturnerJobs], external: str, max_event_size: int
    ) -> None:
        self._largest_copy = max(_COPIED_BYTES, max_event_size)
        self._cache = cache
        self._returner = returner
        self._external = external
        self._running_here: dict[str, dict[str, Any]] = {}

    def register(self, functions: Functions) -> None:
        for run in (
            self.active,
            self.master,
            self.lookup_jid,
            self.list_job,
            self.print_job,
            self.exit_success,
            self.list_jobs,
            self.list_jobs_filter,
            self.last_run,
        ):
            functions.add_runner(f"jobs.{run.__name__}", run)

    def runner_event(self, event: BusEvent) -> None:
        """The master ends each call that it starts with a `ret` event, so this holds no more than may run."""
        jid, _, stage = event.tag.removeprefix("salt/run/").partition("/")
        if event.origin is Origin.MASTER and stage == "new":
            self._running_here[jid] = event.data
        elif stage == "ret":
            self._running_here.pop(jid, None)

    def master(self, call: FunctionCall) -> list[dict[str, Any]]:
        return [data for jid, data in self._running_here.items() if jid != call.jid]

    async def active(self, call: FunctionCall, display_progress: Any = False) -> dict[str, Summary]:
        gathered = await call.gather(JobRequest(Target("*"), "saltutil.running"))
        jobs: dict[str, Summary] = {}
        for minion, answer in sorted(gathered.returns.items()):
            _progress(call, display_progress, f"Received reply from minion {minion}")
            running = answer.get("return")
            for job in running[:_MAX_ACTIVE_JOBS_PER_MINION] if isinstance(running, list) else ():
                if isinstance(job, dict) and is_jid(jid := job.get("jid")):
                    summary = jobs.setdefault(jid, summary_of(StoredJob(jid, job, [])) | {"Running": []})
                    summary["Running"].append({minion: job.get("pid")})
        for jid, summary in jobs.items():
            summary["Returned"] = list(await self._cache.returned(jid))
        return jobs

    async def list_job(
        self, call: FunctionCall, jid: Any, ext_source: Any = None, display_progress: Any = False
    ) -> Summary:
        jid = arguments.text("jid", jid)
        _progress(call, display_progress, f"Querying returner: {ext_source or _LOCAL}")
        return {"jid": jid, **await self._details(call, jid, ext_source)}

    async def print_job(self, call: FunctionCall, jid: Any, ext_source: Any = None) -> dict[str, Summary]:
        jid = arguments.text("jid", jid)
        return {jid: await self._details(call, jid, ext_source)}

    async def lookup_jid(
        self,
        call: FunctionCall,
        jid: Any,
        ext_source: Any = None,
        returned: Any = True,
        missing: Any = False,
        display_progress: Any = False,
    ) -> dict[str, Any]:
        job = await self.list_job(call, jid, ext_source, display_progress)
        results = job["Result"]
        found = {}
        if arguments.flag("returned", returned):
            found = {minion: result.get("return") for minion, result in results.items()}
        if arguments.flag("missing", missing):
            found |= {minion: "Minion did not return" for minion in job.get("Minions", ()) if minion not in results}
        shown: dict[str, Any] = _for_outputter(next((result.get("out") for result in results.values()), None), found)
        return shown

    async def exit_success(self, call: FunctionCall, jid: Any, ext_source: Any = None) -> dict[str, bool]:
        """As in Salt, this looks at the returned value and not at the exit code."""
        job = await self._details(replace(call, takes_packed=True), arguments.text("jid", jid), ext_source)
        succeeded = [minion for minion, result in job["Result"].items() if _is_true(result.get("return"))]
        return dict.fromkeys(job.get("Minions", ()), False) | dict.fromkeys(succeeded, True)

    async def list_jobs(
        self,
        call: FunctionCall,
        ext_source: Any = None,
        outputter: Any = None,
        search_metadata: Any = None,
        search_function: Any = None,
        search_target: Any = None,
        start_time: Any = None,
        end_time: Any = None,
        display_progress: Any = False,
    ) -> Any:
        wanted = JobFilter(
            functions=arguments.names("search_function", search_function),
            targets=arguments.names("search_target", search_target),
            metadata=arguments.mapping("search_metadata", search_metadata),
            since=_jid_at("start_time", start_time) if start_time else "",
            before=str(int(_jid_at("end_time", end_time)) + 1).zfill(20) if end_time else "",
        )
        jobs = await self._search(call, wanted, ext_source, display_progress)
        return _for_outputter(outputter, {job.jid: summary_of(job) for job in reversed(jobs)})

    async def list_jobs_filter(
        self,
        call: FunctionCall,
        count: Any,
        filter_find_job: Any = True,
        ext_source: Any = None,
        outputter: Any = None,
        display_progress: Any = False,
    ) -> Any:
        hidden = ["saltutil.find_job"] if arguments.flag("filter_find_job", filter_find_job) else []
        wanted = JobFilter(without_functions=hidden, limit=arguments.parsed("count", integer(1), count))
        jobs = await self._search(call, wanted, ext_source, display_progress)
        return _for_outputter(outputter, [summary_of(job) | {"JID": job.jid} for job in reversed(jobs)])

    async def last_run(
        self,
        call: FunctionCall,
        ext_source: Any = None,
        outputter: Any = None,
        metadata: Any = None,
        function: Any = None,
        target: Any = None,
        display_progress: Any = False,
    ) -> Any:
        wanted = JobFilter(
            functions=arguments.names("function", function),
            targets=arguments.names("target", target),
            metadata=arguments.mapping("metadata", metadata),
            limit=1,
        )
        jobs = await self._search(call, wanted, ext_source, display_progress)
        return _for_outputter(outputter, await self.print_job(call, jobs[0].jid)) if jobs else False

    async def _search(
        self, call: FunctionCall, wanted: JobFilter, source: Any, display_progress: Any
    ) -> list[StoredJob]:
        _progress(call, display_progress, f"Querying returner {source or _LOCAL} for jobs.")
        found = await self._read(source, lambda jobs: jobs.search(wanted))
        by_jid = {job.jid: job for jobs in reversed(found) for job in jobs}
        return [by_jid[jid] for jid in sorted(by_jid, reverse=True)][: wanted.limit]

    async def _details(self, call: FunctionCall, jid: str, source: Any) -> Summary:
        async def read(jobs: Jobs) -> tuple[StoredJob | None, dict[str, Any]]:
            if jobs is self._cache and sum((await self._cache.returned(jid)).values()) > self._largest_copy:
                call.stand_in = f"This look-up of job {jid} is too large to be stored or put on the bus."
                if call.takes_packed:
                    return await jobs.load(jid), await self._cache.packed_returns(jid)
            return await jobs.load(jid), await jobs.returns(jid)

        found = await self._read(source, read)
        job = next((job for job, _ in found if job), None)
        results = {minion: result for _, returns in reversed(found) for minion, result in returns.items()}
        unknown = {"Error": "Cannot contact returner or no job with this jid", "StartTime": time_of(jid)}
        return (summary_of(job) if job else unknown) | {"Result": results}

    async def _read(self, source: Any, read: Callable[[Jobs], Awaitable[T]]) -> list[T]:
        """What each source gives, the master's own first. That one still answers while the returner is down."""
        found = [await read(self._source(source))]
        if not source and self._external not in ("", _LOCAL):
            try:
                found.append(await read(self._returner(self._external)))
            except NoSuchFunction:
                pass  # Many returners only write.
            except TmasterError as error:
                self._log.error("jobs are missing from an answer: {error!r}", error=str(error))
        return found

    def _source(self, source: Any) -> Jobs:
        name = arguments.maybe_text("ext_source", source) or _LOCAL
        if not name.isidentifier():
            raise BadArguments("Argument 'ext_source': expected the name of a returner.")
        return self._cache if name == _LOCAL else self._returner(name)


def _is_true(value: object) -> bool:
    """Whatever is false packs to a few bytes."""
    return len(value.packed) > 9 or bool(unpack(value.packed)) if isinstance(value, PackedValue) else bool(value)


def summary_of(job: StoredJob) -> Summary:
    arg = job.load.get("arg")
    summary = {
        "Function": job.load.get("fun", "unknown-function"),
        "Arguments": arg if isinstance(arg, list) else [],
        "Target": job.load.get("tgt", "unknown-target"),
        "Target-type": job.load.get("tgt_type", "list"),
        "User": job.load.get("user", "root"),
        "StartTime": time_of(job.jid),
    }
    keywords = (each for each in summary["Arguments"] if isinstance(each, dict) and each.get("__kwarg__") is True)
    metadata = next((each.get("metadata") for each in keywords), None) if job.metadata is None else job.metadata
    optional = {"Metadata": metadata, "Minions": job.minions or None, "EndTime": job.endtime or None}
    return summary | {name: value for name, value in optional.items() if value is not None}


def _jid_at(name: str, value: Any) -> str:
    """A time without a zone is UTC, as jids are."""
    from dateutil.parser import parse

    try:
        when = parse(arguments.text(name, value)[:100])
        return f"{when.astimezone(datetime.UTC) if when.tzinfo else when:%Y%m%d%H%M%S%f}".zfill(20)
    except (ValueError, OverflowError):
        raise BadArguments(f"Argument {name!r}: {value!r:.100} is not a date or time.") from None


def _for_outputter(outputter: Any, data: Any) -> Any:
    return {"outputter": outputter, "data": data} if outputter else data


def _progress(call: FunctionCall, wanted: Any, message: str) -> None:
    if arguments.flag("display_progress", wanted):
        call.fire("progress", {"message": message})
