"""The store of minions' public keys."""

import enum
from dataclasses import dataclass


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
    address: str | None  # Where its first sign-in came from, if tmaster saw that.
