"""A job that takes its minions a few at a time: in one sliding window, or in stages with a gate after each."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tmaster.sansio.plan import share_of

MAX_SIZES = 100

# How a minion's turn ended: with a retcode, or else with one of these.
Ending = int | str
SILENT, UNKNOWN, CANCELLED = "silent", "unknown", "cancelled"


@dataclass(frozen=True, slots=True)
class Pace:
    """Making one raises ValueError."""

    sizes: Sequence[str]  # Counts or percentages. The last one repeats.
    max_failures: str | None = None
    pause: float = 0
    health: Sequence[Any] = ()  # A function and its arguments.
    approve: bool = False

    def __post_init__(self) -> None:
        if not 0 < len(self.sizes) <= MAX_SIZES or not all(share_of(size, 100) for size in self.sizes):
            raise ValueError("a batch needs a size above zero")
        share_of(self.max_failures or 0, 100)
        if not 0 <= self.pause < math.inf:
            raise ValueError("a pause is a number of seconds")

    @classmethod
    def from_request(cls, given: Mapping[str, Any]) -> "Pace":
        """From `batch`, and any of `max_failures`, `pause`, `health` and `approve`."""
        sizes, health, pause = given.get("batch"), given.get("health") or [], given.get("pause") or 0
        health, approve = [health] if isinstance(health, str) else health, given.get("approve", False)
        if unknown := given.keys() - {"batch", "max_failures", "pause", "health", "approve"}:
            raise ValueError(f"a rollout has no setting {min(map(str, unknown))[:50]!r}")
        if not (isinstance(health, list) and isinstance(approve, bool) and isinstance(pause, int | float)):
            raise ValueError("`health` is a function with its arguments, `approve` true or false, and `pause` seconds")
        listed = [str(size).strip() for size in (sizes if isinstance(sizes, list) else str(sizes).split(","))]
        limit = None if given.get("max_failures") is None else str(given["max_failures"])
        return cls(listed, limit, pause, health, approve)

    @property
    def has_stages(self) -> bool:
        return len(self.sizes) > 1 or bool(self.health) or self.approve

    def stages(self, minions: list[str]) -> list[list[str]]:
        if not self.has_stages:
            return [minions] if minions else []
        stages, taken = list[list[str]](), 0
        while taken < len(minions):
            size = max(int(share_of(self.sizes[min(len(stages), len(self.sizes) - 1)], len(minions))), 1)
            stages.append(minions[taken : taken + size])
            taken += size
        return stages

    def width(self, total: int) -> float:
        return total if self.has_stages else share_of(self.sizes[0], total)

    def failures_allowed(self, total: int) -> float:
        return math.inf if self.max_failures is None else share_of(self.max_failures, total)


@dataclass
class Sweep:
    stages: list[list[str]]
    absent: dict[str, str]  # Those that did not answer the ping, each as `away`, `silent` or `unknown`.
    active: set[str] = field(default_factory=set)
    ended: dict[str, Ending] = field(default_factory=dict)
    passed: set[int] = field(default_factory=set)
    passed_at: float = 0
    approved: set[int] = field(default_factory=set)
    awaited_approval: int | None = None  # The stage.
    halted: str = ""  # The reason.

    @property
    def total(self) -> int:
        return sum(map(len, self.stages))

    @property
    def failures(self) -> list[str]:
        return sorted(minion for minion, ending in self.ended.items() if ending != 0)

    def pending(self, stage: int | None = None) -> list[str]:
        stages = self.stages if stage is None else [self.stages[stage]]
        return [one for each in stages for one in each if one not in self.ended and one not in self.active]

    def apply(self, entry: Mapping[str, Any]) -> None:
        match entry["is"]:
            case "wave":
                self.active.update(entry["minions"])
            case "put_back":
                self.active.difference_update(entry["minions"])
            case "returned":
                self.active.discard(entry["minion"])
                self.ended[entry["minion"]] = entry["ending"]
            case "passed":
                self.passed.add(entry["stage"])
                self.passed_at = entry["at"]
            case "awaiting":
                self.awaited_approval = entry["stage"]
            case "approved":
                self.approved.add(entry["stage"])
                self.awaited_approval = None
            case "halted":
                self.halted = entry["reason"]

    def reopen(self) -> None:
        """Those that failed get another turn, and their stages another health check."""
        self.ended = {minion: ending for minion, ending in self.ended.items() if ending == 0}
        self.active, self.halted, self.awaited_approval = set(), "", None
        self.passed = {stage for stage in self.passed if not self.pending(stage)}
