"""The plan of a batch: who gets the job next. Rollouts, orchestrations, the API and `salt --async -b` follow it.

    pending --begin--> active --end--> ended
       ^------put_back----'

1. `begin` takes the next step, and moves its minions to `active` at once. A driver that stores the plan does so
   between `begin` and the publish, so that after a crash nobody gets the job twice.
2. `put_back` is only for a step that is known not to have been sent.
3. No clock frees a slot. Only `end` does, once the minion has returned or the `FindJobWaiter` has given it up.
4. A silent minion counts as a failure: it answered the ping before, so the job may have brought it down.
5. A plan that is halted or paused begins no steps. Those who are at work still end.

There is no I/O, the time is an argument, and the fields are plain data, so that a plan can be stored and resumed.
"""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from itertools import islice

# Giving a minion up frees its slot, so a busy one that misses a question gets further ones.
TRIES = 3
TOO_MANY_FAILURES = "failhard"  # Salt's word for it, in `halted_reason`.


def share_of(amount: int | str, total: int) -> float:
    """`amount` is a count, or a percentage of `total` such as "10%"."""
    text = str(amount).strip()
    try:
        share = float(text[:-1]) * total / 100 if text.endswith("%") else int(text)
    except ValueError:
        share = -1
    if not 0 <= share < math.inf:
        raise ValueError(f"expected a count or a percentage, found {text!r}")
    return share


@dataclass
class Plan:
    pending: list[str]
    size: float  # Rounded down, but at least one.
    pause: float = 0  # For which a slot stays shut after its minion.
    max_failures: float = math.inf
    active: dict[str, float] = field(default_factory=dict)  # When each began.
    ended: dict[str, int | None] = field(default_factory=dict)  # The retcode, or None for one that fell silent.
    resting: list[float] = field(default_factory=list)  # When each slot that is shut opens.
    halted: str = ""  # The reason.
    is_paused: bool = False

    def __post_init__(self) -> None:
        self._failures = sum(retcode != 0 for retcode in self.ended.values())

    @property
    def is_over(self) -> bool:
        return not self.active and bool(self.halted or not self.pending)

    @property
    def deadline(self) -> float:
        """When `begin` may have more to give, even if nobody ends."""
        return min(self.resting, default=math.inf)

    def begin(self, now: float, ready: Container[str] | None = None) -> list[str]:
        """The minions to send the job to now. With `ready`, all others keep their place for later."""
        self.resting = [moment for moment in self.resting if moment > now]
        free = 0 if self.halted or self.is_paused else max(int(self.size), 1) - len(self.active) - len(self.resting)
        step = list(islice((minion for minion in self.pending if ready is None or minion in ready), max(free, 0)))
        for minion in step:
            self.pending.remove(minion)
            self.active[minion] = now
        return step

    def put_back(self, step: Sequence[str]) -> None:
        self.pending[:0] = [minion for minion in step if self.active.pop(minion, None) is not None]

    def end(self, minion: str, retcode: int | None, now: float) -> None:
        if self.active.pop(minion, None) is None:
            return
        self.ended[minion] = retcode
        if self.pause:
            self.resting.append(now + self.pause)
        self._failures += retcode != 0
        if self._failures > self.max_failures:
            self.halt(TOO_MANY_FAILURES)

    def halt(self, reason: str) -> None:
        self.halted = self.halted or reason

    def skip_pending(self) -> list[str]:
        """Gives those who will never have their turn, once."""
        skipped, self.pending = self.pending, []
        return skipped
