"""The store of what is known about each minion. Documents are msgpack maps, and stay packed."""

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from tmaster.errors import StorageError


class Document(enum.Enum):
    GRAINS = "grains"
    PILLAR = "pillar"
    MINE = "mine"
    RESOURCES = "resources"
    FORMER_KEY = "former-key"  # Whose data this is, while `preserve_minion_cache` keeps it after a revocation.


@dataclass(frozen=True, slots=True)
class Update:
    minion: str
    documents: dict[Document, bytes | None]  # None deletes. Those that are not named stay.


class Versions(NamedTuple):
    """Numbers that change whenever the documents do, and are 0 while there are none."""

    facts: int  # Grains and pillar.
    mine: int


NOTHING = Versions(0, 0)


class MinionStore(Protocol):
    """The methods block. `read` and `holders` may run beside any other call; the rest are called one at a time."""

    def open(self) -> None: ...

    def holders(self, document: Document) -> list[str]:
        """The minions that have a MINE, RESOURCES or FORMER_KEY, with or without an accepted key."""

    def versions(self, minions: Sequence[str]) -> list[Versions]: ...

    def read(self, document: Document, minions: Sequence[str]) -> list[bytes | StorageError | None]: ...

    def write(self, updates: Sequence[Update]) -> list[Versions | StorageError]:
        """In order. A document that is already stored keeps its version."""


class MinionChanges(Protocol):
    """News of changes that others make to the store. It runs on the reactor, and may report too much."""

    def start(self, listener: Callable[[str | None], None]) -> None:
        """The listener gets a minion's id, or None if anything may have changed."""

    def poll(self) -> None:
        """Tells the listener of every change so far."""
