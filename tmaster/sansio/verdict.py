"""What a return means. The command, the API, the console, batches and the metrics all ask here.

An *answer* is the data of a return's event, or its entry in the job cache. A minion may put anything in it.

- The minion's word counts: a `retcode` that is not zero, or a `success` that is false, is a failure. So a failed state
  that an `onfail` made good is none, as in Salt. The states decide only where there is no `retcode`.
- A job of several functions has both fields once for each, in a map or a list, and one failure fails it. A function
  that raised an exception has no `retcode` there.
- The job cache holds a runner's or wheel function's whole `ret` event as the value. It is judged by that event and,
  as `salt-run` does, by a `retcode` in what the runner returned.
"""

import enum
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

Answer = Mapping[str, Any]

_TEST_WORD = re.compile(r"test=(?i:true|yes|on|1)")


class Verdict(enum.Enum):
    """The worst comes first."""

    FAILED = "failed"
    WOULD_CHANGE = "would_change"  # In a dry run.
    CHANGED = "changed"
    SUCCEEDED = "succeeded"


def verdict_of(answer: Answer) -> Verdict:
    if retcode_of(answer):
        return Verdict.FAILED
    found = set(map(verdict_of_state, _states(_unwrapped(answer))))
    if Verdict.CHANGED in found and asks_for_dry_run(answer.get("fun"), answer.get("fun_args")):
        return Verdict.WOULD_CHANGE  # Some states give a plain True with what they would do.
    return next((each for each in (Verdict.WOULD_CHANGE, Verdict.CHANGED) if each in found), Verdict.SUCCEEDED)


def retcode_of(answer: Answer) -> int:
    """The failure as one number, and zero for any other verdict."""
    if answer.get("retcode") == 0 and answer.get("success") is True:  # Nearly every return of a minion.
        return 0
    answer = _unwrapped(answer)
    codes = _each(answer.get("retcode"))
    if _is_from(answer, "runner.") and isinstance(value := answer.get("return"), dict):
        stated = (part.get("retcode") for part in (value, value.get("data")) if isinstance(part, dict))
        codes = [*codes, *(code for code in stated if type(code) is int)]
    for code in codes:
        if code:
            return int(code) if isinstance(code, int) else 1
    if False in _each(answer.get("success")):
        return 1
    return int("retcode" not in answer and Verdict.FAILED in map(verdict_of_state, _states(answer)))


def asks_for_dry_run(fun: object, args: object) -> bool:
    """`salt-call` reports its words unread, and a schedule its keywords as a plain map."""
    words = (
        f"test={each.get('test')}" if isinstance(each, dict) else each
        for each in (args if isinstance(args, list) else ())
    )
    return fun == "state.test" or any(isinstance(word, str) and _TEST_WORD.fullmatch(word) for word in words)


def value_of(answer: Answer) -> Any:
    """What the function returned."""
    return _unwrapped(answer).get("return")


def verdict_of_state(state: Mapping[str, Any]) -> Verdict:
    if state["result"] is None:
        return Verdict.WOULD_CHANGE
    return Verdict.FAILED if not state["result"] else Verdict.CHANGED if state.get("changes") else Verdict.SUCCEEDED


def _unwrapped(answer: Answer) -> Answer:
    if "retcode" in answer or "success" in answer:
        return answer
    event = answer.get("return")
    return event if isinstance(event, dict) and "jid" in event and _is_from(event, "runner.", "wheel.") else answer


def _is_from(answer: Answer, *kinds: str) -> bool:
    return isinstance(fun := answer.get("fun"), str) and fun.startswith(kinds)


def _each(field: object) -> Iterable[Any]:
    return field.values() if isinstance(field, dict) else field if isinstance(field, list) else (field,)


def _states(answer: Answer) -> Iterator[Mapping[str, Any]]:
    value = answer.get("return")
    runs: Iterable[Any] = (value,)
    if isinstance(answer.get("retcode"), dict | list):
        runs = _each(value)
    elif _is_from(answer, "runner.state.") and isinstance(value, dict):  # An orchestration.
        runs = _each(value.get("data"))
    for run in runs:
        for key, state in run.items() if isinstance(run, dict) else ():
            if isinstance(state, dict) and "result" in state and "_|-" in str(key):
                yield state
