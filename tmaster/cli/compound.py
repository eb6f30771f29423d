"""The arguments of a job of several functions."""

from collections.abc import Collection, Sequence
from typing import Any

from tmaster.sansio.arguments import parse_arguments, with_keywords

from .parser import UsageError


def parse_compound(functions: int, words: Sequence[str], separator: str, verbatim: Collection[str]) -> list[list[Any]]:
    """One list of arguments for each function. Lone separators divide them, or failing that those inside words."""
    stand_alone = words.count(separator) == functions - 1
    groups: list[list[str]] = [[]]
    for word in words:
        if separator not in word or (stand_alone and word != separator):
            groups[-1].append(word)
            continue
        first, *others = ([part] if part else [] for part in word.split(separator))
        groups[-1] += first
        groups += others
    if not words:
        groups *= functions
    if len(groups) != functions:
        raise UsageError(f"{functions} functions need {functions} lists of arguments with {separator!r} between them")
    return [with_keywords(*parse_arguments(group, verbatim)) for group in groups]
