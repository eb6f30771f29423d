"""A parsed target: terms, joined by and, or and not."""

import enum
import ipaddress
import socket
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any, Protocol

from .limits import BadTarget, CpuBudget
from .patterns import Glob, Regex, has_wildcard


class MinionFacts(enum.Enum):
    GRAINS = "grains"
    PILLAR = "pillar"


class ValueMatch(Protocol):
    @property
    def field(self) -> str | None:
        """The one top-level key that decides the result, or None if any may."""

    def test(self, value: Any, budget: CpuBudget) -> object:
        """`value` is what stands under `field`, or all of the data if that is None."""


@dataclass(frozen=True, eq=False)
class DataTerm:
    source: MinionFacts
    match: ValueMatch


@dataclass(frozen=True)
class ResourceTerm:
    type: str
    id: str | None


@dataclass(frozen=True)
class NameTerm:
    """A glob without a wildcard."""

    name: str

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name,)


@dataclass(frozen=True)
class ListTerm:
    names: tuple[str, ...]


class GlobTerm:
    def __init__(self, glob: str) -> None:
        self._glob = Glob(glob)
        self.is_everyday = len(glob) <= 100 and glob.count("*") <= 3  # Quick against any id.

    def verdicts(self, ids: Iterable[str], budget: CpuBudget) -> Iterator[object]:
        return map(self._glob.match_short, ids) if self.is_everyday else map(self._checked, ids, repeat(budget))

    def _checked(self, name: str, budget: CpuBudget) -> object:
        budget.check()
        return self._glob(name, budget)


class RegexTerm:
    def __init__(self, pattern: str) -> None:
        self._regex = Regex(pattern)

    def verdicts(self, ids: Iterable[str], budget: CpuBudget) -> Iterator[object]:
        if self._regex.mistake:
            raise BadTarget(self._regex.mistake)
        return map(self._regex, ids, repeat(budget))


def glob_term(glob: str) -> GlobTerm | NameTerm:
    return GlobTerm(glob) if has_wildcard(glob) else NameTerm(glob)


class AddressMatch:
    """An address or a network, against the `ipv4` or `ipv6` grain."""

    def __init__(self, text: str) -> None:
        try:
            network = ipaddress.ip_network(text)
        except ValueError:
            raise BadTarget(f"{text[:200]!r} is not an IP address, or a network without host bits") from None
        self.field = f"ipv{network.version}"
        self._family = socket.AF_INET if network.version == 4 else socket.AF_INET6
        self._first, self._last = network.network_address.packed, network.broadcast_address.packed

    def test(self, value: Any, budget: CpuBudget) -> bool:
        for address in value if isinstance(value, list | tuple) else (value,):
            try:
                if self._first <= socket.inet_pton(self._family, address.partition("%")[0]) <= self._last:
                    return True
            except (OSError, ValueError, TypeError, AttributeError):
                budget.check()  # A minion may put anything in a grain.
        return False


@dataclass(frozen=True)
class Not:
    operand: "Node"


@dataclass(frozen=True)
class And:
    operands: tuple["Node", ...]


@dataclass(frozen=True)
class Or:
    operands: tuple["Node", ...]


Term = NameTerm | ListTerm | GlobTerm | RegexTerm | DataTerm | ResourceTerm
Node = Term | Not | And | Or


def select(node: Node, among: int, pick: Callable[[Term, int], int]) -> int:
    """Those of `among` that match, where each bit stands for a minion. `pick` does the same for one term."""
    match node:
        case Not(operand):
            return among ^ select(operand, among, pick)
        case And(operands):
            for operand in operands:
                among = select(operand, among, pick)
            return among
        case Or(operands):
            found = 0
            for operand in operands:
                found |= select(operand, among ^ found, pick)
            return found
        case _:
            return pick(node, among)


def terms_of(node: Node, *, negated: bool = True) -> Iterator[Term]:
    """Without `negated`, those under a `not` are left out."""
    if isinstance(node, And | Or):
        for operand in node.operands:
            yield from terms_of(operand, negated=negated)
    elif not isinstance(node, Not):
        yield node
    elif negated:
        yield from terms_of(node.operand)
