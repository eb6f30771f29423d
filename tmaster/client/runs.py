"""Orchestrations and rollouts, which run on the master, as a client starts, follows and steers them."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

from .errors import CallFailed, Unreachable
from .jobs import Published, Result, Status, result_of
from .master import MasterCommands

WAIT_SECONDS = 10
OUTAGE_SECONDS = 120  # Long enough for the master to restart.
_RETRY_SECONDS = 0.5
_ABSENT = {"away": Status.AWAY, "silent": Status.SILENT, "unknown": Status.UNKNOWN}
_WITHOUT_RETURN = {"silent": Status.SILENT, "unknown": Status.IN_DOUBT, "cancelled": Status.CANCELLED}


class Rollout(NamedTuple):
    """How a job takes its minions."""

    batch: int | str | Sequence[int | str]  # A count or a percentage. Several make stages, and the last repeats.
    max_failures: int | str | None = None
    pause: float = 0
    health: Sequence[Any] = ()  # A function and its arguments, which must succeed on a stage before the next.
    approve: bool = False  # Whether each further stage waits for an operator.

    def to_wire(self) -> dict[str, Any]:
        batch = self.batch if isinstance(self.batch, int | str) else list(self.batch)
        return self._asdict() | {
            "batch": batch,
            "health": self.health if isinstance(self.health, str) else list(self.health),
        }


class News:
    """Iterating gives each entry of a run's log, from its start to its end. It outlasts a restart of the master."""

    def __init__(self, master: MasterCommands, jid: str) -> None:
        self._master = master
        self._jid = jid
        self._position = 0
        self.is_over = self.is_current = False

    def __iter__(self) -> Iterator[dict[str, Any]]:
        while not self.is_over:
            yield from self.read(WAIT_SECONDS)

    def read(self, seconds: int) -> list[dict[str, Any]]:
        give_up_at = time.monotonic() + OUTAGE_SECONDS * bool(seconds)
        while True:
            try:
                found = self._master.runs("follow", jid=self._jid, position=self._position, seconds=seconds)
            except Unreachable:
                if time.monotonic() >= give_up_at:
                    raise
                time.sleep(_RETRY_SECONDS)
            else:
                self._position, self.is_over, self.is_current = found["position"], found["is_over"], found["is_current"]
                return list(found["news"])


class Batch:
    """Iterate over it for one Result per minion of a rollout, as they come."""

    def __init__(self, master: MasterCommands, jid: str) -> None:
        self.jid = jid
        self.jobs = [Published(jid, [], [], [])]
        self.expected: set[str] = set()
        self.running: set[str] = set()
        self.notices: list[dict[str, Any]] = []  # The entries that are no minion's result. The reader may empty it.
        self._master = master
        self._news = News(master, jid)
        self._waiting: set[str] = set()
        self._is_closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Result]:
        with self:
            while not self.done:
                yield from self.poll(WAIT_SECONDS)

    @property
    def done(self) -> bool:
        return self._news.is_over

    @property
    def is_current(self) -> bool:
        """Whether the last poll gave all that there was."""
        return self._news.is_current

    def close(self) -> None:
        """No further minion starts. Those at work carry on."""
        if not (self.done or self._is_closed):
            self._is_closed = True
            with contextlib.suppress(CallFailed):  # It has just ended.
                self._master.runs("halt", jid=self.jid)

    def poll(self, wait: float) -> list[Result]:
        """The results that have come, or else the next ones. Whole seconds count."""
        return [result for entry in self._news.read(round(wait)) for result in self._take(entry)]

    def _take(self, entry: dict[str, Any]) -> Iterator[Result]:
        kind = entry["is"]
        if kind == "targeted":
            self._waiting = {minion for stage in entry["stages"] for minion in stage}
            self.expected = self._waiting | set(entry["absent"])
            self.jobs = [Published(self.jid, sorted(self._waiting), [], [])]
            yield from (Result(minion, _ABSENT[why]) for minion, why in entry["absent"].items())
        elif kind in ("wave", "put_back"):
            (self.running.update if kind == "wave" else self.running.difference_update)(entry["minions"])
        elif kind == "returned":
            minion, jid = entry["minion"], entry.get("jid", self.jid)
            self.running.discard(minion)
            self._waiting.discard(minion)
            yield (
                result_of(minion, jid, entry["data"])
                if "data" in entry
                else Result(minion, _WITHOUT_RETURN[entry["ending"]], jid=jid)
            )
        else:
            self.notices.append(entry)
            if kind == "finished":
                yield from (Result(minion, Status.SKIPPED) for minion in sorted(self._waiting))
