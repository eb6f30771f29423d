"""Standard output and error: colour, the progress line, questions, and text made safe to show.

Minions choose their ids and returns. Whatever is not our own text passes through `clean` or `clean_lines` before it
is painted, also when the output is piped, since pipes end in terminals too.
"""

import contextlib
import io
import os
import re
import sys
from typing import Self, TextIO

from .parser import UsageError

# Controls other than the line feed and the tab, marks that reorder or break text, and what cannot be encoded.
UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

_CODES = {"bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33", "blue": "34", "cyan": "36"}
_ERASE_LINE = "\r\x1b[K"


def clean(value: object) -> str:
    """As one line, with anything unsafe spelt out."""
    return _spell_out(str(value)).replace("\n", "\\n").replace("\t", "\\t")


def clean_lines(value: object) -> list[str]:
    return _spell_out(str(value).replace("\r\n", "\n")).removesuffix("\n").split("\n")


def _spell_out(text: str) -> str:
    return UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


class Paint:
    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled

    def __call__(self, text: str, color: str | None) -> str:
        return f"\x1b[{_CODES[color]}m{text}\x1b[0m" if self.enabled and color and text else text


class Terminal:
    """Data goes to `out`. What is only meant for a person goes to `err`."""

    def __init__(self, stdin: TextIO, out: TextIO, err: TextIO) -> None:
        self.stdin = stdin
        self.out = out
        self.err = err
        self.is_interactive = _is_capable(out) and _is_capable(err)
        self._progress = ""
        self.choose_color(None)

    @classmethod
    def of_process(cls) -> Self:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # An accent must not end the run in an ASCII locale.
        return cls(sys.stdin or io.StringIO(), sys.stdout or io.StringIO(), sys.stderr or io.StringIO())

    def choose_color(self, wanted: bool | None) -> None:
        allowed = not os.environ.get("NO_COLOR")
        self.paint = Paint(allowed and _is_capable(self.out) if wanted is None else wanted)
        self.paint_note = Paint(allowed and _is_capable(self.err) if wanted is None else wanted)

    @property
    def width(self) -> int | None:
        """None unless a person is watching."""
        try:
            return (os.get_terminal_size(self.out.fileno()).columns or 80) if self.is_interactive else None
        except OSError:
            return 80

    @property
    def has_unicode(self) -> bool:
        return (self.err.encoding or "").lower().startswith("utf")

    def print(self, text: str) -> None:
        progress = self._progress
        self.show_progress(None)
        self.out.write(text + "\n")
        self.flush()
        self.show_progress(progress)

    def note(self, text: str) -> None:
        self.show_progress(None)
        self._tell(text + "\n")

    def error(self, message: str) -> None:
        self.note(self.paint_note("tmaster: ", "red") + "\n".join(clean_lines(message)))

    def flush(self) -> None:
        self.out.flush()

    def show_progress(self, line: str | None) -> None:
        """A line that stays below the output until it is replaced. It has to fit the width."""
        if self.is_interactive and (line or "") != self._progress:
            self._progress = line or ""
            self._tell(_ERASE_LINE + self._progress)

    def ask(self, question: str, way_around: str) -> str:
        self.flush()
        self.err.write(question)
        self.err.flush()
        answer = self.stdin.readline()
        if not self.stdin.isatty() or not answer:
            self.err.write("\n")
        if not answer:
            raise UsageError(f"no answer on standard input; use {way_around}")
        return answer.rstrip("\r\n")

    def ask_secret(self, question: str, way_around: str) -> str:
        if not self.stdin.isatty():
            return self.ask(question, way_around)
        import getpass

        try:
            return getpass.getpass(question)
        except EOFError:
            raise UsageError(f"no answer on standard input; use {way_around}") from None

    def _tell(self, text: str) -> None:
        """The terminal may have closed, while the data still goes to a file."""
        try:
            self.err.write(text)
            self.err.flush()
        except OSError:
            discard(self.err)


def discard(stream: TextIO) -> None:
    """For a stream that cannot be written. Python would try to flush it again at exit, and fail."""
    with contextlib.suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _is_capable(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"
