"""A parsed target: terms, joined by and, or and not."""

import enum
import ipaddress
import socket
from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass
from typing import Any, Protocol

from .limits import BadTarget, Budget
from .patterns import Glob, Regex, has_wildcard


class Source(enum.Enum):
    GRAINS = "grains"
    PILLAR = "pillar"


class ValueMatch(Protocol):
    @property
    def field(self) -> str | None:
        """The one top-level key that decides the result, or None if any may."""

    def test(self, value: Any, budget: Budget) -> bool:
        """`value` is what stands under `field`, or all of the data if that is None."""


@dataclass(frozen=True, eq=False)
class DataTerm:
    source: Source
    match: ValueMatch


@dataclass(frozen=True)
class ResourceTerm:
    type: str
    id: str | None


class GlobTerm:
    def __init__(self, glob: str) -> None:
        self.text = glob
        self._glob = Glob(glob) if has_wildcard(glob) else None

    def among(self, ids: Set[str], budget: Budget) -> Set[str]:
        if self._glob is None:
            return {self.text} if self.text in ids else set()
        return ids if self.text == "*" else set(filter(self._glob.match_short, ids))


class RegexTerm:
    def __init__(self, pattern: str) -> None:
        self._regex = Regex(pattern)

    def among(self, ids: Set[str], budget: Budget) -> Set[str]:
        if self._regex.mistake:
            raise BadTarget(self._regex.mistake)
        found = set()
        for name in ids:
            budget.check()
            if self._regex(name, budget):
                found.add(name)
        return found


@dataclass(frozen=True)
class ListTerm:
    names: tuple[str, ...]

    def among(self, ids: Set[str], budget: Budget) -> Set[str]:
        return set(filter(ids.__contains__, self.names))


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

    def test(self, value: Any, budget: Budget) -> bool:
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


Term = GlobTerm | RegexTerm | ListTerm | DataTerm | ResourceTerm
Node = Term | Not | And | Or


def select(node: Node, ids: Set[str], pick: Callable[[Term, Set[str]], Set[str]]) -> Set[str]:
    """Those of `ids` that match. `pick` does the same for one term. The result may be `ids` itself."""
    match node:
        case Not(operand):
            return ids - select(operand, ids, pick)
        case And(operands):
            for operand in operands:
                ids = select(operand, ids, pick)
            return ids
        case Or(operands):
            found: set[str] = set()
            for operand in operands:
                found.update(select(operand, ids, pick))
            return found
        case _:
            return pick(node, ids)


def terms_of(node: Node, *, negated: bool = True) -> Iterator[Term]:
    """Without `negated`, those under a `not` are left out."""
    if isinstance(node, And | Or):
        for operand in node.operands:
            yield from terms_of(operand, negated=negated)
    elif not isinstance(node, Not):
        yield node
    elif negated:
        yield from terms_of(node.operand)
