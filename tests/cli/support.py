import io
from typing import NamedTuple

from tmaster.cli.main import main
from tmaster.cli.terminal import Terminal

# Clears the screen, sets the title, goes back over the line, opens a sequence in one byte, and reverses the text.
HOSTILE = "a\x1b[2J\x1b]0;title\x07\rb\x9b31m\u202ec\x08\x7f"


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


class Screen(io.StringIO):
    def isatty(self):
        return True


def tmaster(*words, typed="", screen=False):
    out, err = (Screen(), Screen()) if screen else (io.StringIO(), io.StringIO())
    status = main(words, Terminal(io.StringIO(typed), out, err))
    return Outcome(status, out.getvalue(), err.getvalue())


def unsafe_in(text):
    return [character for character in text if not character.isprintable() and character not in "\n\t"]
