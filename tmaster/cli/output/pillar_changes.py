"""The report of `pillar.diff`, for a terminal and for a pull request."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from ..terminal import Paint, clean

NAMES_SHOWN = 10
VALUE_CHARACTERS = 300
MARKDOWN_CHARACTERS = 60_000  # GitHub refuses a comment of more than 65,536.

_TITLES = {
    "broken": "would stop compiling",
    "changed": "would change",
    "unknown": "could not be compared",
    "failing": "already with errors",
}
_COLORS = {"+": "green", "-": "red", "!": "red"}


def as_text(report: dict[str, Any], paint: Paint) -> Iterator[str]:
    for title, minions, lines in _groups(report):
        yield paint(f"{title}: {some_of(minions)}", "bold")
        yield from (paint(f"  {line}", _COLORS.get(line[0])) for line in lines)
        yield ""
    yield from (f"{label}: {some_of(names)}" for label, names in _notes(report))
    yield _summary(report)


def as_markdown(report: dict[str, Any]) -> Iterator[str]:
    """Ids, keys and values stand only in code blocks, where nothing is markup."""
    yield f"### Pillar: {_summary(report)}"
    sections = [(title, [f"# {some_of(minions)}", *lines]) for title, minions, lines in _groups(report)]
    sections += [(label, [f"# {some_of(names)}"]) for label, names in _notes(report)]
    room = MARKDOWN_CHARACTERS
    for title, lines in sections:
        body = "\n".join(lines)
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
        room -= len(title) + 2 * len(fence) + 20
        if room > 0:
            yield f"\n**{title}**\n\n{fence}diff\n{body[:room]}\n{fence}"
        if (room := room - len(body)) < 0:
            yield "\nThe report is cut here. `--out json` has all of it."
            return


def some_of(names: Sequence[str], most: int = NAMES_SHOWN) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return clean(", ".join(names[:most])) + more


def one_line(value: Any, most: int | None = VALUE_CHARACTERS) -> str:
    text = clean(json.dumps(value, ensure_ascii=False, default=str, skipkeys=True))
    return text if most is None or len(text) <= most else f"{text[:most]}... ({len(text)} characters)"


def counted(number: int, noun: str = "minion") -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _groups(report: dict[str, Any]) -> Iterator[tuple[str, list[str], list[str]]]:
    for kind, title in _TITLES.items():
        for group in report[kind]:
            lines = [f"! {clean(error)}" for error in group.get("errors", ())]
            for change in group.get("changes", ()):
                sides = (("-", "before"), ("+", "after"))
                lines += [
                    f"{sign} {clean(change['key'])}: {one_line(change[side])}" for sign, side in sides if side in change
                ]
            if "left_out" in group:
                lines.append(f"({group['left_out']} not shown: the report is too large, so try a narrower target)")
            yield f"{counted(len(group['minions']))} {title}", group["minions"], lines


def _notes(report: dict[str, Any]) -> list[tuple[str, list[str]]]:
    labels = {
        "unsteady": "Left out, since each compile changes them",
        "without_grains": "Left out, for want of cached grains",
    }
    return [(label, report[kind]) for kind, label in labels.items() if report[kind]]


def _summary(report: dict[str, Any]) -> str:
    counts = {kind: sum(len(group["minions"]) for group in report[kind]) for kind in ("changed", "broken", "unknown")}
    parts = [f"{count} {_TITLES[kind]}" for kind, count in counts.items() if count]
    total = counted(report["unchanged"] + sum(counts.values()))
    return f"Of {total}, {', '.join(parts)}." if parts else f"No change for {total}."
