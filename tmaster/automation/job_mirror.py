"""Copies jobs and returns to the returner that `master_job_cache` or `ext_job_cache` names."""

from collections import deque
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

from twisted.application.service import Service
from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from tmaster.content.pool import NoSuchFunction
from tmaster.content.pool.site import Site
from tmaster.errors import TmasterError
from tmaster.fleet.jobs.ids import jid_at, time_of
from tmaster.runtime.clock import wall_time
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.patience import patiently
from tmaster.runtime.tasks import Tasks

PATIENCE_SECONDS = 4  # After 5, `salt` sends its job again.
MAX_KNOWN_JOBS = 10_000

Load = Mapping[str, Any]


class ReturnerMirror(Service):
    """Stock tools read from the returner as soon as they have their reply, so the reply waits for it, a little."""

    def __init__(
        self,
        returner: str,
        *,
        takes_returns: bool,
        takes_end_times: bool,
        is_clock_sure: Callable[[], bool],
        site: Site,
        clock: IReactorTime,
        tasks: Tasks,
        metrics: Metrics,
    ) -> None:
        self._returner = returner
        self._takes_returns = takes_returns
        self._takes_end_times = takes_end_times
        self._is_clock_sure = is_clock_sure
        self._site = site
        self._clock = clock
        self._tasks = tasks
        self._log = ThrottledLog(clock, Logger())
        self._logged: deque[str] = deque(maxlen=100)  # A failure that lasts is logged once.
        self._known: dict[str, None] = {}  # Jobs that the returner has.
        self._lacking: set[str] = set()  # Optional functions.
        self._failures = metrics.counter("returner_failures_total", "Writes that a job returner failed.", "returner")

    def startService(self) -> None:
        super().startService()
        self._tasks.spawn("returner", self._check())

    async def _check(self) -> None:
        """Also has a process ready, which a Salt helper would not be within the patience of the first job."""
        self._lacking.clear()
        await self._reported(self._site.run({"kind": "returner", "name": self._name("save_load"), "probe": True}))

    async def expire(self, now: float) -> None:
        await self._check()
        if self._is_clock_sure():  # The returner goes by the wall clock alone.
            await self._reported(self._optional("clean_old_jobs"))

    def save_load(self, jid: str, load: Load, minions: list[str]) -> Deferred[bool]:
        return self._patiently(self._save_load(jid, load, minions))

    def save_minions(self, jid: str, minions: list[str], syndic: str) -> Deferred[bool]:
        return self._patiently(self._optional("save_minions", jid, minions, syndic_id=syndic))

    async def save_return(self, load: Load) -> None:
        if self._takes_returns:
            await self._patiently(self._save_return(load))

    async def _save_load(self, jid: str, load: Load, minions: list[str]) -> None:
        await self._optional("prep_jid", nocache=False, passed_jid=jid)
        await self._call("save_load", jid, load, minions=minions)
        self._remember(jid)

    async def _save_return(self, load: Load) -> None:
        jid, result = load["jid"], load.get("return")
        if "fun" not in load and isinstance(result, Mapping):  # A runner's.
            load = {**{key: result[key] for key in ("fun", "user") if key in result}, **load}
        if jid not in self._known and not await self._optional("get_load", jid):
            await self._save_load(jid, load, [load["id"]])
        self._remember(jid)
        await self._call("returner", load)
        if self._takes_end_times:
            await self._optional("update_endtime", jid, self._end_time())

    def _end_time(self) -> str:
        return time_of(jid_at(int(wall_time(self._clock) * 1_000_000)))

    def _remember(self, jid: str) -> None:
        self._known[jid] = None
        if len(self._known) > MAX_KNOWN_JOBS:
            del self._known[next(iter(self._known))]

    def _name(self, function: str) -> str:
        return f"{self._returner}.{function}"

    async def _call(self, function: str, *args: Any, **kwargs: Any) -> Any:
        return await self._site.call("returner", self._name(function), args, kwargs, trim=True)

    async def _optional(self, function: str, *args: Any, **kwargs: Any) -> Any:
        try:
            return None if function in self._lacking else await self._call(function, *args, **kwargs)
        except NoSuchFunction:
            self._lacking.add(function)

    async def _reported(self, work: Coroutine[Any, Any, object]) -> None:
        try:
            await work
        except TmasterError as error:
            self._failures.inc(self._returner)
            if str(error) not in self._logged:
                self._log.error("the returner {name!r} failed: {error!r}", name=self._returner, error=str(error))
            self._logged.append(str(error))

    def _patiently(self, work: Coroutine[Any, Any, object]) -> Deferred[bool]:
        return patiently(self._clock, PATIENCE_SECONDS, self._tasks.spawn("returner", self._reported(work)))
