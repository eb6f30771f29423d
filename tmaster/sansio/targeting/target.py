"""A target as an operator, a top file or a minion gives it."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .compound import TYPED_WORD, data_term, list_term, parse_compound
from .limits import MAX_LIST_ITEMS, MAX_TARGET_CHARACTERS, MAX_WORDS, BadTarget, CpuBudget, limit
from .nested import ABSENT, entry
from .nodegroups import OPERATORS, Nodegroups, expand, names_group
from .terms import (
    AddressMatch,
    DataTerm,
    ListTerm,
    MinionFacts,
    NameTerm,
    Node,
    RegexTerm,
    ResourceTerm,
    Term,
    glob_term,
    select,
)

_DATA_KINDS = {"grain": "G", "grain_pcre": "P", "pillar": "I", "pillar_pcre": "J", "pillar_exact": "I"}
_COMPOUND_KINDS = ("compound", "compound_pillar_exact")
_EXACT_KINDS = {"pillar": "pillar_exact", "pillar_pcre": "pillar_exact", "compound": "compound_pillar_exact"}

KINDS = ("glob", "pcre", "list", *_DATA_KINDS, "ipcidr", *_COMPOUND_KINDS, "nodegroup")


@dataclass(frozen=True, init=False)
class Target:
    """Making one checks its types and size, and raises BadTarget. Its grammar is checked when it is used."""

    expression: str | tuple[str, ...]
    kind: str
    delimiter: str

    def __init__(self, expression: object, kind: object = "glob", delimiter: object = ":") -> None:
        if not isinstance(kind, str) or kind not in KINDS:
            raise BadTarget(f"the target type {str(kind)[:50]!r} is not one of {', '.join(KINDS)}")
        if not isinstance(delimiter, str) or not 0 < len(delimiter) <= 16:
            raise BadTarget("a target's delimiter must be text of 1 to 16 characters")
        object.__setattr__(self, "expression", _checked(expression, kind))
        object.__setattr__(self, "kind", kind)
        object.__setattr__(self, "delimiter", delimiter)

    @property
    def by_id_alone(self) -> bool:
        """Whether the master and a minion must agree on the result, since it rests on no cached data."""
        return self.kind in ("glob", "pcre", "list")

    def to_wire(self) -> str | list[str]:
        return self.expression if isinstance(self.expression, str) else list(self.expression)

    def without_nodegroups(self, nodegroups: Nodegroups) -> "Target":
        """What to publish: minions do not know the master's groups."""
        if self.kind != "nodegroup" and not (self.kind in _COMPOUND_KINDS and any(map(names_group, self._words()))):
            return self
        words = expand(self._words(), nodegroups)
        joined = " ".join(words)
        kind = "compound" if self.kind == "nodegroup" else self.kind
        return Target(joined if joined.split() == words else words, kind)

    def with_exact_pillar(self, nodegroups: Nodegroups) -> "Target":
        """For a target that a minion chose: with patterns it could guess others' pillar a character at a time."""
        plain = self.without_nodegroups(nodegroups)
        return dataclasses.replace(plain, kind=_EXACT_KINDS.get(plain.kind, plain.kind))

    def parse(self, nodegroups: Nodegroups) -> Node:
        """Done once for each Target, unless it names node groups."""
        return self.without_nodegroups(nodegroups)._tree

    @cached_property
    def _tree(self) -> Node:
        if self.kind in _COMPOUND_KINDS:
            return parse_compound(self._words(), self.kind == "compound_pillar_exact")
        if isinstance(self.expression, tuple):
            return ListTerm(self.expression)
        if self.kind in _DATA_KINDS:
            return data_term(_DATA_KINDS[self.kind], self.expression, self.delimiter, self.kind == "pillar_exact")
        if self.kind == "ipcidr":
            return DataTerm(MinionFacts.GRAINS, AddressMatch(self.expression))
        if self.kind == "list":
            return list_term(self.expression)
        return glob_term(self.expression) if self.kind == "glob" else RegexTerm(self.expression)

    def as_compound_words(self) -> list[str] | None:
        """One operand of a compound target that every minion matches as it would this one, or None if there is none."""
        if self.kind == "compound":
            try:
                parse_compound(self._words(), exact_pillar=False)
            except BadTarget:
                return None
            return ["(", *self._words(), ")"]
        if isinstance(self.expression, tuple):
            has_commas = any("," in name for name in self.expression)
            return None if self.kind != "list" or has_commas else _typed_word("L", ",".join(self.expression))
        if self.kind == "glob":
            glob = self.expression
            return [f"[{glob[0]}]{glob[1:]}" if glob in OPERATORS or TYPED_WORD.match(glob) else glob]
        if self.kind in ("grain", "grain_pcre", "pillar"):
            return _typed_word(_DATA_KINDS[self.kind], self.expression, self.delimiter)
        if self.kind == "pillar_pcre":  # For this kind, minions ignore the job's delimiter.
            return _typed_word("J", self.expression, ":")
        letter = {"pcre": "E", "list": "L", "ipcidr": "S"}.get(self.kind)
        return _typed_word(letter, self.expression) if letter else None

    def _words(self) -> Sequence[str]:
        if self.kind == "nodegroup":
            return [f"N@{self.expression}"]
        words = self.expression.split(maxsplit=MAX_WORDS) if isinstance(self.expression, str) else self.expression
        limit("words", len(words), MAX_WORDS)
        return words


def matches(
    target: Target,
    minion_id: str,
    grains: Mapping[Any, Any],
    pillar: Mapping[Any, Any],
    nodegroups: Nodegroups,
    budget: CpuBudget | None = None,
) -> bool:
    """As that minion would decide, except that a malformed target raises BadTarget where a minion says no."""
    budget = budget or CpuBudget()

    def holds(term: Term) -> object:
        if isinstance(term, ResourceTerm):
            return False
        if isinstance(term, NameTerm | ListTerm):
            return minion_id in term.names
        if not isinstance(term, DataTerm):
            return next(term.verdicts([minion_id], budget))
        data = grains if term.source is MinionFacts.GRAINS else pillar
        value = data if term.match.field is None else entry(data, term.match.field)
        return value is not ABSENT and term.match.test(value, budget)

    def pick(term: Term, among: int) -> int:
        budget.check()
        return among if holds(term) else 0

    return bool(select(target.parse(nodegroups), 1, pick))


def _checked(expression: object, kind: str) -> str | tuple[str, ...]:
    if isinstance(expression, list | tuple) and kind in ("list", *_COMPOUND_KINDS):
        limit("items", len(expression), MAX_LIST_ITEMS)
        words = tuple(word if type(word) is str else _text(word, kind) for word in expression)
        limit("characters", sum(map(len, words)), MAX_TARGET_CHARACTERS)
        return words
    text = _text(expression, kind)
    limit("characters", len(text), MAX_TARGET_CHARACTERS)
    if kind == "list" or kind in _COMPOUND_KINDS:
        limit("items", text.count(","), MAX_LIST_ITEMS)
    return text


def _text(value: object, kind: str) -> str:
    """YAML makes a number of an id such as 1234."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise BadTarget(f"a {kind} target cannot hold {'nothing' if value is None else type(value).__name__}")
    return str(value)


def _typed_word(letter: str, pattern: str, delimiter: str = "") -> list[str] | None:
    for spelt in ("", delimiter) if delimiter == ":" else (delimiter,):
        typed = TYPED_WORD.match(word := f"{letter}{spelt}@{pattern}")
        if typed and typed["pattern"] == pattern and (typed["delimiter"] or "") == spelt:
            return [word]
    return None
