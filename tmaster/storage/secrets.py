"""The store of the keys that the master shares with minions, so that a restart makes nobody authenticate."""

from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True, slots=True)
class Secrets:
    master: str  # The fingerprint of the master key that these were handed out under.
    epoch: int  # Counts rotations.
    publish_keys: list[str]  # The current one first.
    rotated_at: float
    serial_ceiling: int  # No publish has had a higher serial.
    session_secret: str
    created_at: float
    revocations: dict[str, int]  # How often each id's key has gone. It changes the session key.
    accepted: dict[str, str]  # Fingerprints, to find the keys that go while the master is down.
    exposed: list[str]  # Revoked ids that may hold the current AES key.
    rotation_due: bool


class SecretStore(Protocol):
    def load(self) -> Secrets | None:
        """Raises StorageError if they are there but unreadable."""

    def save(self, secrets: Secrets) -> None: ...

    def take_dropfile(self) -> bool:
        """Whether a stock tool has asked for a rotation since the last call."""
