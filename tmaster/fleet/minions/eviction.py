"""Closes the connections of a minion whose key has gone."""

from collections.abc import Sequence

from twisted.application.service import Service
from twisted.internet.interfaces import IReactorTime

from tmaster.fleet.keys.directory import Change, KeyChange, KeyDirectory
from tmaster.runtime.timer import Debouncer
from tmaster.sansio.wire.peer import Outlet, Peer

from .presence import Presence

# Its requests are refused already. The pause lets the answer to `revoke_auth` out, which a minion awaits for minutes.
PAUSE_SECONDS = 0.5


class Eviction(Service):
    name = "eviction"

    def __init__(self, clock: IReactorTime, keys: KeyDirectory, presence: Presence, outlets: Sequence[Outlet]) -> None:
        self._presence = presence
        self._outlets = outlets
        self._doomed: list[Peer] = []
        self._soon = Debouncer(clock, PAUSE_SECONDS, self._close)
        keys.subscribe(self._on_key_change)

    def stopService(self) -> None:
        super().stopService()
        self._soon.flush()

    def _on_key_change(self, key: KeyChange) -> None:
        if key.change is Change.REVOKED:
            self._doomed += self._presence.drop(key.minion)
            for outlet in self._outlets:
                outlet.exclude(key.minion)
            if self._doomed:
                self._soon.start()

    def _close(self) -> None:
        doomed, self._doomed = self._doomed, []
        for peer in doomed:
            if peer.is_open and peer.minion is None:
                peer.close()
