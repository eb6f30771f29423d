"""`master.silent` and `master.drain`: the returns that have yet to come. Salt has no such runners."""

from collections.abc import Awaitable, Callable
from typing import Any

from twisted.internet.interfaces import IReactorTime
from twisted.internet.task import deferLater

from tmaster.access import JobRequest
from tmaster.access.functions import FunctionCall, Functions
from tmaster.access.orders import Gathered
from tmaster.config.schema import integer
from tmaster.fleet.delivery.dispatch import DRAINED_SECONDS, Dispatcher
from tmaster.fleet.delivery.held import HeldJobs
from tmaster.fleet.jobs.cache import JobCache
from tmaster.fleet.keys.directory import KeyDirectory
from tmaster.sansio.find_job import FIND_JOB
from tmaster.sansio.targeting import Target
from tmaster.sansio.verdict import retcode_of
from tmaster.sansio.wire.names import is_jid

from . import arguments

RETURN_SECONDS = 2  # A minion no longer lists a job as running while it sends the return.
_MAX_JOBS_PER_MINION = 1000


class AwaitedRunners:
    def __init__(
        self,
        cache: JobCache,
        keys: KeyDirectory,
        delivery: Dispatcher,
        held: HeldJobs,
        is_running_here: Callable[[str], object],
        clock: IReactorTime,
    ) -> None:
        self._cache = cache
        self._keys = keys
        self._delivery = delivery
        self._held = held
        self._is_running_here = is_running_here
        self._clock = clock

    def register(self, functions: Functions) -> None:
        functions.add_runner("master.silent", self.silent)
        functions.add_runner("master.drain", self.drain)

    async def silent(self, call: FunctionCall, jid: Any) -> dict[str, str]:
        return await self.why_silent(arguments.text("jid", jid), call.gather)

    async def why_silent(self, jid: str, gather: Callable[[JobRequest], Awaitable[Gathered]]) -> dict[str, str]:
        """For those that owe a return: `away`, `held`, `at_work` or `lost`. One that does not say is left out."""
        if (job := await self._cache.load(jid)) is None:
            return {}
        owing = set(job.minions).difference(await self._cache.returned(jid))
        if str(job.load.get("fun")).startswith(("runner.", "wheel.")):
            return dict.fromkeys(owing, "at_work") if self._is_running_here(jid) else {}
        found = dict.fromkeys(self._delivery.away(owing), "away") | dict.fromkeys(self._delivery.kept_for(jid), "held")
        if asked := sorted(owing - found.keys()):
            answers = (await gather(JobRequest(Target(asked, "list"), FIND_JOB, [jid]))).returns
            said = {minion: answer.get("return") for minion, answer in answers.items() if not retcode_of(answer)}
            found |= {minion: "at_work" if running else "lost" for minion, running in said.items()}
        if "lost" in found.values():
            await deferLater(self._clock, RETURN_SECONDS)
        returned = await self._cache.returned(jid)
        return {minion: why for minion, why in found.items() if minion not in returned}

    async def drain(self, call: FunctionCall, seconds: Any = 900, minions: Any = None) -> dict[str, Any]:
        """Holds new jobs for so long, or with 0 lets them go. Gives the jids that are `running` on each minion."""
        self._held.pause(min(arguments.parsed("seconds", integer(), seconds), DRAINED_SECONDS))
        asked = sorted(self._keys.accepted()) if minions is None else arguments.names("minions", minions)
        if not (self._held.is_paused and asked):
            return {"running": {}, "silent": []}
        found = await call.gather(JobRequest(Target(asked, "list"), "saltutil.running"))
        running = {minion: jids for minion, answer in found.returns.items() if (jids := _jids_in(answer.get("return")))}
        failed = {minion for minion, answer in found.returns.items() if not isinstance(answer.get("return"), list)}
        return {"running": running, "silent": sorted(failed.union(found.silent).difference(found.away))}


def _jids_in(running: object) -> list[str]:
    jobs = running[:_MAX_JOBS_PER_MINION] if isinstance(running, list) else ()
    work = (job for job in jobs if isinstance(job, dict) and job.get("fun") not in (FIND_JOB, "saltutil.running"))
    return [jid for job in work if is_jid(jid := job.get("jid"))]
