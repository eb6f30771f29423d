"""The devices of a deltaproxy have no subscription of their own: their control proxy hears their jobs.

They are known by their key, which is the control proxy's. Whoever holds that key could authenticate as any of them, so
sending it their jobs shows it nothing that it could not have.
"""

from collections.abc import Iterable

from tmaster.fleet.keys.directory import KeyDirectory
from tmaster.fleet.minions.presence import Presence


class Proxies:
    def __init__(self, keys: KeyDirectory, presence: Presence) -> None:
        self._keys = keys
        self._presence = presence
        self._fingerprints: dict[str, str] = {}  # Of the connected minions.
        self._holders: dict[str | None, set[str]] = {}
        presence.subscribe(self._on_presence)

    def with_proxies(self, minions: Iterable[str]) -> set[str]:
        """Those minions, and the connected ones that may hear jobs for any of them."""
        found = set(minions)
        absent = {self._keys.fingerprint(minion) for minion in found if minion not in self._fingerprints}
        return found.union(*(self._holders.get(fingerprint, ()) for fingerprint in absent))

    def may_hear(self, minion: str) -> bool:
        return minion in self._presence.connected() or self._keys.fingerprint(minion) in self._holders

    def away(self, minions: Iterable[str]) -> list[str]:
        """Those that are known to miss a job which is published now."""
        return [minion for minion in self._presence.away(minions) if not self.may_hear(minion)]

    def _on_presence(self, minion: str, connected: bool) -> None:
        if former := self._fingerprints.pop(minion, None):
            self._holders[former].remove(minion)
            if not self._holders[former]:
                del self._holders[former]
        if connected and (fingerprint := self._keys.fingerprint(minion)):
            self._fingerprints[minion] = fingerprint
            self._holders.setdefault(fingerprint, set()).add(minion)
