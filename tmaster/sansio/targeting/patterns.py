"""Globs and regular expressions that match as Python's do, but cannot run for ever.

Python's `re` decides what is valid, since minions use it. It cannot be interrupted, so the `regex` library matches.
"""

import fnmatch
import re
from collections.abc import Callable
from functools import cached_property
from re import _parser  # type: ignore[attr-defined]
from typing import Any

from .limits import MAX_PATTERN_CHARACTERS, MAX_REGEX_STEPS, BadTarget, CpuBudget, limit

_QUICK_SECONDS = 0.005
_QUICK_GLOB_STEPS = 1_000_000  # A glob takes at most the product of its length and the text's.

# What `re` reads as plain characters and `regex` as syntax of its own: fuzzy matching and POSIX classes.
_EXTENDED_SYNTAX = re.compile(r"(?s)(\\N\{[^}]*\}|\\.|\{\d*,?\d*\})|(\{|(?<=\[):(?=\^?[\w =:-]*:\]))")

Pattern = Callable[[str, CpuBudget], object]  # The result is true if the text matches.


def has_wildcard(glob: str) -> bool:
    return "*" in glob or "?" in glob or "[" in glob


class Literal:
    def __init__(self, text: str) -> None:
        self._text = text

    def __call__(self, text: str, budget: CpuBudget) -> bool:
        return text == self._text


class Glob:
    def __init__(self, glob: str) -> None:
        limit("characters in a pattern", len(glob), MAX_PATTERN_CHARACTERS)
        self._glob = glob
        self._longest_quick_text = _QUICK_GLOB_STEPS // (len(glob) + 1)

    @cached_property
    def match_short(self) -> Callable[[str], object]:
        """For text of a bounded length, such as an id."""
        return re.compile(fnmatch.translate(self._glob)).match

    @cached_property
    def _timed(self) -> Any:
        return _compile_timed(fnmatch.translate(self._glob))

    def __call__(self, text: str, budget: CpuBudget) -> object:
        if len(text) <= self._longest_quick_text:
            return self.match_short(text)
        return _match_timed(self._timed, text, budget)


class Regex:
    """Anchored at the start only. The first call raises BadTarget if it is invalid."""

    def __init__(self, pattern: str) -> None:
        limit("characters in a pattern", len(pattern), MAX_PATTERN_CHARACTERS)
        self._pattern = pattern

    @cached_property
    def mistake(self) -> str | None:
        try:
            parsed = _parser.parse(self._pattern)
            limit("steps in a regular expression", _steps(parsed), MAX_REGEX_STEPS)
            re.compile(self._pattern)
        except (re.error, ValueError, OverflowError, RecursionError) as error:
            return f"{self._pattern[:200]!r} is not a regular expression: {error}"
        return None

    @cached_property
    def _timed(self) -> Any:
        if self.mistake:
            raise BadTarget(self.mistake)
        return _compile_timed(_EXTENDED_SYNTAX.sub(lambda found: found[1] or "\\" + found[2], self._pattern))

    def __call__(self, text: str, budget: CpuBudget) -> object:
        return _match_timed(self._timed, text, budget)


def _steps(node: object) -> int:
    """`regex` unrolls repeats as it compiles, with no timeout. Only `re`'s private parser can tell their product."""
    if isinstance(node, tuple) and len(node) == 2 and str(node[0]).endswith("_REPEAT"):
        least, _, body = node[1]
        return int(least + 1) * _steps(body)
    if isinstance(node, tuple | list | _parser.SubPattern):
        return max(1, sum(_steps(part) for part in node if isinstance(part, tuple | list | _parser.SubPattern)))
    return 0


def _compile_timed(pattern: str) -> Any:
    import regex

    try:
        return regex.compile(pattern, regex.VERSION0, cache_pattern=False)
    except (regex.error, RecursionError) as error:
        raise BadTarget(f"{pattern[:200]!r} is not a regular expression: {error}") from None


def _match_timed(compiled: Any, text: str, budget: CpuBudget) -> object:
    budget.check()
    try:
        return compiled.match(text, None, None, False, False, _QUICK_SECONDS)  # Keywords would double the cost.
    except TimeoutError:
        pass
    try:
        # Without the GIL this time, which costs too much to give up for each of many quick matches.
        return compiled.match(text, concurrent=True, timeout=budget.remaining())
    except (TimeoutError, MemoryError):
        raise budget.exhausted() from None
