"""Following published jobs until every minion is accounted for.

`FindJobWaiter` decides how long that takes. Nobody waits for a minion that the master knows to be away, but its answer
counts if it comes while others are awaited.
"""

import contextlib
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

from tmaster.errors import TmasterError
from tmaster.sansio.find_job import FIND_JOB, FindJobWaiter
from tmaster.sansio.wire.events import TRIMMED

from .errors import NoMinions, Unreachable
from .jobs import Order, Published, Result, Status, result_of
from .master import MasterCommands
from .watch import JobWatch, PassedOn, cached_answers

_TICK_SECONDS = 0.25


@dataclass
class _OpenJob:
    """A published job that is not yet accounted for."""

    jid: str
    waiting: set[str] = field(default_factory=set)
    absent: dict[str, Status] = field(default_factory=dict)  # What to report for those who are not waited for.
    away: set[str] = field(default_factory=set)
    reported: set[str] = field(default_factory=set)
    trimmed: list[Result] = field(default_factory=list)  # Too large for an event.
    open_until: float = 0  # Syndics may name more minions until then.


class Run:
    """Iterate over it for one Result per minion, as they come."""

    def __init__(self, master: MasterCommands, timeout: float | None) -> None:
        self._master = master
        self._timeout = master.settings.timeout if timeout is None else timeout
        self._waiter = FindJobWaiter(self._timeout, master.settings.gather_job_timeout)
        self._watch = JobWatch(master)
        self._open: dict[str, _OpenJob] = {}
        self._why_silent: dict[str, Status] = {}  # As the master said at the last question.
        self._results: list[Result] = []  # Not yet handed to the caller.
        self.jobs: list[Published] = []
        self.expected: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Result]:
        with self:
            while not self.done:
                yield from self.poll(_TICK_SECONDS)

    def close(self) -> None:
        """Stops listening. The minions carry on."""
        self._watch.close()

    @property
    def done(self) -> bool:
        return not (self._open or self._results)

    @property
    def running(self) -> set[str]:
        return set(self._waiter.awaited)

    def publish(self, order: Order) -> None:
        (sent, drained), syndic_wait = self._master.submit(order), self._master.settings.syndic_wait
        away = Status.HELD if order.hold or order.metadata.get("hold") else Status.AWAY
        absent = dict.fromkeys(sent.away, away) | dict.fromkeys(sent.missing, Status.UNKNOWN)
        absent |= dict.fromkeys(drained, Status.HELD)
        open_until = time.monotonic() + syndic_wait if syndic_wait else 0
        job = _OpenJob(sent.jid, absent=absent, away=set(sent.away), open_until=open_until)
        self._follow(sent, job, set(sent.minions) - absent.keys())

    def poll(self, wait: float) -> list[Result]:
        """The results that come within `wait` seconds."""
        self._read(0 if any(map(self._is_over, self._open.values())) else wait)
        due = self._waiter.check(self._watch.current_at)
        self._watch.jids.difference_update(due.stale)
        for minion, jid in due.silent.items():
            self._give_up(self._open[jid], minion, self._why_silent.get(minion, Status.SILENT))
        for jid, minions in due.questions.items():
            self._ask(jid, minions)
        for job in [job for job in self._open.values() if self._is_over(job)]:
            del self._open[job.jid]
            self._watch.jids.discard(job.jid)
            self._restore(job)
            for minion in sorted(job.absent.keys() - job.reported):
                self._give_up(job, minion, job.absent[minion])
        return self._hand_over()

    def finish_early(self) -> list[Result]:
        """The results that have come and were not yet given. No job is sent."""
        with contextlib.suppress(TmasterError):
            self._read(0)
        for job in self._open.values():
            self._restore(job)
        return self._hand_over()

    def _hand_over(self) -> list[Result]:
        results, self._results = self._results, []
        return results

    def _follow(self, sent: Published, job: _OpenJob, awaited: set[str]) -> None:
        self._open[job.jid] = job
        self._watch.watch(job.jid)
        self.jobs.append(sent)
        self.expected.update(job.absent)
        self._expect(job, awaited)

    def _expect(self, job: _OpenJob, minions: set[str]) -> None:
        job.waiting |= minions
        self.expected |= minions
        self._waiter.expect(job.jid, minions, time.monotonic())

    def _read(self, wait: float) -> None:
        for news in self._watch.read(wait):
            job = self._open.get(news.jid)
            if isinstance(news, PassedOn):
                if job:
                    self._expect(job, set(news.minions) - job.reported - job.away)
            elif job is None:
                self._waiter.answered(news.minion, news.data, time.monotonic())
            elif news.minion not in job.reported:
                self._strike_off(job, news.minion)
                self.expected.add(news.minion)
                result = result_of(news.minion, job.jid, news.data)
                (job.trimmed if _is_trimmed(result.value) else self._results).append(result)

    def _ask(self, jid: str, minions: list[str]) -> None:
        try:
            question = self._master.publish(Order(minions, FIND_JOB, [jid]))
        except NoMinions:  # Their keys have gone.
            self._why_silent |= dict.fromkeys(minions, Status.UNKNOWN)
        except Unreachable:  # The master may be restarting. The watch ends the wait if it stays away.
            self._waiter.could_not_ask(minions, time.monotonic())
        else:
            self._why_silent |= dict.fromkeys(minions, Status.SILENT) | dict.fromkeys(question.away, Status.AWAY)
            self._waiter.asked(question.jid, time.monotonic())
            self._watch.watch(question.jid)

    def _strike_off(self, job: _OpenJob, minion: str) -> None:
        job.reported.add(minion)
        if minion in job.waiting:
            job.waiting.remove(minion)
            self._waiter.returned(minion)

    def _give_up(self, job: _OpenJob, minion: str, status: Status) -> None:
        self._strike_off(job, minion)
        if self._is_only_a_syndic(minion):
            self.expected.discard(minion)
        else:
            self._results.append(Result(minion, status, jid=job.jid))

    def _is_only_a_syndic(self, minion: str) -> bool:
        """A syndic has a key, so it matches targets, but it runs no jobs."""
        return os.path.exists(self._master.settings.cachedir / "syndics" / minion)

    def _is_over(self, job: _OpenJob) -> bool:
        return not job.waiting and self._watch.current_at >= job.open_until

    def _restore(self, job: _OpenJob) -> None:
        """The job cache has the whole of what was trimmed. One look serves all minions."""
        whole = {}
        with contextlib.suppress(TmasterError):  # The trimmed value says so itself.
            whole = cached_answers(self._master, job.jid) if job.trimmed else {}
        self._results += (
            result_of(part.minion, job.jid, whole[part.minion]) if part.minion in whole else part
            for part in job.trimmed
        )
        job.trimmed = []


def _is_trimmed(value: object) -> bool:
    unvisited = [value]
    while unvisited:
        value = unvisited.pop()
        if value == TRIMMED:
            return True
        if isinstance(value, dict | list):
            unvisited += value.values() if isinstance(value, dict) else value
    return False
