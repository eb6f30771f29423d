"""Whether a step runs, given how those that it needs have ended. The rules are those of Salt 3008."""

import enum
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple


class Outcome(NamedTuple):
    result: bool | None  # None in a dry run, for a step that would change something.
    has_changes: bool
    ran: bool = True
    is_unknown: bool = False  # The master stopped during the step. It counts as failed.
    comment: str = ""
    duration: float = 0  # Milliseconds, as in Salt.


class Gate(enum.Enum):
    """The value is the comment of a step that does not run."""

    OPEN = "open"
    WATCHED = "watched"  # It runs, and if that changes nothing, so does its module's `mod_watch`.
    FAILED = "One or more requisite failed"
    NOTHING_FAILED = "State was not run because onfail req did not change"
    NOTHING_CHANGED = "State was not run because none of the onchanges reqs changed"


def gate_of(needs: Iterable[tuple[str, Outcome]]) -> Gate:
    by_kind: dict[str, list[Outcome]] = defaultdict(list)
    for kind, outcome in needs:
        by_kind[kind].append(outcome)
    is_watched = lacks_failure = has_change = wants_change = False
    for kind, outcomes in by_kind.items():
        good = [each for each in outcomes if each.result is not False]
        if kind.startswith("onfail"):
            # In a dry run, a step that would change counts as one that might fail.
            has_failure = any(each.result is not True and each.ran for each in outcomes)
            has_success = any(each.result is True for each in outcomes)
            lacks_failure |= has_success and (kind == "onfail_all" or not has_failure)
        elif kind.startswith("onchanges"):
            wants_change = True
            has_change |= any(each.has_changes for each in good)
        else:
            if len(good) < len(outcomes) and not (kind.endswith("_any") and any(each.ran for each in good)):
                return Gate.FAILED
            is_watched |= kind.startswith("watch") and any(each.has_changes for each in good)
    if lacks_failure and not (has_change and is_watched):
        return Gate.NOTHING_FAILED
    if wants_change and not has_change:
        return Gate.NOTHING_CHANGED
    return Gate.WATCHED if is_watched else Gate.OPEN
