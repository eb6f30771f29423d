"""Whom a caller still waits for. The master and the blocking client both decide it here.

1. A minion gets `timeout` seconds to return. It is then asked, by `saltutil.find_job`, whether it is still at work.
2. All who are due are asked together, in a round of `gather_timeout` seconds. Nobody is given up before a round ends,
   since the answer "not at work" can overtake the return itself.
3. A yes earns `timeout` seconds more, however often. `tries` silent rounds in a row end the wait.
4. So does a no. With several tries it takes a second: a minion that was held up gets the job and the question together,
   and may answer before the job has begun.
5. A question that could not be sent is no silence. Nor is a round in which minions may be reconnecting.

There is no I/O: call `check` at `deadline`, send its questions, and report what comes.
"""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from .verdict import Answer, retcode_of

FIND_JOB = "saltutil.find_job"
RECONNECT_SECONDS = 60  # What minions may take to find a master that has restarted.
ASK_AGAIN_SECONDS = 1


class Due(NamedTuple):
    silent: dict[str, str]  # The minions that are given up, each with its job.
    questions: dict[str, list[str]]  # For each job, whom to ask.
    stale: list[str]  # The jids of earlier questions, whose answers no longer count.


@dataclass(slots=True)
class _Awaited:
    jid: str
    ask_at: float
    silences: int = 0  # The rounds since its last yes.
    noes: int = 0


class FindJobWaiter:
    """A minion is awaited for one job at a time."""

    def __init__(self, timeout: float, gather_timeout: float, tries: int = 1) -> None:
        self.timeout = timeout
        self.gather_timeout = gather_timeout
        self._tries = tries
        self._awaited: dict[str, _Awaited] = {}
        self._unconfirmed: set[str] = set()  # Of the round that is under way.
        self._idle: set[str] = set()  # Those who said no in it.
        self._rounds: deque[list[str]] = deque()  # The jids of each one's questions. A late yes still counts.
        self._excused_until = -math.inf
        self.awaited = self._awaited.keys()
        self.deadline = math.inf

    def expect(self, jid: str, minions: Iterable[str], now: float) -> None:
        for minion in minions:
            self._awaited.setdefault(minion, _Awaited(jid, now + self.timeout))
        if not self._unconfirmed:
            self.deadline = min(self.deadline, now + self.timeout)

    def returned(self, minion: str) -> None:
        self._awaited.pop(minion, None)
        self._unconfirmed.discard(minion)

    def allow_for_restart(self, now: float) -> None:
        self._excused_until = now + RECONNECT_SECONDS

    def check(self, now: float) -> Due:
        due = Due({}, {}, [])
        if now < self.deadline:
            return due
        for minion in sorted(self._unconfirmed):
            awaited = self._awaited[minion]
            awaited.noes += minion in self._idle
            awaited.silences += minion not in self._idle and now >= self._excused_until
            if awaited.silences >= self._tries or awaited.noes >= min(self._tries, 2):
                due.silent[minion] = self._awaited.pop(minion).jid
        self._idle.clear()
        self._unconfirmed = {minion for minion, each in self._awaited.items() if each.ask_at <= now}
        for minion in sorted(self._unconfirmed):
            due.questions.setdefault(self._awaited[minion].jid, []).append(minion)
        while len(self._rounds) >= (self._tries if due.questions else 1):
            due.stale.extend(self._rounds.popleft())
        if due.questions:
            self._rounds.append([])
            self.deadline = now + self.gather_timeout
        else:
            self.deadline = min((each.ask_at for each in self._awaited.values()), default=math.inf)
        return due

    def asked(self, question: str, now: float) -> None:
        """The question went out, under that jid. The time that this took is not the minions'."""
        self._rounds[-1].append(question)
        self.deadline = now + self.gather_timeout

    def could_not_ask(self, minions: Iterable[str], now: float) -> None:
        self._unconfirmed.difference_update(minions)
        self.deadline = max(self.deadline, now + ASK_AGAIN_SECONDS)

    def answered(self, minion: str, answer: Answer, now: float) -> None:
        """An answer to any question that is not stale. An error says neither yes nor no."""
        awaited, job = self._awaited.get(minion), answer.get("return")
        if awaited is None or retcode_of(answer) or not isinstance(job, dict):
            return
        if job:
            awaited.ask_at, awaited.silences, awaited.noes = now + self.timeout, 0, 0
            self._unconfirmed.discard(minion)
        else:
            self._idle.add(minion)
