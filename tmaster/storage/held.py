"""The store of jobs that wait for minions to come back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from tmaster.sansio.wire.job import Job


@dataclass(frozen=True, slots=True)
class StoredHeldJob:
    job: Job
    held_at: float
    expires: float
    owed: dict[str, str]  # The minions that have not been sent it, each with the fingerprint of its key.
    version: int = 0  # In a shared store: the one that this was read as, or made from.


class HeldStore(Protocol):
    def load(self) -> tuple[list[StoredHeldJob], list[str]]:
        """The jobs, and a message for each that is unreadable."""

    def save(self, jobs: Sequence[StoredHeldJob]) -> Sequence[StoredHeldJob]:
        """Durably, and gives them as stored. A job that is owed to nobody is removed. It may raise Conflict."""


@dataclass(frozen=True, slots=True)
class UnreadJob:
    """A job that went out under an AES key which this minion had not been handed when the master stopped."""

    job: Job
    epoch: int
    sent_at: float
    expires: float
    repeatable: bool
    minion: str
    fingerprint: str
    handed_epoch: int


class UnreadStore(Protocol):
    def save(self, jobs: Sequence[UnreadJob]) -> None: ...

    def take(self) -> list[UnreadJob]:
        """Removes them too: once authentications are answered again, they are no longer known to be unread."""
