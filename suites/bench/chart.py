"""The comparison as an SVG bar chart."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path

_WIDTH, _LEFT, _FULL = 860, 200, 560
_TOP, _BAR, _GAP = 76, 15, 14
_COLOURS = {"stock": "#9aa3ad", "zeromq": "#1769aa", "tcp": "#2e9e7a"}
_NAMES = {"stock": "stock salt-master", "zeromq": "tmaster on ZeroMQ", "tcp": "tmaster on TCP"}


@dataclass(frozen=True)
class Row:
    title: str
    unit: str
    stock: float
    ours: Mapping[str, float]  # By transport.
    target: float

    @property
    def is_met(self) -> bool:
        return all(self.stock / value >= self.target for value in self.ours.values())

    def show(self, value: float) -> str:
        return f"{value:.{2 if value < 10 else 0}f} {self.unit}"


def write_chart(path: Path, rows: Sequence[Row], caption: str) -> None:
    step = _BAR * (1 + len(rows[0].ours)) + _GAP
    height = _TOP + step * len(rows) + 22
    shapes = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" width="{_WIDTH}" '
        'font-family="sans-serif" font-size="12" fill="#1f2328">',
        f'<rect width="{_WIDTH}" height="{height}" fill="#fff"/>',
        _text(16, 26, "CPU for each operation, memory and start-up time: shorter is better", 'font-size="16"'),
        *_legend(["stock", *rows[0].ours]),
        *(shape for at, row in enumerate(rows) for shape in _bars(row, _TOP + at * step)),
        _text(16, height - 12, caption, 'fill="#59636e"'),
        "</svg>",
    ]
    path.write_text("\n".join(shapes) + "\n")


def _legend(series: Sequence[str]) -> Iterator[str]:
    for at, name in enumerate(series):
        yield f'<rect x="{_LEFT + 160 * at}" y="44" width="12" height="12" fill="{_COLOURS[name]}"/>'
        yield _text(_LEFT + 160 * at + 18, 54, _NAMES[name])


def _bars(row: Row, top: int) -> Iterator[str]:
    """Each row has a scale of its own."""
    values = {"stock": row.stock, **row.ours}
    scale, bottom = _FULL / max(values.values()), top + _BAR * len(values)
    yield _text(_LEFT - 10, (top + bottom) / 2 + 3, row.title, 'text-anchor="end"')
    for at, (name, value) in enumerate(values.items()):
        y, end = top + at * _BAR, _LEFT + scale * value
        yield f'<rect x="{_LEFT}" y="{y}" width="{end - _LEFT:.1f}" height="{_BAR - 2}" fill="{_COLOURS[name]}"/>'
        ratio = "" if name == "stock" else f", {row.stock / value:.1f} times less"
        yield _text(end + 6, y + _BAR - 4, row.show(value) + ratio)


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(words)}</text>'
