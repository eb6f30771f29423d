"""The master's `schedule`: runners that start in time."""

import datetime
import math
import random
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from twisted.application.service import Service
from twisted.internet.interfaces import IDelayedCall, IReactorTime
from twisted.logger import Logger

from tmaster.access import FunctionResult, Operations
from tmaster.config.automation import AutomationConfig
from tmaster.config.schedule import Period, ScheduledJob, moment
from tmaster.content.pool.site import Site
from tmaster.errors import TmasterError
from tmaster.fleet.events import EventBus
from tmaster.runtime.clock import wall_time
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.tasks import Tasks

OPERATOR = "Schedule"
START_DELAY_SECONDS = 1.0  # The listeners open after this service starts.
MAX_SLEEP_SECONDS = 60.0
SKIP_EXPLICIT_SECONDS = 60  # Salt skips what falls due within one of its loops from that time.

_DAY = datetime.timedelta(days=1)


@dataclass
class _ScheduleEntry:
    job: ScheduledJob
    due: float
    starting: bool = False  # As in Salt, a run on start heeds no range.


class Scheduler(Service):
    """Every master of a cluster keeps time, and the one that leads when a job is due runs it."""

    name = "scheduler"

    def __init__(
        self,
        config: AutomationConfig,
        *,
        clock: IReactorTime,
        operations: Operations,
        site: Site,
        events: EventBus,
        tasks: Tasks,
        metrics: Metrics,
        master_id: str,
        is_leader: Callable[[], bool],
        zone: datetime.tzinfo | None = None,
    ) -> None:
        self._config = config
        self._clock = clock
        self._operations = operations
        self._site = site
        self._events = events
        self._tasks = tasks
        self._master_id = master_id
        self._is_leader = is_leader
        self._zone = zone
        self._log = ThrottledLog(clock, Logger())
        self._entries: list[_ScheduleEntry] = []
        self._running: Counter[str] = Counter()
        self._timer: IDelayedCall | None = None
        self._runs = metrics.counter("scheduled_runs_total", "Scheduled jobs that fell due.", "job", "outcome")

    def startService(self) -> None:
        super().startService()
        self.reconfigure(self._config)

    def stopService(self) -> None:
        super().stopService()
        self._entries = []
        self._sleep(wall_time(self._clock))

    def reconfigure(self, config: AutomationConfig) -> None:
        """A job that has not changed keeps its time."""
        self._config = config
        if self.running:
            known = {entry.job.name: entry for entry in self._entries if entry.job in config.schedule}
            self._entries = [known.get(job.name) or self._enter(job) for job in config.schedule if job.enabled]
            self._sleep(wall_time(self._clock))

    def _enter(self, job: ScheduledJob) -> _ScheduleEntry:
        now = wall_time(self._clock)
        return (
            _ScheduleEntry(job, now + START_DELAY_SECONDS, True)
            if job.run_on_start
            else _ScheduleEntry(job, self._next(job, now))
        )

    def _sleep(self, now: float) -> None:
        if self._timer is not None and self._timer.active():
            self._timer.cancel()
        if self._entries:
            wait = min(entry.due for entry in self._entries) - now
            self._timer = self._clock.callLater(min(max(wait, 0), MAX_SLEEP_SECONDS), self._wake)

    def _wake(self) -> None:
        now = wall_time(self._clock)
        for entry in self._entries:
            job = entry.job
            if entry.due <= now:
                # However many times were missed, while the machine slept or its clock jumped, they make one run.
                starting, entry.starting, entry.due = entry.starting, False, self._next(job, now)
                self._fall_due(entry, now, starting)
            elif entry.due == math.inf or (job.interval and entry.due > now + job.interval + job.splay[1]):
                entry.due = self._next(job, now)  # A new month gives `when` a new time, or the clock went back.
        self._sleep(now)  # Not a second reading, which a jump back could turn into a long sleep.

    def _fall_due(self, entry: _ScheduleEntry, now: float, starting: bool) -> None:
        job = entry.job
        function = job.function if starting else self._function_at(job, now)
        if job.run_after_skip_range and not starting and (pause := job.skip_during_range) and self._within(pause, now):
            entry.due = min(entry.due, self._moment(pause.end, now) + 1)
        if not self._is_leader():
            return
        if not function or 0 < job.maxrunning <= self._running[job.name]:
            self._runs.inc(job.name, "skipped")
            return
        self._tasks.spawn("schedule", self._run(job, function))

    def _function_at(self, job: ScheduledJob, now: float) -> str:
        if (job.after and now <= self._moment(job.after, now)) or (job.until and now >= self._moment(job.until, now)):
            return ""
        if job.range and self._within(job.range, now) == job.range.invert:
            return "" if job.range.invert else job.skip_function
        if job.skip_during_range and self._within(job.skip_during_range, now):
            return job.skip_function
        if any(0 <= now - self._moment(words, now) < SKIP_EXPLICIT_SECONDS for words in job.skip_explicit):
            return job.skip_function
        return job.function

    def _within(self, period: Period, now: float) -> bool:
        start, end = self._moment(period.start, now), self._moment(period.end, now)
        return start <= now <= end if start <= end else not end < now < start  # The latter spans midnight.

    def _moment(self, words: str, now: float, days: int = 0) -> float:
        try:
            return moment(words, self._local(now) + days * _DAY).timestamp()
        except ValueError:  # The 31st, in a month without one.
            return -math.inf

    def _local(self, now: float) -> datetime.datetime:
        if self._zone is None:
            from dateutil import tz

            self._zone = tz.gettz() or datetime.UTC
        return datetime.datetime.fromtimestamp(now, self._zone)

    def _next(self, job: ScheduledJob, now: float) -> float:
        if job.interval:
            times = iter([now + job.interval])
        elif job.cron:
            times = cron_times(job.cron, self._local(now))
        else:
            times = iter(sorted(self._moment(words, now, days) for words in job.when for days in (0, 1)))
        regular = next((time for time in times if time > now), math.inf) + random.uniform(*job.splay)
        explicit = (self._moment(words, now) for words in job.run_explicit)
        return min([regular, *(time for time in explicit if time > now)])

    async def _run(self, job: ScheduledJob, function: str) -> None:
        self._running[job.name] += 1
        try:
            operator = self._operations.system_operator(OPERATOR)
            about = {f"__pub_{name}": value for name, value in self._about(job, function).items()}
            outcome = await self._operations.start_function(
                "runner", operator, function, job.args, {**job.kwargs, **about}, optional=about
            ).finished
        finally:
            self._running[job.name] -= 1
        self._runs.inc(job.name, "success" if outcome.success else "failure")
        if not outcome.success:
            self._log.error("the scheduled job {job!r} failed, as job {jid}", job=job.name, jid=outcome.jid)
        if job.return_job:
            shown = {"fun_args": outcome.fun_args, "return": outcome.shown}
            self._events.fire("__schedule_return", self._about(job, function) | _ending(outcome) | shown)
        for returner in dict.fromkeys((*job.returners, *self._config.schedule_returner)):
            try:
                await self._site.call("returner", f"{returner}.returner", [self._result(job, function, outcome)])
            except TmasterError as error:
                self._log.error("the result of {job!r} was not returned: {error}", job=job.name, error=error)

    def _about(self, job: ScheduledJob, function: str) -> dict[str, Any]:
        metadata = {name: value for name, value in job.for_returners.items() if name == "metadata"}
        return {"id": self._master_id, "fun": function, "schedule": job.name, **metadata}

    def _result(self, job: ScheduledJob, function: str, outcome: FunctionResult) -> dict[str, Any]:
        whole = {"fun_args": [*job.args, *([job.kwargs] if job.kwargs else [])], "return": outcome.value}
        return {**job.for_returners, **self._about(job, function), **_ending(outcome), **whole}


def _ending(outcome: FunctionResult) -> dict[str, Any]:
    return {"jid": outcome.jid, "retcode": outcome.retcode, "success": outcome.success}


def cron_times(line: str, after: datetime.datetime) -> Iterator[float]:
    """Ends where the line has no further time, as with a year that has passed or the 31st of February."""
    from croniter import croniter

    times = croniter(line, after, max_years_between_matches=50)
    every_hour = times.expanded[1] == ["*"]
    for time in times.all_next(float):
        # When daylight saving ends an hour comes twice. A job for 2:30 runs once, as in Salt.
        if every_hour or not datetime.datetime.fromtimestamp(time, after.tzinfo).fold:
            yield time
