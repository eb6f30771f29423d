"""What an authentication does to the stored keys."""

import enum
from collections.abc import Mapping
from typing import Any

from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from tmaster.config.pki import KeysConfig
from tmaster.errors import StorageError
from tmaster.runtime.clock import wall_time
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.threads import Threads
from tmaster.runtime.turns import Turns
from tmaster.sansio.crypto.rsa import PublicKey
from tmaster.storage.key_store import KeyState

from .autosign import Autosign, AutosignError
from .decision import AuthDecision, decide
from .ring import KeyRing

RATE_SECONDS = 3600
_LOCKS = 64


class AuthAct(enum.Enum):
    """The values are the `act` of Salt's `salt/auth` event."""

    ACCEPT = "accept"
    PEND = "pend"
    REJECT = "reject"
    DENY = "denied"
    FULL = "full"


class Enrolment:
    def __init__(
        self,
        clock: IReactorTime,
        config: KeysConfig,
        ring: KeyRing,
        autosign: Autosign,
        disk: Threads,
        metrics: Metrics,
    ) -> None:
        self._clock = clock
        self._config = config
        self._ring = ring
        self._autosign = autosign
        self._disk = disk
        self._log = ThrottledLog(clock, Logger())
        self._locks = [Turns(1) for _ in range(_LOCKS)]  # Two keys that race for one id take turns.
        self._stored_from: dict[str, int] = {}
        self._counted_since = 0.0
        self._unstored = metrics.counter("keys_over_limit_total", "New keys that were not stored, for a limit.")
        self._unwritten = metrics.counter("key_write_failures_total", "Keys that could not be written.")

    def verdict(self, minion: str, key: PublicKey) -> AuthDecision:
        return decide(key, self._ring.known(minion), open_mode=self._config.open_mode)

    async def enrol(self, minion: str, key: PublicKey, grains: Mapping[Any, Any], address: str) -> AuthAct:
        async with self._locks[hash(minion) % _LOCKS]:
            wanted = KeyState.PENDING
            if self.verdict(minion, key) in (AuthDecision.NEW, AuthDecision.PENDING):
                wanted = await self._judge(minion, grains, address)
            try:
                # Decided anew, since an operator may have acted meanwhile.
                return await self._apply(self.verdict(minion, key), wanted, minion, key, address)
            except (OSError, StorageError) as error:
                self._unwritten.inc()
                self._log.error("cannot store the key of {minion!r}: {error}", minion=minion, error=error)
                return AuthAct.PEND

    async def _judge(self, minion: str, grains: Mapping[Any, Any], address: str) -> KeyState:
        try:
            return await self._disk.run(self._autosign.judge, minion, grains, address, wall_time(self._clock))
        except (AutosignError, OSError) as error:
            self._log.error("the key of {minion!r} stays pending: {error}", minion=minion, error=error)
            return KeyState.PENDING

    async def _apply(
        self, verdict: AuthDecision, wanted: KeyState, minion: str, key: PublicKey, address: str
    ) -> AuthAct:
        match verdict, wanted:
            case AuthDecision.ACCEPTED, _:
                return AuthAct.ACCEPT
            case AuthDecision.REJECTED, _:
                return AuthAct.REJECT
            case (AuthDecision.UNREADABLE, _) | (AuthDecision.PENDING, KeyState.PENDING):
                return AuthAct.PEND
            case AuthDecision.DENY, _:
                self._log.warn("{address} offers another key for {minion!r}: denied", minion=minion, address=address)
                await self._store_unaccepted(KeyState.DENIED, minion, key, address)
                return AuthAct.DENY
            case (AuthDecision.REPLACE, _) | (_, KeyState.ACCEPTED):
                # The offered key is written, not the pending file moved: that file may have changed since it was read.
                await self._ring.store(minion, key.pem + "\n", KeyState.ACCEPTED, address)
                for state in self._ring.known(minion).keys() & {KeyState.PENDING, KeyState.REJECTED}:
                    if state is KeyState.PENDING or verdict is AuthDecision.REPLACE:
                        await self._ring.discard(minion, state)
                return AuthAct.ACCEPT
            case AuthDecision.PENDING, _:
                await self._ring.reject(minion)
                return AuthAct.REJECT
            case _:
                await self._store_unaccepted(wanted, minion, key, address)
                return AuthAct.REJECT if wanted is KeyState.REJECTED else AuthAct.PEND

    async def _store_unaccepted(self, state: KeyState, minion: str, key: PublicKey, address: str) -> None:
        now = self._clock.seconds()
        if now - self._counted_since >= RATE_SECONDS or len(self._stored_from) > 3 * self._config.pending_keys:
            self._stored_from, self._counted_since = {}, now
        if state not in self._ring.known(minion) and self._ring.count(state) >= self._config.pending_keys:
            limit = "pending_keys"
        elif self._stored_from.get(address, 0) >= self._config.pending_keys_per_address:
            limit = "pending_keys_per_address"
        else:
            self._stored_from[address] = self._stored_from.get(address, 0) + 1
            await self._ring.store(minion, key.pem + "\n", state, address)
            return
        self._unstored.inc()
        self._log.error(
            "the key of {minion!r} from {address} is not stored: tmaster.limits.{limit} is reached",
            minion=minion,
            address=address,
            limit=limit,
        )
