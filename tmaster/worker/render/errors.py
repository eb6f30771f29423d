"""How a render fails."""

from tmaster.errors import TmasterError

_QUOTED_LINES = 5
_MARKER = "    <======================"


class RenderError(TmasterError):
    """The message gives the cause and the place. Only `detail` quotes the source, which may hold secrets."""

    def __init__(self, cause: str, line: int | None = None, source: str = "", file: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.line = line
        self.source = source
        self.file = file

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part)
        return f"{place}: {self.cause}" if self.file else f"line {place}: {self.cause}" if place else self.cause

    def detail(self) -> str:
        """In Salt's layout, for sites that turn `pillar_safe_render_error` off."""
        lines = self.source.splitlines()
        if not self.line or self.line > len(lines):
            return self.cause
        lines[self.line - 1] += _MARKER
        first, last = max(self.line - 1 - _QUOTED_LINES, 0), self.line + _QUOTED_LINES
        quoted = ["[...]"] * (first > 0) + lines[first:last] + ["[...]"] * (last < len(lines))
        return "\n".join([f"{self.cause}; line {self.line}", "", "---", *quoted, "---"])


class LeftToSalt(TmasterError):
    """A native function was asked for something that only Salt's version does. It has done nothing yet."""
