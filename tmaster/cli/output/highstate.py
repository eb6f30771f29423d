"""The results of states, in Salt's layout. A minion may send anything, so no field is taken on trust."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from tmaster.cli.terminal import Paint, Terminal, clean, clean_lines
from tmaster.sansio.verdict import Verdict, verdict_of_state

from .nested import nested
from .text import Cell, print_table

_MARGIN = 14
_DEEPEST_ORCHESTRATION = 8
_COLORS = {"Failed": "red", "Differs": "yellow", "Changed": "cyan", "Clean": "green"}
_SALTS_WORDS = dict(zip(Verdict, _COLORS, strict=True))
_SHOWN_IN_FULL = {"changes": {"Failed", "Differs", "Changed"}, "mixed": {"Failed"}, "terse": set()}


class StateStyle(NamedTuple):
    output: str = "full"
    verbose: bool = True


class _StateResult:
    def __init__(self, key: object, fields: dict[str, Any]) -> None:
        parts = str(key).split("_|-")
        if len(parts) < 4:
            parts = ["", str(key), str(key), ""]
        self.function = clean(f"{parts[0]}.{parts[-1]}")
        self.id = parts[1]
        self.name = "_|-".join(parts[2:-1])
        self.fields = fields
        self.changes = fields.get("changes")
        self.order = _number(fields.get("__run_num__"))
        self.milliseconds = _number(fields.get("duration"))
        self.verdict = _SALTS_WORDS[verdict_of_state(fields)]


def is_states(value: object) -> bool:
    return (
        isinstance(value, dict) and bool(value) and all(isinstance(v, dict) and "result" in v for v in value.values())
    )


def highstate(minion: str, value: Any, paint: Paint, style: StateStyle, *, failed: bool, depth: int = 0) -> list[str]:
    if isinstance(value, list) and failed:
        lines = [paint(f"{clean(minion)}:", "red"), paint("    Data failed to compile:", "red")]
        for error in value:
            lines += [paint(line, "red") for line in ("-" * 10, *(f"    {line}" for line in clean_lines(error)))]
        return lines
    if not is_states(value):
        return nested({minion: value}, paint, failed=failed)
    states = sorted((_StateResult(key, fields) for key, fields in value.items()), key=lambda state: state.order)
    verdicts = {state.verdict for state in states}
    lines = [paint(f"{clean(minion)}:", next((_COLORS[v] for v in ("Failed", "Differs") if v in verdicts), "green"))]
    for state in states:
        if state.verdict == "Clean" and not style.verbose:
            continue
        if state.verdict in _SHOWN_IN_FULL.get(style.output, set(_COLORS)):
            lines += _in_full(state, paint, style, depth)
        else:
            lines.append(paint(_in_one_line(state), _COLORS[state.verdict]))
    return [*lines, "", *_summary(minion, states, paint)]


def print_profile(terminal: Terminal, minion: str, value: dict[Any, Any]) -> None:
    """The slowest comes last, where the eye is."""
    states = sorted((_StateResult(key, fields) for key, fields in value.items()), key=lambda state: state.milliseconds)
    terminal.print(terminal.paint(f"{clean(minion)}:", "cyan"))
    rows: list[list[Cell]] = [
        [f"{state.milliseconds:13.3f}", (state.verdict, _COLORS[state.verdict]), state.function, state.id]
        for state in states
    ]
    print_table(terminal, ("duration (ms)", "result", "function", "id"), rows, cut=True)


def _in_one_line(state: _StateResult) -> str:
    line = f"  Name: {clean(state.name)} - Function: {state.function} - Result: {state.verdict}"
    if "start_time" in state.fields:
        line += f" - Started: {clean(state.fields['start_time'])} - Duration: {state.milliseconds} ms"
    return line


def _in_full(state: _StateResult, paint: Paint, style: StateStyle, depth: int) -> Iterator[str]:
    fields, color = state.fields, _COLORS[state.verdict]
    rows = {"ID": state.id, "Function": state.function}
    if state.name != state.id:
        rows["Name"] = state.name
    rows |= {"Result": fields["result"], "Comment": _as_text(fields.get("comment", ""))}
    if "start_time" in fields:
        rows |= {"Started": fields["start_time"], "Duration": f"{state.milliseconds} ms"}
    yield paint("-" * 10, color)
    for label, text in rows.items():
        yield from (paint(line, color) for line in _labelled(label, text))
    yield paint("Changes:".rjust(_MARGIN - 1), color)
    yield from _changes(state.changes, paint, style, depth)
    if fields.get("warnings"):
        yield from (paint(line, "red") for line in _labelled("Warnings", _as_text(fields["warnings"])))


def _labelled(label: str, text: object) -> list[str]:
    first, *others = clean_lines(text)
    return [f"{label:>{_MARGIN - 2}}: {first}", *(" " * _MARGIN + line for line in others)]


def _changes(changes: Any, paint: Paint, style: StateStyle, depth: int) -> list[str]:
    if not changes:
        return []
    below = changes.get("ret") if isinstance(changes, dict) and changes.get("out") == "highstate" else None
    if not isinstance(below, dict) or depth >= _DEEPEST_ORCHESTRATION:
        return nested(changes, paint, _MARGIN)
    blocks = (highstate(name, value, paint, style, failed=True, depth=depth + 1) for name, value in below.items())
    return [" " * _MARGIN + line for block in blocks for line in block]


def _summary(minion: str, states: list[_StateResult], paint: Paint) -> Iterator[str]:
    failed = sum(state.verdict == "Failed" for state in states)
    warned = sum(bool(state.fields.get("warnings")) for state in states)
    details = {
        "unchanged": sum(state.verdict == "Differs" for state in states),
        "changed": sum(bool(state.changes) for state in states),
    }
    detail = ", ".join(f"{name}={number}" for name, number in details.items() if number)
    digits = len(str(len(states)))
    rule = paint("-" * (11 + digits), "cyan")
    yield paint(f"Summary for {clean(minion)}", "cyan")
    yield rule
    yield paint(f"Succeeded: {len(states) - failed:>{digits}}", "green") + (f" ({detail})" if detail else "")
    yield paint(f"Failed:    {failed:>{digits}}", "red" if failed else "cyan")
    if warned:
        yield paint(f"Warnings:  {warned:>{digits}}", "red")
    yield rule
    yield paint(f"Total states run: {len(states):>{digits + 4}}", "cyan")
    side_by_side = [state.milliseconds for state in states if "__parallel__" in state.fields]
    total = sum(state.milliseconds for state in states) - sum(side_by_side) + max(side_by_side, default=0)
    amount, unit = (total / 1000, "s") if total >= 1000 else (total, "ms")
    yield paint(f"Total run time: {amount:>{digits + 6}.3f} {unit}", "cyan")


def _as_text(value: object) -> str:
    return ("\n".join(map(str, value)) if isinstance(value, list) else str(value)).strip()


def _number(value: object) -> float:
    try:
        return float(str(value).removesuffix(" ms"))
    except ValueError:
        return 0
