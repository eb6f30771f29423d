"""Tables, times and lists of names, for people."""

import re
import time
from collections.abc import Iterable, Sequence

from tmaster.cli.terminal import Terminal, clean

Cell = str | tuple[str, str | None]  # Text, or text and its colour.

_DIGITS = re.compile(r"([0-9]+)")
_LAST_NUMBER = re.compile(r"(.*?)([0-9]{1,18})([^0-9]*)")
_SHORTEST_RANGE = 3


def print_table(
    terminal: Terminal, headings: Sequence[str], rows: Iterable[Sequence[Cell]], *, cut: bool = False
) -> None:
    """With `cut`, the last column ends at the edge of a terminal. A pipe gets all of it."""
    table = [
        [_cell((heading.upper(), "bold")) for heading in headings],
        *([_cell(cell) for cell in row] for row in rows),
    ]
    widths = [max(len(row[column][0]) for row in table) + 2 for column in range(len(headings) - 1)]
    room = max(terminal.width - sum(widths) - 1, 20) if cut and terminal.width else None
    lines = []
    for *cells, (last, last_color) in table:
        start = (
            terminal.paint(text, color) + " " * (width - len(text))
            for (text, color), width in zip(cells, widths, strict=True)
        )
        lines.append(("".join(start) + terminal.paint(shorten(last, room), last_color)).rstrip())
    terminal.print("\n".join(lines))


def _cell(cell: Cell) -> tuple[str, str | None]:
    text, color = cell if isinstance(cell, tuple) else (cell, None)
    return clean(text), color


def shorten(text: str, room: int | None) -> str:
    return text if room is None or len(text) <= room else text[: max(room - 3, 0)] + "..."


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def span(seconds: float) -> str:
    if seconds < 10:
        return f"{max(seconds, 0):.1f}s"
    minutes, hours, days = int(seconds // 60), int(seconds // 3600), int(seconds // 86400)
    if days:
        return f"{days}d {hours % 24}h"
    if hours:
        return f"{hours}h {minutes % 60}m"
    return f"{minutes}m {int(seconds % 60)}s" if minutes else f"{int(seconds)}s"


def local_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def natural_order(name: str) -> list[tuple[int, str]]:
    """web2 before web10."""
    return [(len(part) * (place % 2), part) for place, part in enumerate(_DIGITS.split(name))]


def fold_names(names: Iterable[str]) -> list[str]:
    """web01, web02 and web03 become web[01-03]."""
    runs: list[list[str]] = []
    for name in sorted(names, key=natural_order):
        if runs and name == _successor(runs[-1][-1]):
            runs[-1].append(name)
        else:
            runs.append([name])
    return [clean(name) for run in runs for name in (run if len(run) < _SHORTEST_RANGE else [_range(run[0], run[-1])])]


def _successor(name: str) -> str | None:
    parts = _LAST_NUMBER.fullmatch(name)
    return f"{parts[1]}{int(parts[2]) + 1:0{len(parts[2])}}{parts[3]}" if parts else None


def _range(first: str, last: str) -> str:
    start, end = _LAST_NUMBER.fullmatch(first), _LAST_NUMBER.fullmatch(last)
    assert start and end
    return f"{start[1]}[{start[2]}-{end[2]}]{start[3]}"
