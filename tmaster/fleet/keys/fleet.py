"""The keys that the master shares with minions: one for publishes, and a session key for each minion."""

import hashlib
import hmac
import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass

from tmaster.sansio.crypto.crypticle import Crypticle, key_from, new_key
from tmaster.sansio.crypto.rsa import PublicKey
from tmaster.storage.secrets import Secrets

KEPT_PUBLISH_KEYS = 4  # A TCP hello may be sealed with a key that has just been replaced.
SERIALS_PER_RUN = 10**9
MAX_REMEMBERED_REVOCATIONS = 10_000  # Forgetting one costs that id one authentication.


@dataclass(slots=True)
class Session:
    key: PublicKey
    fingerprint: str
    crypticle: Crypticle
    expires: float
    tok: bytes = b""  # Once it is verified: a key has only one.


def new_secrets(master: str, now: float) -> Secrets:
    return Secrets(master, 0, [new_key()], now, 0, new_key(), now, {}, {}, [], rotation_due=False)


class FleetKeys:
    """Session keys are derived, not stored: a minion gets the same each time, before and after a restart.

    They must differ each time that a key is accepted under an id. A single master counts revocations for that. A
    cluster has `accepted_at`, the position at which the key was accepted, which every master knows.
    """

    def __init__(self, session_seconds: float, accepted_at: Callable[[str], int] | None = None) -> None:
        self._generation = accepted_at or (lambda minion: self._revocations.get(minion, 0))
        self._session_seconds = session_seconds
        self._sessions: dict[str, Session] = {}
        self._rotation_listeners: list[Callable[[], object]] = []
        self._hand_out_listeners: list[Callable[[str, int], object]] = []

    def restore(self, secrets: Secrets, now: float, *, is_new: bool) -> None:
        # The newest key that a minion can hold without having authenticated since this start.
        self.first_epoch = secrets.epoch - is_new
        self._secrets = secrets
        self.epoch = secrets.epoch
        self.rotated_at = secrets.rotated_at
        self.recent = [Crypticle(key) for key in secrets.publish_keys]
        self._revocations = dict(secrets.revocations)
        # A minion ignores every publish until the serial passes the last one that it saw under this key. The clock
        # covers a store that was put back from a backup, and the ceiling covers a clock that was set back.
        self._serial = max(secrets.serial_ceiling, int(now * 1e9))
        self._serial_ceiling = self._serial + SERIALS_PER_RUN
        self._sessions.clear()

    def snapshot(self, accepted: dict[str, str], exposed: list[str], *, rotation_due: bool) -> Secrets:
        return Secrets(
            master=self._secrets.master,
            epoch=self.epoch,
            publish_keys=[crypticle.key for crypticle in self.recent],
            rotated_at=self.rotated_at,
            serial_ceiling=self._serial_ceiling,
            session_secret=self._secrets.session_secret,
            created_at=self._secrets.created_at,
            revocations=dict(self._revocations),
            accepted=accepted,
            exposed=exposed,
            rotation_due=rotation_due,
        )

    @property
    def current(self) -> Crypticle:
        return self.recent[0]

    def next_serial(self) -> int:
        self._serial += 1
        return self._serial

    def rotate(self, now: float) -> None:
        self._replace_publish_keys(self.next_publish_keys(), self.epoch + 1, now)

    def adopt(self, secrets: Secrets) -> None:
        self._replace_publish_keys(secrets.publish_keys, secrets.epoch, secrets.rotated_at)

    def next_publish_keys(self) -> list[str]:
        return [new_key(), *(crypticle.key for crypticle in self.recent[: KEPT_PUBLISH_KEYS - 1])]

    def _replace_publish_keys(self, keys: list[str], epoch: int, now: float) -> None:
        self.recent = [Crypticle(key) for key in keys]
        self.epoch = epoch
        self.rotated_at = now
        for listener in self._rotation_listeners:
            listener()

    def on_rotation(self, listener: Callable[[], object]) -> None:
        self._rotation_listeners.append(listener)

    def handed_out(self, minion: str) -> None:
        for listener in self._hand_out_listeners:
            listener(minion, self.epoch)

    def on_hand_out(self, listener: Callable[[str, int], object]) -> None:
        """Called with the id and the epoch whenever `_auth` is answered with the current AES key."""
        self._hand_out_listeners.append(listener)

    def session(self, minion: str, key: PublicKey, now: float) -> Session:
        """`key` is the one that is accepted for the id now."""
        session = self._sessions.get(minion)
        if session is None or now >= session.expires or (session.key is not key and session.key != key):
            session = self._sessions[minion] = self._derive(minion, key, now)
        return session

    def forget_session(self, minion: str) -> None:
        self._sessions.pop(minion, None)

    def forget_sessions(self) -> None:
        self._sessions.clear()

    def revoke(self, minion: str) -> None:
        self.forget_session(minion)
        self._revocations[minion] = self._revocations.pop(minion, 0) + 1
        if len(self._revocations) > MAX_REMEMBERED_REVOCATIONS:
            del self._revocations[next(iter(self._revocations))]

    def _derive(self, minion: str, key: PublicKey, now: float) -> Session:
        period, expires = 0, math.inf
        if lifetime := self._session_seconds:
            # Each id's periods start a little apart, so that the fleet does not authenticate all at once.
            origin = self._secrets.created_at - lifetime / 10 * zlib.crc32(minion.encode()) / 2**32
            period = max(0, int((now - origin) // lifetime))
            expires = origin + (period + 1) * lifetime
        fingerprint = key.fingerprint
        label = f"{fingerprint}/{period}/{self._generation(minion)}/{minion}"
        material = hmac.digest(self._secrets.session_secret.encode(), label.encode(), hashlib.sha512)
        return Session(key, fingerprint, Crypticle(key_from(material)), expires)
