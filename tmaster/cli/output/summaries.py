"""Jobs and state runs, a line each."""

import calendar
import time
from collections.abc import Iterable
from typing import Any

from tmaster.cli.terminal import Terminal, clean

from .data import as_json
from .text import Cell, fold_names, local_time, plural, print_table, shorten, span

Summary = dict[str, Any]  # As the runners `record.*` give it.

_TARGET_WIDTH = 30
_COLORS = {"failed": "red", "no_return": "yellow", "would_change": "yellow", "changed": "cyan", "succeeded": "green"}


def print_jobs(terminal: Terminal, jobs: Iterable[Summary]) -> None:
    rows: list[list[Cell]] = [
        [
            (job["jid"], "cyan"),
            started(job["jid"]),
            str(job["user"] or f"({job.get('origin', 'unknown')})"),
            short_target(job["target"]),
            _outcome(job),
            call_line(job["fun"], job["arg"] if job["arg"] is not None else ["test=True"] * job.get("is_dry", 0)),
        ]
        for job in jobs
    ]
    print_table(terminal, ("jid", "started", "user", "target", "outcome", "function"), rows, cut=True)


def outcome_counts(job: Summary) -> dict[str, int]:
    """The worst first."""
    return {name: job[name] for name in _COLORS if job.get(name)}


def _outcome(job: Summary) -> Cell:
    if "verdict" in job:  # That of the one minion that was asked for.
        verdict = job["verdict"] or "no_return"
        return verdict.replace("_", " "), _COLORS[verdict]
    if not (counts := outcome_counts(job)):
        return "-"
    text = ", ".join(f"{number:,} {name.replace('_', ' ')}" for name, number in counts.items())
    return "running" if job.get("is_running") else text, _COLORS[next(iter(counts))]


def run_cell(run: Summary | None, *, is_dry: bool) -> tuple[str, str | None]:
    if run is None:
        return "-", None
    counts = {"failed": run["failed"], "would change" if is_dry else "changed": run["changed"]}
    text = ", ".join(f"{number:,} {name}" for name, number in counts.items() if number)
    plain = "did not run" if run["verdict"] == "failed" else "no changes"
    return f"{run['scope']}: {text or plain}, {ago(run['at'])}", _COLORS[run["verdict"]]


def print_run(terminal: Terminal, label: str, run: Summary | None, *, is_dry: bool) -> None:
    text, color = run_cell(run, is_dry=is_dry)
    terminal.print(
        f"  {label:<14}{terminal.paint(clean(text), color)}" + (f"  (job {clean(run['jid'])})" if run else "")
    )
    for state in run["states"] if run else ():
        verdict = "failed" if state["has_failed"] else "would_change" if is_dry else "changed"
        word = terminal.paint(verdict.replace("_", " ").ljust(14), _COLORS[verdict])
        terminal.print(f"    {word}" + clean(f"{state['id']}  {state['function']}  in {state['sls'] or '-'}"))


def ago(moment: float) -> str:
    return f"{span(time.time() - moment)} ago"


def functions_in(function: object) -> list[str]:
    return [str(name) for name in function] if isinstance(function, list) else [str(function)]


def short_target(target: object) -> str:
    if not isinstance(target, list):
        return shorten(str(target), _TARGET_WIDTH)
    names = ",".join(fold_names(map(str, target)))
    return names if len(names) <= _TARGET_WIDTH else plural(len(target), "minion")


def call_line(function: object, arguments: object, longest_word: int | None = None) -> str:
    words = [",".join(functions_in(function))]
    for argument in arguments if isinstance(arguments, list) else ():
        if isinstance(argument, dict) and argument.get("__kwarg__"):
            words += (f"{name}={_word(value)}" for name, value in argument.items() if name != "__kwarg__")
        else:
            words.append(_word(argument))
    return " ".join(shorten(word, longest_word) for word in words)


def _word(value: object) -> str:
    return value if isinstance(value, str) and value and " " not in value else as_json(value, one_line=True)


def started(jid: str) -> str:
    """A jid begins with the UTC time, unless the caller chose its own."""
    try:
        return local_time(calendar.timegm(time.strptime(jid[:14], "%Y%m%d%H%M%S")))
    except (ValueError, OverflowError):
        return "-"
