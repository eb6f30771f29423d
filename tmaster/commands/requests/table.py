"""How a command is declared: its name, its parser and its handler, together."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from tmaster.sansio.wire.fields import Load

Query = TypeVar("Query")


class Minion(NamedTuple):
    """A caller that has proven its id."""

    id: str
    fingerprint: str  # Of the accepted key.
    address: str


@dataclass(frozen=True, slots=True)
class Packed:
    """A result that is msgpack already, for a handler that caches it."""

    content: bytes


@dataclass(frozen=True, slots=True)
class MinionCommand(Generic[Query]):
    """`parse` gets the load without `nonce`, `tok` and `sig`, and raises BadMessage. Its `id` is the proven one."""

    name: str
    parse: Callable[[Load], Query]
    handle: Callable[[Minion, Query], Awaitable[object] | object]
    # The result when parsing or handling raises. After a StorageError or LimitExceeded from `handle`, a command that
    # has `retry` gets no result, so that the minion sends it again.
    refusal: object = None
    retry: bool = False
    private: bool = False  # The result is sealed to the minion's RSA key, and signed.


@dataclass(frozen=True, slots=True)
class LocalCommand(Generic[Query]):
    """A clear command from an operator's tool. `handle` gets the peer's address, and checks the credentials."""

    name: str
    parse: Callable[[Load], Query]
    handle: Callable[[str, Query], Awaitable[object] | object]


MinionCommands = list[MinionCommand[Any]]
LocalCommands = list[LocalCommand[Any]]
