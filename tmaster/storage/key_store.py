"""The store of minions' public keys."""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol


class KeyState(enum.Enum):
    """The values are Salt's names, of folders and in replies."""

    ACCEPTED = "minions"
    PENDING = "minions_pre"
    REJECTED = "minions_rejected"
    DENIED = "minions_denied"


@dataclass(frozen=True, slots=True)
class KeyRecord:
    minion: str
    state: KeyState
    pem: str
    first_seen: float
    address: str | None  # Where its first authentication came from, if tmaster saw that.


KeyChooser = Callable[[KeyState, str], object]


class KeyStore(Protocol):
    """Stock `salt-key` changes the same keys at any time."""

    def prepare(self) -> None: ...

    def folder(self, state: KeyState) -> Path:
        """Where to watch for those changes."""

    def stamps(self, state: KeyState) -> dict[str, int]:
        """For each id, a number that changes when its key does."""

    def read(self, state: KeyState, minion: str) -> tuple[bytes, int] | None:
        """The PEM and its stamp."""

    def records(self, wanted: KeyChooser | None = None) -> list[KeyRecord]: ...

    def write(self, state: KeyState, minion: str, pem: str, address: str | None = None) -> None: ...

    def move(self, minion: str, source: KeyState, destination: KeyState) -> bool: ...

    def remove(self, state: KeyState, minion: str) -> bool: ...

    def write_accepted_list(self, minions: list[str]) -> None: ...

    def prune(self, unaccepted_before: float) -> None:
        """Deletes pending and denied keys older than that time, and what is recorded about keys that are gone."""
