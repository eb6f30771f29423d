"""What a person sees of a job: each answer, the progress line, and the summary."""

import time
from collections.abc import Collection
from typing import Any

from tmaster.client import Result, Status
from tmaster.sansio.verdict import Verdict, value_of, verdict_of

from . import exits
from .output.data import canonical
from .output.printer import ReturnPrinter
from .output.text import fold_names, natural_order, plural, shorten, span
from .terminal import Terminal

_COLORS = {
    Status.SUCCEEDED: "green",
    Status.FAILED: "red",
    Status.SILENT: "red",
    Status.AWAY: "yellow",
    Status.UNKNOWN: "yellow",
    Status.HELD: "blue",
    Status.SKIPPED: "yellow",
    Status.IN_DOUBT: "red",
    Status.LOST: "red",
    Status.CANCELLED: "red",
    Status.RUNNING: "cyan",
    Status.WAITING: "blue",
}
# Scripts look for Salt's wording.
_IN_PLACE_OF_A_RETURN = {
    Status.SILENT: "Minion did not return. [No response]",
    Status.AWAY: "Minion did not return. [Not connected]",
    Status.UNKNOWN: "Minion did not return. [No accepted key]",
    Status.HELD: "Minion did not return. [Held until it connects]",
    Status.SKIPPED: "Minion did not return. [Skipped: the batch was stopped]",
    Status.IN_DOUBT: "Minion did not return. [Outcome unknown: the master stopped]",
    Status.LOST: "Minion did not return. [Lost]",
    Status.CANCELLED: "Minion did not return. [Cancelled]",
}
_DIFFERS_BETWEEN_RUNS = ("start_time", "duration")
_BAR_WIDTH = 24
_FEW = 3


class JobReport:
    """With `group` or `static`, answers are kept until `finish`. Otherwise each is printed and forgotten."""

    def __init__(
        self,
        terminal: Terminal,
        printer: ReturnPrinter,
        *,
        group: bool = False,
        static: bool = False,
        hide_absent: bool = False,
    ) -> None:
        self._terminal = terminal
        self._printer = printer
        self._group = group
        self._static = static
        self._hide_absent = hide_absent
        self._kept: list[Result] = []
        self._would_change: set[str] = set()  # They are among those that succeeded.
        self._started = time.monotonic()
        self.minions: dict[Status, list[str]] = {status: [] for status in Status}

    @property
    def total(self) -> int:
        return sum(map(len, self.minions.values()))

    @property
    def exit_status(self) -> int:
        if not self.total:
            return exits.NO_MATCH
        went_well = len(self.minions[Status.SUCCEEDED]) + len(self.minions[Status.HELD])
        return exits.OK if went_well == self.total else exits.FAILED

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def add(self, result: Result) -> None:
        self.minions[result.status].append(result.minion)
        if result.ok and verdict_of({"return": result.value, "retcode": 0}) is Verdict.WOULD_CHANGE:
            self._would_change.add(result.minion)
        if not result.answered:
            if self._hide_absent:
                return
            result = result._replace(value=_IN_PLACE_OF_A_RETURN[result.status])
        if self._group or self._static:
            self._kept.append(result)
        else:
            self._print(result.minion, result)

    def add_call(self, result: Result) -> None:
        """The result of a runner or wheel function, as the job cache has it."""
        self.minions[result.status].append(result.minion)
        if self._printer.is_data:
            self._printer.print_data({result.minion: result.value})
        else:
            self._printer.print_call(value_of({"return": result.value}), failed=not result.ok)

    def finish(self) -> None:
        self._terminal.show_progress(None)
        results, self._kept = sorted(self._kept, key=lambda result: natural_order(result.minion)), []
        if self._group:
            self._print_groups(results)
        elif self._static and self._printer.is_data:
            self._printer.print_data({result.minion: result.value for result in results})
        else:
            for result in results:
                self._print(result.minion, result)

    def show_progress(self, expected: int, running: Collection[str]) -> None:
        width = self._terminal.width
        if width is None:
            return
        paint, expected = self._terminal.paint_note, max(expected, self.total, 1)
        text = f" {self.total}/{expected}  {span(self.elapsed)}"
        if failed := len(self.minions[Status.FAILED]):
            text += f"  {failed} failed"
        if running:
            text += f"  waiting for {', '.join(fold_names(running)) if len(running) <= _FEW else len(running)}"
        cells = min(_BAR_WIDTH, width // 4)
        filled = cells * self.total // expected
        full, empty = "━─" if self._terminal.has_unicode else "#-"
        bar = paint(full * filled, "red" if failed else "green") + paint(empty * (cells - filled), "dim")
        # As ASCII, since a wide character would wrap the line, and a wrapped line cannot be erased.
        self._terminal.show_progress(bar + shorten(text.encode("ascii", "replace").decode(), width - cells - 1))

    def summarise(self, heading: str, *, silent: str = Status.SILENT.value) -> None:
        paint = self._terminal.paint_note
        words = {status: status.value for status in Status} | {Status.SILENT: silent}
        groups = [(words[status], _COLORS[status], names) for status, names in self.minions.items()]
        groups[:1] = [
            ("succeeded", "green", [name for name in self.minions[Status.SUCCEEDED] if name not in self._would_change]),
            ("would change", "yellow", list(self._would_change)),
        ]
        labelled = [(f"{len(names):,} {word}", color, names) for word, color, names in groups if names]
        margin = max((len(label) for label, _, _ in labelled), default=0) + 2
        lines = ["", paint(heading, "bold")]
        for label, color, minions in labelled:
            names = ", ".join(fold_names(minions))
            if color == "green":  # The others are all named: someone has to look at them.
                names = shorten(names, max((self._terminal.width or 120) - margin - 3, 20))
            lines.append(f"  {paint(label.ljust(margin), color)}{names}")
        self._terminal.note("\n".join(lines))

    def _print(self, name: str, result: Result) -> None:
        self._printer.print(
            name, result.value, result.outputter, failed=result.status not in (Status.SUCCEEDED, Status.HELD)
        )

    def _print_groups(self, results: list[Result]) -> None:
        alike: dict[tuple[Status, str], list[Result]] = {}
        for result in results:
            alike.setdefault((result.status, _likeness(result)), []).append(result)
        groups = sorted(alike.values(), key=len, reverse=True)  # The odd ones come last, where the eye is.
        if self._printer.is_data:
            self._printer.print_data(
                [
                    {
                        "minions": [one.minion for one in group],
                        "status": group[0].status.value,
                        "return": group[0].value,
                    }
                    for group in groups
                ]
            )
            return
        for group in groups:
            names = ", ".join(fold_names(one.minion for one in group))
            self._print(names if len(group) == 1 else f"{names} ({plural(len(group), 'minion')})", group[0])


def _likeness(result: Result) -> str:
    value = result.value
    if result.outputter == "highstate" and isinstance(value, dict):
        value = {key: _without_times(state) for key, state in value.items()}
    return canonical(value)


def _without_times(state: Any) -> Any:
    return {k: v for k, v in state.items() if k not in _DIFFERS_BETWEEN_RUNS} if isinstance(state, dict) else state
