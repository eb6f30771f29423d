"""News of the jobs that a client waits for: from the event socket, or else by polling the job cache."""

import math
import time
from typing import Any, NamedTuple

from tmaster.errors import AuthenticationError, AuthorizationError

from .errors import CallFailed, Unreachable
from .events import EventStream
from .master import MasterCommands

_FIRST_POLL_SECONDS = 0.1
_LONGEST_POLL_SECONDS = 2
_OUTAGE_SECONDS = 60  # Long enough for the master to restart.


class Returned(NamedTuple):
    jid: str
    minion: str
    data: dict[str, Any]


class PassedOn(NamedTuple):
    """A syndic has passed the job on to these minions."""

    jid: str
    minions: list[str]


def cached_answers(master: MasterCommands, jid: str) -> dict[str, dict[str, Any]]:
    job = master.runner("jobs.list_job", [jid], {}, master.settings.publish_timeout)
    answers = job.get("Result") if isinstance(job, dict) else None
    return {minion: data for minion, data in (answers or {}).items() if isinstance(data, dict)}


class JobWatch:
    """Open it before publishing. It may report one answer several times."""

    def __init__(self, master: MasterCommands) -> None:
        self._master = master
        self._stream: EventStream | None = None
        self._why_polling = ""
        self._interval = _FIRST_POLL_SECONDS
        self._poll_at = 0.0
        self._failing_since: float | None = None
        self.jids: set[str] = set()
        # All that the master knew at this time has been read. Timeouts go by it, so that a client which was held up,
        # by a pager for one, does not blame the minions.
        self.current_at = time.monotonic()
        self.interrupted_at = -math.inf  # When the master last seemed to be restarting.
        try:
            self._stream = EventStream(master.settings, self._concerns_us)
        except Unreachable as error:
            self._why_polling = str(error)

    def watch(self, jid: str) -> None:
        self.jids.add(jid)
        self._interval = _FIRST_POLL_SECONDS
        self._poll_at = time.monotonic() + self._interval

    def close(self) -> None:
        if self._stream:
            self._stream.close()
            self._stream = None

    def read(self, wait: float) -> list[Returned | PassedOn]:
        if self._stream:
            try:
                return self._read_events(self._stream, wait)
            except Unreachable as error:  # The job cache has whatever was missed.
                self._why_polling, self.interrupted_at = str(error), time.monotonic()
                self.close()
        time.sleep(max(0, min(wait, self._poll_at - time.monotonic())))
        return self._poll() if time.monotonic() >= self._poll_at else []

    def _concerns_us(self, tag: str) -> bool:
        return self._jid_in(tag) is not None

    def _jid_in(self, tag: str) -> str | None:
        if tag.startswith("salt/job/"):
            return jid if (jid := tag.split("/", 3)[2]) in self.jids else None
        if tag.startswith("syndic/") and self._master.settings.syndic_wait is not None:
            return next((part for part in tag.split("/") if part in self.jids), None)
        return None

    def _read_events(self, stream: EventStream, wait: float) -> list[Returned | PassedOn]:
        news: list[Returned | PassedOn] = []
        for tag, data in stream.read(wait):
            jid, minion, minions = self._jid_in(tag), data.get("id"), data.get("minions")
            if jid and isinstance(minion, str) and tag == f"salt/job/{jid}/ret/{minion}":
                news.append(Returned(jid, minion, data))
            elif jid and isinstance(minions, list):
                news.append(PassedOn(jid, [name for name in minions if isinstance(name, str)]))
        if stream.drained:
            self.current_at = time.monotonic()
        return news

    def _poll(self) -> list[Returned | PassedOn]:
        started = time.monotonic()
        self._interval = min(self._interval * 1.5, _LONGEST_POLL_SECONDS)
        news: list[Returned | PassedOn] = []
        try:
            for jid in self.jids:
                news += (Returned(jid, minion, data) for minion, data in cached_answers(self._master, jid).items())
        except (AuthenticationError, AuthorizationError) as error:
            raise AuthorizationError(
                f"job {min(self.jids)} was sent, but its returns are out of reach. They take the event socket "
                f"({self._why_polling}) or the right to run the runner jobs.list_job ({error})"
            ) from None
        except (Unreachable, CallFailed):  # It may be restarting, or busy.
            self._failing_since, self.interrupted_at = self._failing_since or started, started
            if started - self._failing_since > _OUTAGE_SECONDS:
                raise
        else:
            self._failing_since, self.current_at = None, started
        self._poll_at = time.monotonic() + self._interval
        return news
