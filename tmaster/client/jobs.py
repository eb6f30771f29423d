"""A job as a client sees it: what it orders, what the master answers, and how it went on each minion."""

import enum
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from tmaster.sansio.verdict import retcode_of


class Order(NamedTuple):
    """With a list of functions, `args` holds a list for each, made by `tmaster.arguments.with_keywords`."""

    target: str | Sequence[str]  # A list is a list of ids, whatever `target_type` says.
    function: str | Sequence[str]
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = MappingProxyType({})
    target_type: str = "glob"
    delimiter: str = ":"
    hold: float | None = None  # Seconds for which the master keeps the job for minions that are away.
    metadata: Mapping[str, Any] = MappingProxyType({})
    returner: str = ""


class Published(NamedTuple):
    jid: str
    minions: list[str]
    missing: list[str]  # Named in a list, but without an accepted key.
    away: list[str]  # Among `minions`, and known not to be connected.


class Status(enum.Enum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    SILENT = "no response"
    AWAY = "not connected"
    UNKNOWN = "no accepted key"
    HELD = "held"
    SKIPPED = "skipped"  # Its batch was stopped before its turn.
    IN_DOUBT = "outcome unknown"  # The master stopped while it was at work, and no return came.
    LOST = "lost"  # It is not at work on the job, and no return has come.
    CANCELLED = "cancelled"
    RUNNING = "at work"  # This and the next only in a look at a rollout that has not ended.
    WAITING = "waiting"


class Result(NamedTuple):
    minion: str
    status: Status
    value: Any = None
    retcode: int | None = None  # None unless the minion answered.
    jid: str | None = None
    outputter: str | None = None

    @property
    def ok(self) -> bool:
        return self.status is Status.SUCCEEDED

    @property
    def answered(self) -> bool:
        return self.status in (Status.SUCCEEDED, Status.FAILED)


def result_of(minion: str, jid: str, answer: Mapping[str, Any]) -> Result:
    """From a return's event, or its entry in the job cache."""
    retcode, outputter = retcode_of(answer), answer.get("out")
    status = Status.FAILED if retcode else Status.SUCCEEDED
    return Result(minion, status, answer.get("return"), retcode, jid, outputter if isinstance(outputter, str) else None)
