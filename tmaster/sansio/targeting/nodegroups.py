"""Node groups: names for compound targets."""

import re
from collections.abc import Mapping, Sequence

from .limits import MAX_DEPTH, MAX_WORDS, BadTarget, limit

Nodegroups = Mapping[str, str | Sequence[object]]

OPERATORS = frozenset({"and", "or", "not", "(", ")"})

_TYPED_OR_GLOB = re.compile(r"^[A-Z]@|\*")
_REGEX_CHARACTER = re.compile(r"[()\[\]{}\\?]")


def names_group(word: str) -> bool:
    return word.startswith("N@") and len(word) > 2


def expand(words: Sequence[str], nodegroups: Nodegroups, within: tuple[str, ...] = ()) -> list[str]:
    """Replaces each `N@name` by that group's words."""
    expanded: list[str] = []
    for word in words:
        expanded += _group(word[2:], nodegroups, within) if names_group(word) else [word]
        limit("words", len(expanded), MAX_WORDS)
    return expanded


def _group(name: str, nodegroups: Nodegroups, within: tuple[str, ...]) -> list[str]:
    if name in within:
        raise BadTarget(f"the node group {name!r} contains itself")
    limit("levels of node groups", len(within), MAX_DEPTH)
    definition = nodegroups.get(name)
    if not isinstance(definition, str | list | tuple):
        raise BadTarget(f"there is no node group {name[:200]!r}")
    words = definition.split() if isinstance(definition, str) else [str(word) for word in definition]
    if not any(word in OPERATORS or _TYPED_OR_GLOB.search(word) for word in words):
        # A comma is the list's separator; that Salt also joins regular expressions with one is its own oddity.
        return [("E@" if any(map(_REGEX_CHARACTER.search, words)) else "L@") + ",".join(words)]
    # All lines of Salt leave the parentheses off an outermost group that holds no other. The stock tools expand
    # groups themselves, so adding them here would give one target two meanings.
    if not within and not any(map(names_group, words)):
        return words
    return ["(", *expand(words, nodegroups, (*within, name)), ")"]
