"""What the rest of the master may know and do about minions' keys."""

import enum
from collections.abc import Callable, Set
from dataclasses import dataclass
from typing import Protocol

from tmaster.storage.key_store import KeyChooser, KeyRecord, KeyState


class Change(enum.Enum):
    ACCEPTED = "accepted"
    REVOKED = "revoked"  # A replaced key is revoked, and then the new one is accepted.


@dataclass(frozen=True, slots=True)
class KeyChange:
    change: Change
    minion: str
    fingerprint: str


class KeyDirectory(Protocol):
    def accepted(self) -> Set[str]:
        """A live view, current as of this call. Copy it before any await."""

    def unusable(self) -> Set[str]:
        """Accepted ids whose file holds no key. They can prove nothing, but targets name them, so they are missed."""

    def names(self, state: KeyState) -> list[str]:
        """The ids that have a file in that state."""

    def fingerprint(self, minion: str) -> str | None:
        """Of the accepted key itself, whatever the layout of its file. It is not what `salt-key -f` prints."""

    def subscribe(self, listener: Callable[[KeyChange], object]) -> None:
        """Keys that went while the master was down are announced as it starts."""

    async def records(self, wanted: KeyChooser | None = None) -> list[KeyRecord]: ...

    async def accept(self, minion: str, source: KeyState = KeyState.PENDING) -> bool:
        """False if there is no such key. Like `reject` and `delete`, it fires `salt/key`."""

    async def reject(self, minion: str, source: KeyState = KeyState.PENDING) -> bool: ...

    async def delete(self, minion: str, state: KeyState = KeyState.ACCEPTED) -> bool: ...

    async def discard(self, minion: str, state: KeyState) -> bool:
        """Deletes without an event."""

    async def put(self, minion: str, pem: str, state: KeyState = KeyState.ACCEPTED) -> None:
        """Stores a key that did not come by an authentication."""
