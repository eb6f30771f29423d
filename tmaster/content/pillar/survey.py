"""Runs a task of `worker/comparison_tasks.py` for many minions, with the grains that they last reported."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from twisted.internet.defer import Deferred, FirstError, gatherResults

from tmaster.content.pool.interface import DeadlinePassed
from tmaster.errors import TmasterError
from tmaster.sansio.wire.codec import pack

from .service import PillarService

AT_ONCE = 8
MAX_OVERDUE = 3  # A template that never ends would hold a worker for every minion in turn.
MAX_REPORT_BYTES = 16 * 2**20

# A task's result, or `{"failure": why}` if it has none, or None for a minion without cached grains.
Outcome = dict[str, Any] | None


async def survey(
    service: PillarService,
    task: str,
    minions: Iterable[str],
    environments: Mapping[str, Any],
    report: Callable[[str, Outcome], object],
    **more: Any,
) -> None:
    """`environments` holds the `saltenv` and the `pillarenv`. Minions' own requests go first."""
    waiting, overdue = iter(minions), list[str]()

    async def outcome_of(minion: str) -> Outcome:
        if (subject := await service.cached(minion)) is None:
            return None
        if len(overdue) >= MAX_OVERDUE:
            return {"failure": "not tried, since the pillars of other minions passed their deadline"}
        try:
            return dict(await service.run(task, dataclasses.replace(subject, **environments), is_spare=True, **more))
        except TmasterError as error:
            if isinstance(error, DeadlinePassed):
                overdue.append(minion)
            return {"failure": str(error)}

    async def work() -> None:
        for minion in waiting:
            report(minion, await outcome_of(minion))

    lanes = [Deferred.fromCoroutine(work()) for _ in range(AT_ONCE)]
    try:
        await gatherResults(lanes, consumeErrors=True)
    except FirstError as error:
        for lane in lanes:
            lane.cancel()
        error.subFailure.raiseException()


class PillarChanges:
    """The outcomes of `pillar.diff`, with the minions grouped that have the same."""

    def __init__(self) -> None:
        self._groups: dict[str, dict[bytes, dict[str, Any]]] = {
            "changed": {},
            "broken": {},
            "unknown": {},
            "failing": {},
        }
        self._unchanged = self._bytes = 0
        self._without_grains: list[str] = []
        self._unsteady: set[str] = set()

    def add(self, minion: str, outcome: Outcome) -> None:
        if outcome is None:
            self._without_grains.append(minion)
        elif "failure" in outcome:
            self._join("unknown", minion, "errors", [outcome["failure"]])
        elif "errors" in outcome:
            self._join("broken", minion, "errors", outcome["errors"])
        else:
            self._unsteady.update(outcome["unsteady"])
            self._unchanged += not outcome["changes"]
            if outcome["changes"]:
                self._join("changed", minion, "changes", outcome["changes"])
            if outcome["failing"]:
                self._join("failing", minion, "errors", outcome["failing"])

    def report(self) -> dict[str, Any]:
        """The largest groups come first."""
        lists = {
            kind: sorted(
                ({**group, "minions": sorted(group["minions"])} for group in groups.values()),
                key=lambda group: (-len(group["minions"]), group["minions"][0]),
            )
            for kind, groups in self._groups.items()
        }
        rest = {"unsteady": sorted(self._unsteady), "without_grains": sorted(self._without_grains)}
        return {**lists, "unchanged": self._unchanged, **rest}

    def _join(self, kind: str, minion: str, name: str, items: list[Any]) -> None:
        packed, groups = pack(items), self._groups[kind]
        if (digest := hashlib.sha256(packed).digest()) not in groups:
            self._bytes += len(packed)
            details = {name: items} if self._bytes <= MAX_REPORT_BYTES else {name: [], "left_out": len(items)}
            groups[digest] = {"minions": [], **details}
        groups[digest]["minions"].append(minion)
