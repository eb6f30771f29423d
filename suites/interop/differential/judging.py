"""Compares tmaster's signatures and answers with those of Salt's three lines."""

from collections.abc import Iterator
from typing import Any

from .arguments import FOLLOWED, LEFT_TO_SALT, LENIENT
from .calls import native_signatures
from .probe import Parameter

SHOWN_EACH = 2


def differences(generated: dict[str, Any], ours: dict[str, Any], lines: dict[str, Any]) -> Iterator[str]:
    """Where the lines disagree, the first of FOLLOWED in which a call works is right."""
    for line, theirs in lines.items():
        for kind in ("filters", "tests"):
            if missing := set(theirs[kind]) - set(ours[kind]):
                yield f"{line} has the {kind} {sorted(missing)}"
    for name, signature in native_signatures().items():
        followed = next(some for prefix, some in FOLLOWED.items() if name.startswith(prefix))
        known = {line: theirs["calls"][name] for line, theirs in lines.items() if name in theirs["calls"]}
        if not known:
            yield f"{name} is in no line of Salt's"
            continue
        if faults := {
            fault for each in known.values() for fault in _signature_faults(name, signature, each["signature"])
        }:
            yield f"{name}: {'; '.join(sorted(faults))}"
        wrong, worked = [], 0
        for index, (call, outcome) in enumerate(zip(generated[name], ours["calls"][name]["outcomes"], strict=True)):
            outcomes = [(line, known[line]["outcomes"][index]) for line in followed if line in known]
            line, right = next((each for each in outcomes if not _fails(each[1])), outcomes[0])
            worked += not _fails(right)
            if outcome != right and not (_fails(right) and (_fails(outcome) or name in LENIENT)):
                wrong.append(f"{name} with {call}\n    gives {outcome:.400}\n    {line}: {right:.400}")
        yield from wrong[:SHOWN_EACH]
        if worked < len(generated[name]) / 5:
            yield f"{name} works in only {worked} of its calls, so the comparison says little: {right:.400}"


def _fails(outcome: str) -> bool:
    return outcome.startswith("fails: ")


def _signature_faults(name: str, ours: list[Parameter] | None, salts: list[Parameter] | None) -> Iterator[str]:
    """A function may lack the last of Salt's parameters, as such a call goes to the helper. A filter may not."""
    if ours is None or salts is None:
        return
    if name.startswith("|"):  # Nobody can name what a filter is applied to.
        ours, salts = (each[each[0][1] != "VAR_POSITIONAL" :] for each in (ours, salts))
    our_order, their_order = ([key for key, kind, _ in each if kind.startswith("POS")] for each in (ours, salts))
    if any(mine != theirs for mine, theirs in zip(our_order, their_order, strict=False)):
        yield f"it takes {our_order} by position, and Salt's {their_order}"
    our_names, their_names = ({key: need for key, kind, need in each if "VAR_" not in kind} for each in (ours, salts))
    passes_on = name == "|http_query"  # To `http.query`, whatever it is given.
    if not passes_on and (
        lacking := [key for key in their_names if key not in (*our_names, *LEFT_TO_SALT.get(name, "").split())]
    ):
        yield f"it lacks {' '.join(lacking)}"
    if demanded := [key for key, need in our_names.items() if need and not their_names.get(key, True)]:
        yield f"Salt's does without {demanded}"
