"""The decision on an authentication. No I/O."""

import enum
from collections.abc import Mapping

from tmaster.sansio.crypto.rsa import PublicKey
from tmaster.storage.key_store import KeyState

Known = Mapping[KeyState, PublicKey | None]  # What is stored under one id. None is a file that holds no usable key.


class AuthDecision(enum.Enum):
    ACCEPTED = enum.auto()
    REPLACE = enum.auto()  # Open mode: store it as accepted, whatever was there.
    REJECTED = enum.auto()
    DENY = enum.auto()  # Another key has this id.
    UNREADABLE = enum.auto()  # The stored key cannot be compared. Refusing would make the minion give up for good.
    PENDING = enum.auto()
    NEW = enum.auto()


def decide(offered: PublicKey, known: Known, *, open_mode: bool) -> AuthDecision:
    """PENDING and NEW leave the last word to the autosign rules."""
    if open_mode:
        current = KeyState.REJECTED not in known and known.get(KeyState.ACCEPTED) == offered
        return AuthDecision.ACCEPTED if current else AuthDecision.REPLACE
    if KeyState.REJECTED in known:
        return AuthDecision.REJECTED
    for state, verdict in ((KeyState.ACCEPTED, AuthDecision.ACCEPTED), (KeyState.PENDING, AuthDecision.PENDING)):
        if state in known:
            if known[state] is None:
                return AuthDecision.UNREADABLE
            return verdict if known[state] == offered else AuthDecision.DENY
    return AuthDecision.NEW
