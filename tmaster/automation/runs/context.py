"""What the steps of one run share: the master's parts, and the rules for writing to the log."""

import dataclasses
from collections.abc import Awaitable, Callable, Collection, Set
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from twisted.internet.interfaces import IReactorTime
from twisted.internet.task import deferLater
from twisted.logger import Logger

from tmaster.access import Operations
from tmaster.access.gathering import PASSING_FAULTS
from tmaster.access.operator import Operator, Proof
from tmaster.access.worker_calls import WorkerCalls
from tmaster.content.pool.interface import QueueFull, Workers
from tmaster.errors import StorageError
from tmaster.fleet.events import EventBus
from tmaster.fleet.jobs.cache import JobCache
from tmaster.runtime.clock import wall_time
from tmaster.runtime.logs import ThrottledLog
from tmaster.sansio.acl import Acl
from tmaster.sansio.find_job import RECONNECT_SECONDS
from tmaster.sansio.runs.state import RunState

from ..plans import RETRY_SECONDS
from .log import RunLog

T = TypeVar("T")

_PRESENCE_SECONDS = 1
_FOREVER = 3600  # A wait for a change needs no timer, and this one only keeps the code simple.


class Superseded(Exception):
    """The run is another master's now. This is no TmasterError, so that no step takes it for its own failure."""


class Nesting(Protocol):
    """What a run needs of `Runs` for the runs that it starts."""

    async def find(self, jid: str) -> RunLog | None: ...

    async def ended(self, log: RunLog) -> None: ...

    async def resume(self, log: RunLog, user: str) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Surroundings:
    operations: Operations
    workers: Workers
    cache: JobCache
    events: EventBus
    clock: IReactorTime
    connected: Callable[[], Set[str]]
    away: Callable[[list[str]], list[str]]  # Those of them that are known not to be connected.
    is_leader: Callable[[], bool]
    is_shared: bool  # Other masters write to the same logs.
    is_syndic: Callable[[str], bool]  # It has a key and matches targets, but runs no jobs.
    has_syndics: bool
    master_id: str
    step_seconds: float  # For a render, or a state on the master.


def stored_operator(operator: Operator) -> dict[str, Any]:
    rights = None if operator.rights.unlimited else list(operator.rights.entries)
    facts = {"proof": operator.proof.value, "eauth": operator.eauth, "address": operator.address}
    return {"user": operator.name, "parent": operator.parent or None, "operator": facts | {"rights": rights}}


class RunContext:
    """`reconnecting_since` is when the master started, if the run is older than that."""

    def __init__(self, log: RunLog, parts: Surroundings, runs: Nesting, reconnecting_since: float | None) -> None:
        self.log = log
        self.parts = parts
        self.runs = runs
        self.reconnecting_since = reconnecting_since
        self._others_work = log.others_work
        self._logger = ThrottledLog(parts.clock, Logger())
        spec, own = log.state.spec, log.state.spec["operator"]
        rights = Acl(unlimited=True) if own["rights"] is None else Acl(own["rights"])
        operator = Operator(spec["user"], rights, Proof(own["proof"]), own["address"], own["eauth"], parent=log.jid)
        # As in Salt, who may start an orchestration may have it do anything. A rollout keeps to its user's ACL.
        self.operator = operator if spec["kind"] == "rollout" else operator.as_master()

    @property
    def state(self) -> RunState:
        return self.log.state

    @property
    def now(self) -> float:
        return wall_time(self.parts.clock)

    @property
    def orchestration_jid(self) -> str:
        """That of the outermost run."""
        return str(self.state.spec["orchestration_jid"])

    def fire_arguments(self, data: dict[str, Any]) -> None:
        self.parts.events.fire(f"salt/run/{self.orchestration_jid}/args", data)

    def operator_for(self, jid: str) -> Operator:
        """A job is not its own parent."""
        return dataclasses.replace(self.operator, parent="") if jid == self.log.jid else self.operator

    def require_ours(self, *, to_send: bool = False) -> None:
        if self.log.others_work != self._others_work or (to_send and not self.parts.is_leader()):
            raise Superseded

    async def record(self, *entries: dict[str, Any], only_if: Callable[[], bool] = lambda: True) -> bool:
        """Waits out a store that is down. What has happened may be recorded by a master that no longer leads."""

        def make() -> list[dict[str, Any]]:
            self.require_ours(to_send=any(entry["is"] in ("began", "sent", "wave") for entry in entries))
            return list(entries) if only_if() else []

        return await self.patiently(lambda: self.log.append(make), (StorageError, OSError))

    async def patiently(
        self, work: Callable[[], Awaitable[T]], faults: tuple[type[Exception], ...] = PASSING_FAULTS
    ) -> T:
        while True:
            try:
                return await work()
            except faults as error:
                self._logger.error("the run {jid} has to wait: {reason}", jid=self.log.jid, reason=str(error))
            await deferLater(self.parts.clock, RETRY_SECONDS)

    async def until(self, holds: Callable[[], object], deadline: float | None = None) -> None:
        """Also ends at that wall time, or once the run is cancelled."""
        while not (holds() or self.state.cancelled or (deadline is not None and self.now >= deadline)):
            await self.log.wait(_FOREVER if deadline is None else deadline - self.now)
            self.require_ours()

    async def until_back(self, minions: Collection[str]) -> None:
        """After a restart, a job would miss those who are still reconnecting."""
        since, clock = self.reconnecting_since, self.parts.clock
        while since is not None and clock.seconds() < since + RECONNECT_SECONDS and not self.state.cancelled:
            if self.parts.connected() >= set(minions):
                return
            await self.log.wait(_PRESENCE_SECONDS)

    def surely_cached(self, began: float) -> bool:
        """Whether a job of that age, if it was sent at all, must still be in the job cache."""
        keep_seconds = self.parts.cache.keep_seconds
        return not keep_seconds or self.now - began < keep_seconds / 2

    async def in_worker(self, task: str, **order: Any) -> Any:
        """A task of `worker/orchestration`. The runners that it calls are this run's children."""
        spec, parts = self.state.spec, self.parts
        order = {"pillar": (self.state.compiled or {}).get("pillar", {}), "test": spec["test"], **order}
        order |= {name: spec["order"][name] for name in ("saltenv", "pillarenv")}
        handlers = {"runner": WorkerCalls(parts.operations, parts.events, self.operator).run_for_template}
        return await self.patiently(
            lambda: parts.workers.call(task, order, deadline=parts.step_seconds, handlers=handlers), (QueueFull,)
        )
