"""The decision on a sign-in. No I/O."""

import enum
from collections.abc import Mapping

from tmaster.crypto.rsa import PublicKey
from tmaster.storage.keys import KeyState

Known = Mapping[KeyState, PublicKey | None]  # What is stored under one id. None is a file that holds no usable key.


class Verdict(enum.Enum):
    ACCEPTED = enum.auto()
    REPLACE = enum.auto()  # Open mode: store it as accepted, whatever was there.
    REJECTED = enum.auto()
    DENY = enum.auto()  # Another key has this id.
    UNREADABLE = enum.auto()  # The stored key cannot be compared. Refusing would make the minion give up for good.
    PENDING = enum.auto()
    NEW = enum.auto()


def decide(offered: PublicKey, known: Known, *, open_mode: bool) -> Verdict:
    """PENDING and NEW leave the last word to the autosign rules."""
    if open_mode:
        current = KeyState.REJECTED not in known and known.get(KeyState.ACCEPTED) == offered
        return Verdict.ACCEPTED if current else Verdict.REPLACE
    if KeyState.REJECTED in known:
        return Verdict.REJECTED
    for state, verdict in ((KeyState.ACCEPTED, Verdict.ACCEPTED), (KeyState.PENDING, Verdict.PENDING)):
        if state in known:
            if known[state] is None:
                return Verdict.UNREADABLE
            return verdict if known[state] == offered else Verdict.DENY
    return Verdict.NEW
