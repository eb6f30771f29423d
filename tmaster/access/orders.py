"""What an operator asks for, and what comes of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from twisted.internet.defer import Deferred, succeed

from tmaster.errors import BadMessage
from tmaster.sansio.targeting.target import Target
from tmaster.sansio.wire.names import is_jid

MAX_FUNCTIONS = 1000
MAX_FUNCTION_NAME = 256

# What a caller may send along to the minions.
EXTRAS = ("ret_config", "ret_kwargs", "metadata", "module_executors", "executor_opts", "master_id", "id", "start_event")


@dataclass(frozen=True, slots=True)
class JobRequest:
    """A job to publish. Making one checks its shape, and raises BadMessage."""

    target: Target
    fun: str | list[str]
    arg: list[Any] = field(default_factory=list)  # Keyword arguments are a last map with `__kwarg__: True`.
    ret: str = ""
    jid: str = ""  # Empty for a new one.
    extras: Mapping[str, Any] = field(default_factory=dict)  # Only the keys of EXTRAS count.
    timeout: float | None = None  # Tells syndics how long the caller waits.
    nocache: bool = False
    whole_target: Target | None = None  # Of a job that goes out in waves. The job cache shows this one.
    is_a_runners: bool = False  # A drain waits for that runner, so it must not hold the job that the runner awaits.

    def __post_init__(self) -> None:
        names = self.fun if isinstance(self.fun, list) else [self.fun]
        if not 0 < len(names) <= MAX_FUNCTIONS:
            raise BadMessage(f"a job has 1 to {MAX_FUNCTIONS} functions")
        if not all(isinstance(name, str) and 0 < len(name) <= MAX_FUNCTION_NAME for name in names):
            raise BadMessage(f"a function's name is text of 1 to {MAX_FUNCTION_NAME} characters")
        if not isinstance(self.arg, list):
            raise BadMessage("a job's arguments are a list")
        parallel = len(self.arg) == len(names) and all(isinstance(own, list | tuple) for own in self.arg)
        if isinstance(self.fun, list) and not parallel:
            raise BadMessage("a job of several functions needs one list of arguments for each")
        if self.jid and (not is_jid(self.jid) or self.jid in ("req", "nocache")):
            raise BadMessage(f"{str(self.jid)[:50]!r} is not a job id")


@dataclass(frozen=True, slots=True)
class PublishedJob:
    jid: str | None  # None if no minion matched, so that nothing was sent.
    minions: list[str]
    missing: list[str]  # Unknown names in a list target.
    away: list[str] = field(default_factory=list)  # Among `minions`, and known not to be connected.
    drained: list[str] = field(default_factory=list)  # Those for which a drain holds it.


@dataclass(frozen=True, slots=True)
class Gathered:
    jid: str | None
    minions: list[str]
    missing: list[str]
    returns: dict[str, dict[str, Any]]  # The data of each minion's return event.
    away: list[str] = field(default_factory=list)

    @property
    def silent(self) -> list[str]:
        return [minion for minion in self.minions if minion not in self.returns]


@dataclass(frozen=True, slots=True)
class FunctionResult:
    """Of a runner or wheel function. If it failed, `value` is text that says why."""

    fun: str  # Such as "runner.jobs.list_jobs".
    jid: str
    tag: str
    user: str
    value: Any = field(repr=False)
    success: bool
    retcode: int = 0
    fun_args: list[Any] = field(default_factory=list)  # Without their secrets.
    shown: Any = field(default=None, repr=False)  # The value as events may carry it.

    def to_wire(self) -> dict[str, Any]:
        """Salt's reply to `wheel`."""
        data = {"fun": self.fun, "jid": self.jid, "tag": self.tag, "user": self.user}
        data |= {"return": self.value, "success": self.success} | ({"retcode": self.retcode} if self.retcode else {})
        return {"tag": self.tag, "data": data}


@dataclass(frozen=True, slots=True)
class Started:
    jid: str
    tag: str
    finished: Deferred[FunctionResult]  # It does not fail, so it may be dropped.
    handed_over: Deferred[None] | None = None  # For a function that starts a run: once that is stored.

    def under_way(self) -> "Deferred[FunctionResult | None]":
        """None once the caller may leave, which for a run is when it is stored. A refusal gives its result."""
        known: Deferred[FunctionResult | None] = Deferred()

        def tell(outcome: Any) -> Any:
            if not known.called:
                known.callback(outcome)
            return outcome

        (self.handed_over or succeed(None)).addCallback(tell)
        self.finished.addCallback(tell)
        return known
