"""The grammar of compound targets. `not` binds tightest and `or` loosest, and `a not b` means `a and not b`."""

import re
from collections.abc import Callable, Sequence

from .limits import MAX_DEPTH, BadTarget, limit
from .nested import NestedMatch, Style
from .nodegroups import OPERATORS
from .terms import AddressMatch, And, DataTerm, ListTerm, MinionFacts, Node, Not, Or, RegexTerm, ResourceTerm, glob_term

TYPED_WORD = re.compile(r"(?:(?P<data>[GPIJ])(?P<delimiter>.)?|(?P<other>[LNSERTM]))@(?P<pattern>.+)$")

DATA_LETTERS = {
    "G": (MinionFacts.GRAINS, Style.GLOB),
    "P": (MinionFacts.GRAINS, Style.REGEX),
    "I": (MinionFacts.PILLAR, Style.GLOB),
    "J": (MinionFacts.PILLAR, Style.REGEX),
}


def data_term(letter: str, expression: str, delimiter: str, exact_pillar: bool) -> DataTerm:
    source, style = DATA_LETTERS[letter]
    if exact_pillar and source is MinionFacts.PILLAR:
        style = Style.EXACT
    return DataTerm(source, NestedMatch(expression, delimiter, style))


def list_term(names: str) -> ListTerm:
    return ListTerm(tuple(name for name in names.split(",") if name))


def parse_compound(words: Sequence[str], exact_pillar: bool) -> Node:
    """Node groups must have been expanded."""
    return _Parser(words, lambda word: _term(word, exact_pillar)).whole()


def _term(word: str, exact_pillar: bool) -> Node:
    typed = TYPED_WORD.match(word)
    if typed is None:
        return glob_term(word)
    pattern = typed["pattern"]
    match typed["other"]:
        case None:
            return data_term(typed["data"], pattern, typed["delimiter"] or ":", exact_pillar)
        case "L":
            return list_term(pattern)
        case "E":
            return RegexTerm(pattern)
        case "M":
            return glob_term(pattern)
        case "T":
            kind, _, name = pattern.partition(":")
            return ResourceTerm(kind, name or None)
        case "S":
            try:
                return DataTerm(MinionFacts.GRAINS, AddressMatch(pattern))
            except BadTarget:
                return ListTerm(())  # Minions take it as false, and carry on with the rest.
    raise BadTarget(f"{word[:200]!r} cannot be resolved: {typed['other']}@ is not supported here")


class _Parser:
    def __init__(self, words: Sequence[str], term: Callable[[str], Node]) -> None:
        self._words = list(reversed(words))
        self._term = term

    def whole(self) -> Node:
        node = self._alternatives(0)
        if self._words:
            raise self._expected("'and' or 'or'")
        return node

    def _alternatives(self, depth: int) -> Node:
        limit("levels of parentheses", depth, MAX_DEPTH)
        operands = [self._conditions(depth)]
        while self._take("or"):
            operands.append(self._conditions(depth))
        return operands[0] if len(operands) == 1 else Or(tuple(operands))

    def _conditions(self, depth: int) -> Node:
        operands = [self._condition(depth)]
        while self._take("and") or self._words[-1:] == ["not"]:
            operands.append(self._condition(depth))
        return operands[0] if len(operands) == 1 else And(tuple(operands))

    def _condition(self, depth: int) -> Node:
        return Not(self._operand(depth)) if self._take("not") else self._operand(depth)

    def _operand(self, depth: int) -> Node:
        if self._take("("):
            node = self._alternatives(depth + 1)
            if not self._take(")"):
                raise self._expected("')'")
            return node
        if not self._words or self._words[-1] in OPERATORS:
            raise self._expected("a pattern")
        return self._term(self._words.pop())

    def _take(self, word: str) -> bool:
        return self._words[-1:] == [word] and bool(self._words.pop())

    def _expected(self, wanted: str) -> BadTarget:
        found = repr(self._words[-1][:200]) if self._words else "its end"
        return BadTarget(f"the compound target has {found} where {wanted} belongs")
