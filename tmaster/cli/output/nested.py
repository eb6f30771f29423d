"""Salt's default layout."""

from collections.abc import Iterator
from typing import Any

from tmaster.cli.terminal import Paint, clean, clean_lines

_DEEPEST = 100


def nested(value: Any, paint: Paint, indent: int = 0, *, failed: bool = False) -> list[str]:
    return list(_Layout(paint, failed).lines(value, indent, "", 0))


class _Layout:
    def __init__(self, paint: Paint, failed: bool) -> None:
        self._paint = paint
        self._key_color = "red" if failed else "cyan"
        self._text_color = None if failed else "green"

    def lines(self, value: Any, indent: int, bullet: str, depth: int) -> Iterator[str]:
        margin = " " * indent
        if depth > _DEEPEST:
            yield f"{margin}(nested more than {_DEEPEST} deep)"
        elif isinstance(value, dict):
            if indent:
                yield margin + self._paint("-" * 10, self._key_color)
            for key in _in_order(value):
                yield margin + self._paint(f"{clean(key)}:", self._key_color)
                yield from self.lines(value[key], indent + 4, "", depth + 1)
        elif isinstance(value, list | tuple):
            for item in value:
                is_container = isinstance(item, dict | list | tuple)
                if is_container:
                    yield margin + self._paint("|_", self._text_color)
                yield from self.lines(item, indent + 2 * is_container, "- ", depth + 1)
        elif value != "" or bullet:
            color = self._text_color if isinstance(value, str) else "yellow"
            for line in clean_lines(value):
                yield margin + self._paint(bullet + line, color)
                bullet = " " * len(bullet)


def _in_order(keys: dict[Any, Any]) -> list[Any]:
    try:
        return sorted(keys)
    except TypeError:
        return sorted(keys, key=str)
