"""How a command is declared: its name, its parser and its handler, together."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from tmaster.sansio.wire.fields import Load
from tmaster.sansio.wire.peer import Peer

Query = TypeVar("Query")


class Minion(NamedTuple):
    """A caller that has proven its id."""

    id: str
    fingerprint: str  # Of the accepted key.
    address: str
    peer: Peer | None = None  # The connection that waits for the answer.
    nonce: str = ""  # Of this request.

    def has_left(self) -> bool:
        """Whether the answer can no longer reach it.

        At a timeout a ZeroMQ minion closes its connection and asks again on a new one. A TCP minion asks again on the
        same connection, so there a timeout does not show.
        """
        return self.peer is not None and not self.peer.is_open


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
    checks_signature: bool = False  # `require_minion_sign_messages` and its like apply. Salt checks only returns.
    repeats_nonce: bool = False  # Stock minions keep the nonce when they send it again.
    slow: bool = False  # It may wait for a worker or for minions, and must not hold up the requests behind it.


@dataclass(frozen=True, slots=True)
class LocalCommand(Generic[Query]):
    """A clear command from an operator's tool. `handle` gets the peer's address, and checks the credentials."""

    name: str
    parse: Callable[[Load], Query]
    handle: Callable[[str, Query], Awaitable[object] | object]
    may_be_large: bool = False  # The result is packed in a thread.


MinionCommands = list[MinionCommand[Any]]
LocalCommands = list[LocalCommand[Any]]
