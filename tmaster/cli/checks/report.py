"""Findings, and how they are printed."""

import contextlib
import enum
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TextIO

from tmaster.errors import Problem

_PLACES_SHOWN = 3


class Severity(enum.Enum):
    """In the order of printing. Only an error stops the start."""

    ERROR = "error"
    BROKEN = "broken"
    UNSUPPORTED = "not supported"
    NEEDS_SALT = "needs Salt"
    WARNING = "warning"
    NATIVE = "native"
    OK = "ok"


class CheckReport:
    def __init__(self, out: TextIO) -> None:
        self.counts: Counter[Severity] = Counter()
        self._out = out
        self._findings: dict[tuple[Severity, str], dict[str, None]] = {}
        self._native: dict[str, set[str]] = {}
        self._sections: dict[str, dict[tuple[Severity, str], dict[str, None]]] = {}
        self.asked_of_salt: dict[tuple[str, str], str] = {}  # The message for each kind and name.

    def add(self, verdict: Severity, message: str, place: str | None = None) -> None:
        """The same finding in many places is printed once."""
        self._findings.setdefault((verdict, message), {}).update({place: None} if place else {})

    def add_problems(self, verdict: Severity, problems: Iterable[Problem]) -> None:
        for problem in problems:
            self.add(verdict, str(problem))

    def add_use(self, verdict: Severity, kind: str, name: str, place: str | None = None, *, of_salt: str = "") -> None:
        """What is native needs no action, so it is only listed. `of_salt` is the kind, if Salt itself must have it."""
        if verdict is Severity.NATIVE:
            self._native.setdefault(kind, set()).add(name)
            return
        self.add(verdict, f"{kind} {name}", place)
        if verdict is Severity.NEEDS_SALT and of_salt:
            self.asked_of_salt[of_salt, name] = f"{kind} {name}"

    def salt_lacks(self, use: tuple[str, str], reason: str) -> None:
        message = self.asked_of_salt[use]
        for findings in self._sections.values():
            if (places := findings.pop((Severity.NEEDS_SALT, message), None)) is not None:
                findings[Severity.BROKEN, f"{message}: {reason}"] = places

    @contextlib.contextmanager
    def section(self, title: str) -> Iterator[None]:
        self._findings, self._native = {}, {}
        yield
        for kind, names in self._native.items():
            self.add(Severity.NATIVE, f"{kind}{'s' if len(names) > 1 else ''} {', '.join(sorted(names))}")
        if not self._findings:
            self.add(Severity.OK, "none")
        self._sections[title] = self._findings

    def print_sections(self) -> None:
        for title, findings in self._sections.items():
            self._print(title)
            for verdict, message in sorted(findings, key=lambda finding: list(Severity).index(finding[0])):
                self.counts[verdict] += 1
                self._print(f"  {verdict.value:14}{message}{_places(list(findings[verdict, message]))}")
            self._print("")

    def conclude(self, sentence: str) -> None:
        self._print(sentence)

    def _print(self, line: str) -> None:
        # Ids and the names of files can hold anything.
        print("".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in line), file=self._out)


def _places(places: list[str]) -> str:
    more = f" and {len(places) - _PLACES_SHOWN} more" if len(places) > _PLACES_SHOWN else ""
    return f" ({', '.join(places[:_PLACES_SHOWN])}{more})" if places else ""
