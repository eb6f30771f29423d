"""Following published jobs until every minion is accounted for.

As in Salt, a minion gets `timeout` seconds. It is then asked, by `saltutil.find_job`, whether it is still at work: a
yes gives it as long again, and no yes within `gather_job_timeout` makes it silent. Nobody waits for a minion that the
master knows to be away, but its answer counts if it comes while others are awaited.
"""

import os
import time
from collections.abc import Iterator
from typing import Self

from tmaster.errors import TmasterError
from tmaster.sansio.wire.events import TRIMMED

from .errors import NoMinions, Unreachable
from .feed import Answer, JobWatch, cached_answers
from .jobs import Order, Published, Result, Status, result_of
from .master import MasterCommands

_TICK_SECONDS = 0.25


class _Flight:
    """One published job that is not yet accounted for."""

    def __init__(self, job: Published, held: bool, check_at: float, open_until: float) -> None:
        self.jid = job.jid
        # What to report for those who are not waited for, unless they answer after all.
        self.absent = {
            **dict.fromkeys(job.away, Status.HELD if held else Status.AWAY),
            **dict.fromkeys(job.missing, Status.UNKNOWN),
        }
        self.targeted = frozenset(job.minions)
        self.waiting = set(job.minions) - self.absent.keys()
        self.reported: set[str] = set()
        self.trimmed: list[Result] = []  # Too large for an event.
        self.check_at = check_at
        self.open_until = open_until  # Syndics may name more minions until then.
        self.probe: Published | None = None
        self.unconfirmed: set[str] = set()


class Run:
    """Iterate over it for one Result per minion, as they come."""

    def __init__(self, master: MasterCommands, timeout: float | None) -> None:
        self._master = master
        self._timeout = master.settings.timeout if timeout is None else timeout
        self._feed = JobWatch(master)
        self._flights: dict[str, _Flight] = {}  # By their jid, and by that of their probe.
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
        self._feed.close()

    @property
    def done(self) -> bool:
        return not self._flights

    @property
    def running(self) -> set[str]:
        return {minion for flight in self._flights.values() for minion in flight.waiting}

    @property
    def unreported(self) -> int:
        """How many minions have the job, and no result yet."""
        return sum(len(flight.waiting) + len(flight.trimmed) for flight in set(self._flights.values()))

    def publish(self, order: Order) -> Published:
        job = self._master.publish(order)
        now, syndic_wait = time.monotonic(), self._master.settings.syndic_wait
        held = bool(order.hold or order.metadata.get("hold"))
        self._flights[job.jid] = _Flight(job, held, now + self._timeout, now + syndic_wait if syndic_wait else 0)
        self._feed.watch(job.jid)
        self.jobs.append(job)
        self.expected.update(job.minions, job.missing)
        return job

    def poll(self, wait: float) -> list[Result]:
        """The results that come within `wait` seconds."""
        results: list[Result] = []
        for news in self._feed.read(0 if any(map(self._is_over, self._flights.values())) else wait):
            flight = self._flights[news.jid]
            if isinstance(news, Answer):
                results += self._take(flight, news)
            elif news.jid == flight.jid:
                added = set(news.minions) - flight.reported - flight.targeted
                flight.waiting |= added
                self.expected |= added
        for flight in dict.fromkeys(self._flights.values()):
            results += self._check(flight)
            if self._is_over(flight):
                results += self._land(flight)
        return results

    def _take(self, flight: _Flight, answer: Answer) -> list[Result]:
        if answer.jid != flight.jid:
            if (state := answer.data.get("return")) and isinstance(state, dict):
                flight.unconfirmed.discard(answer.minion)
            return []
        if answer.minion in flight.reported:
            return []
        flight.reported.add(answer.minion)
        flight.waiting.discard(answer.minion)
        flight.unconfirmed.discard(answer.minion)
        self.expected.add(answer.minion)
        result = result_of(answer.minion, flight.jid, answer.data)
        if _is_trimmed(result.value):
            flight.trimmed.append(result)
            return []
        return [result]

    def _check(self, flight: _Flight) -> list[Result]:
        is_due = self._feed.current_at >= flight.check_at
        if flight.probe is None:
            if is_due and flight.waiting:
                return self._send_probe(flight)
            return []
        if flight.unconfirmed and not is_due:
            return []
        silent, away = flight.unconfirmed, set(flight.probe.away)
        self._drop_probe(flight)
        flight.check_at = time.monotonic() + self._timeout
        return self._give_up(flight, silent & away, Status.AWAY) + self._give_up(flight, silent - away, Status.SILENT)

    def _send_probe(self, flight: _Flight) -> list[Result]:
        flight.check_at = time.monotonic() + self._master.settings.gather_job_timeout
        try:
            flight.probe = self._master.publish(Order(sorted(flight.waiting), "saltutil.find_job", [flight.jid]))
        except NoMinions:  # Their keys have gone.
            return self._give_up(flight, set(flight.waiting), Status.UNKNOWN)
        except Unreachable:  # The master may be restarting. The feed ends the wait if it stays away.
            return []
        flight.unconfirmed = set(flight.waiting)
        self._flights[flight.probe.jid] = flight
        self._feed.watch(flight.probe.jid)
        return []

    def _drop_probe(self, flight: _Flight) -> None:
        if flight.probe:
            self._forget(flight.probe.jid)
            flight.probe = None

    def _forget(self, jid: str) -> None:
        del self._flights[jid]
        self._feed.jids.discard(jid)

    def _give_up(self, flight: _Flight, minions: set[str], status: Status) -> list[Result]:
        flight.waiting -= minions
        flight.reported |= minions
        # A syndic has a key, so it matches targets, but it runs no jobs.
        syndics = {name for name in minions if os.path.exists(self._master.settings.cachedir / "syndics" / name)}
        self.expected -= syndics
        return [Result(minion, status, jid=flight.jid) for minion in sorted(minions - syndics)]

    def _is_over(self, flight: _Flight) -> bool:
        return not flight.waiting and self._feed.current_at >= flight.open_until

    def _land(self, flight: _Flight) -> list[Result]:
        self._drop_probe(flight)
        self._forget(flight.jid)
        results = self._restore(flight)
        for status in (Status.AWAY, Status.HELD, Status.UNKNOWN):
            absent = {minion for minion, reason in flight.absent.items() if reason is status}
            results += self._give_up(flight, absent - flight.reported, status)
        return results

    def _restore(self, flight: _Flight) -> list[Result]:
        """The job cache has the whole of what was trimmed. One look serves all minions."""
        try:
            whole = cached_answers(self._master, flight.jid) if flight.trimmed else {}
        except TmasterError:
            whole = {}  # The trimmed value says so itself.
        return [
            result_of(part.minion, flight.jid, whole[part.minion]) if part.minion in whole else part
            for part in flight.trimmed
        ]


def _is_trimmed(value: object) -> bool:
    unvisited = [value]
    while unvisited:
        value = unvisited.pop()
        if value == TRIMMED:
            return True
        if isinstance(value, dict | list):
            unvisited += value.values() if isinstance(value, dict) else value
    return False
