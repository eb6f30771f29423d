"""The state of a run, as its log makes it.

    waiting --began--> running --ended--> ended --resumed, if it failed--> waiting
                ^         |
                +--retry--+

1. `began` is stored before anything of a step is sent, and names the jid that it will have. `sent` is stored before the
   point from which it must not be repeated.
2. Steps begin in their order, one at a time. One that is `parallel` holds up only those that need it.
3. While the run is paused, and after `failhard` or a cancellation, no step begins. Those under way still end.
4. An operator's entries may come from any master, at any moment. All others are the work of one master at a time.

Every entry is a map with `is` and `at`. What minions returned stands under `data`, and is not kept in memory.
"""

import enum
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from .ordering import Step
from .requisites import Gate, Outcome, gate_of
from .sweep import Sweep

Entry = Mapping[str, Any]

FORMAT = 1
OPERATORS_ENTRIES = frozenset({"paused", "resumed", "approved", "cancelled"})
WAIT = "salt.wait_for_event"
_COMMENT_CHARACTERS = 2000


class RunStatus(enum.StrEnum):
    RUNNING = "running"
    PAUSED = "paused"
    AWAITING_APPROVAL = "awaiting approval"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


@dataclass
class Progress:
    jid: str = ""  # Of the latest attempt.
    is_running: bool = False
    is_sent: bool = False
    away: list[str] = field(default_factory=list)  # Who was not connected when it was sent.
    began: float = 0  # The first attempt.
    attempt_began: float = 0
    number: int = 0  # Salt's `__run_num__`.
    position: int = 0  # In the log, from which on its returns stand.
    failed_attempts: list[str] = field(default_factory=list)  # Their comments.
    retry_at: float = 0
    seen: list[Any] = field(default_factory=list)  # The ids that a wait has had events of.
    sweep: Sweep | None = None
    outcome: Outcome | None = None


def outcome_of(ended: Entry) -> Outcome:
    result = ended["data"]
    comment, ran = str(result["comment"])[:_COMMENT_CHARACTERS], result.get("__state_ran__", True)
    return Outcome(result["result"], bool(result["changes"]), ran, ended["is_unknown"], comment, result["duration"])


class RunState:
    def __init__(self) -> None:
        self.spec: Entry = {}  # The entry `created`.
        self.compiled: Entry | None = None
        self.steps: list[Step] = []
        self.progress: list[Progress] = []
        self.is_paused = self.is_over = self.has_failed_hard = False
        self.cancelled: Entry | None = None
        self.rounds = 1  # One more each time that it is resumed after its end.
        self.ended_at = 0.0
        self._numbered = 0
        self._first_open = 0
        self._waits: list[int] = []

    @property
    def errors(self) -> list[str]:
        return list(self.compiled.get("errors", ())) if self.compiled else []

    @property
    def is_halted(self) -> bool:
        return self.has_failed_hard or self.cancelled is not None

    @property
    def has_succeeded(self) -> bool:
        return bool(self.steps) and all(one.outcome and one.outcome.result is not False for one in self.progress)

    @property
    def status(self) -> RunStatus:
        if self.is_over:
            failure = RunStatus.CANCELLED if self.cancelled else RunStatus.FAILED
            return RunStatus.SUCCEEDED if self.has_succeeded else failure
        if self.is_paused:
            return RunStatus.PAUSED
        return RunStatus.RUNNING if self.awaited_approval() is None else RunStatus.AWAITING_APPROVAL

    def awaited_approval(self) -> tuple[int, int] | None:
        """The step and its stage. Only a rollout asks for one."""
        sweep = self.progress[0].sweep if self.progress and not self.is_over and not self.cancelled else None
        return (0, sweep.awaited_approval) if sweep and sweep.awaited_approval is not None else None

    def due(self) -> Iterator[int]:
        """The steps that are under way, and those that may begin."""
        for index in range(self._first_open, len(self.steps)):
            step, progress = self.steps[index], self.progress[index]
            if progress.outcome:
                continue
            is_ready = not (self.is_paused or self.is_halted) and all(
                self.progress[other].outcome for _, other in step.needs
            )
            if progress.began or is_ready:
                yield index
            if not step.is_parallel:
                return

    @property
    def is_complete(self) -> bool:
        return self._first_open == len(self.steps) or (self.is_halted and next(self.due(), None) is None)

    def gate(self, index: int) -> Gate:
        return gate_of(
            (kind, outcome) for kind, other in self.steps[index].needs if (outcome := self.progress[other].outcome)
        )

    def waits(self) -> list[int]:
        """The steps that an event may still count for."""
        return [index for index in self._waits if not self.progress[index].outcome]

    def apply(self, entry: Entry, position: int) -> None:
        match entry["is"]:
            case "created":
                self.spec = entry
            case "compiled":
                self.compiled = entry
                self.steps = [
                    Step(low, [(kind, other) for kind, other in needs]) for low, needs in entry.get("steps", ())
                ]
                self.progress = [Progress() for _ in self.steps]
                self._waits = [index for index, step in enumerate(self.steps) if step.function == WAIT]
            case "paused":
                self.is_paused = True
            case "resumed":
                self.is_paused = False
                if self.is_over:
                    self._reopen()
            case "cancelled":
                self.cancelled, self.is_paused = entry, False
            case "finished":
                self.is_over, self.is_paused, self.ended_at = True, False, entry["at"]
            case _:
                self._apply_to_step(entry, entry["step"], position)

    def _apply_to_step(self, entry: Entry, index: int, position: int) -> None:
        progress = self.progress[index]
        match entry["is"]:
            case "began":
                progress.jid, progress.is_running, progress.is_sent = entry["jid"], True, False
                progress.began, progress.attempt_began = progress.began or entry["at"], entry["at"]
                progress.position = progress.position if progress.sweep else position
                self._number(progress)
                # A wait sees what happens from the step before it on.
                for other in self.waits() if self.steps[index].function != WAIT else ():
                    if not self.progress[other].is_running:
                        self.progress[other].seen = []
            case "sent":
                progress.is_sent, progress.away = True, list(entry.get("away", ()))
            case "targeted":
                progress.sweep = Sweep(entry["stages"], entry["absent"])
            case "seen":
                progress.seen += [each for each in entry["ids"] if each not in progress.seen]
            case "retry":
                progress.is_running, progress.retry_at, progress.sweep, progress.seen = False, entry["until"], None, []
                progress.failed_attempts.append(entry["comment"])
            case "ended":
                if entry["ran_twice"]:  # Salt gives `mod_watch` a number of its own.
                    self._number(progress)
                self._end(index, outcome_of(entry), position)
            case _ if progress.sweep:
                progress.sweep.apply(entry)

    def _end(self, index: int, outcome: Outcome, position: int) -> None:
        step, progress = self.steps[index], self.progress[index]
        if not progress.began:
            progress.position = position
            self._number(progress)
        progress.outcome, progress.is_running = outcome, False
        # As in Salt, which has moved on by the time that a parallel step fails.
        if outcome.result is False and not self.spec["test"] and not (step.is_parallel and outcome.ran):
            self.has_failed_hard |= bool(step.low.get("failhard", self.spec["failhard"]))
        for other in self.waits() if step.function == WAIT else ():  # Two waits for the same need two events.
            later = self.progress[other]
            if self.steps[other].low["name"] == step.low["name"] and not later.is_running:
                later.seen = [each for each in later.seen if each not in progress.seen]
        self._move_on()

    def _reopen(self) -> None:
        """What failed runs again, and so does what was skipped or run because of that."""
        again: set[int] = set()
        for index, (step, old) in enumerate(zip(self.steps, self.progress, strict=True)):
            causes = [kind for kind, other in step.needs if other in again]
            if old.outcome and old.outcome.result is not False:
                followed = any(kind.startswith("onfail") for kind in causes) or (causes and not old.outcome.ran)
                if not followed:
                    continue
            again.add(index)
            has_failed = old.outcome is None or old.outcome.result is False
            self.progress[index] = (
                Progress(old.jid, sweep=old.sweep, position=old.position) if has_failed else Progress()
            )
            if old.sweep:
                old.sweep.reopen()
        if self.errors:
            self.compiled = None
        self.is_over = self.has_failed_hard = False
        self.cancelled, self.rounds, self._first_open = None, self.rounds + 1, 0
        self._move_on()

    def _number(self, progress: Progress) -> None:
        progress.number, self._numbered = self._numbered, self._numbered + 1

    def _move_on(self) -> None:
        while self._first_open < len(self.steps) and self.progress[self._first_open].outcome:
            self._first_open += 1
