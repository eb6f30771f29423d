"""What a target may cost. Minions choose targets too, through the mine and peer publishing."""

from time import monotonic, thread_time

from tmaster.errors import BadMessage, LimitExceeded

MAX_TARGET_CHARACTERS = 4 * 1024 * 1024  # A list of 100,000 long ids fits.
MAX_LIST_ITEMS = 200_000
MAX_WORDS = 4096  # Of a compound target, with its node groups expanded.
MAX_DEPTH = 64  # Of parentheses, and of node groups within node groups.
MAX_PATTERN_CHARACTERS = 4096
MAX_KEY_PARTS = 64
MAX_REGEX_STEPS = 50_000  # With counted repeats written out, as the `regex` library does when it compiles.
MAX_CPU_SECONDS = 2.0  # To match one target against the whole fleet.


class BadTarget(BadMessage):
    """The target is malformed, or past a limit."""


class TargetTooCostly(BadTarget, LimitExceeded):
    """The target is past a limit."""


class CpuBudget:
    """What is left of a target's CPU time, for the thread that makes it. A busy machine does not use it up."""

    def __init__(self, seconds: float = MAX_CPU_SECONDS) -> None:
        self._end = thread_time() + seconds
        self._next_look = monotonic() + seconds

    def check(self) -> None:
        if monotonic() > self._next_look:  # The CPU clock costs a system call, and runs no faster than this one.
            self._next_look = monotonic() + self.remaining()

    def remaining(self) -> float:
        if (left := self._end - thread_time()) <= 0:
            raise self.exhausted()
        return left

    def exhausted(self) -> TargetTooCostly:
        return TargetTooCostly(f"matching the target takes more than {MAX_CPU_SECONDS:g} seconds of CPU time")


def limit(what: str, found: int, most: int) -> None:
    if found > most:
        raise TargetTooCostly(f"the target has more than {most} {what}")
