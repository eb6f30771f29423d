"""The grains that a pillar is compiled from. A minion reports its own, so it could claim any."""

import fnmatch
from typing import Any

from tmaster.config.pillar import PillarConfig
from tmaster.fleet.events import EventBus
from tmaster.fleet.minions.data import MinionData
from tmaster.runtime.metrics import Metrics

_ABSENT = object()


class GrainGuard:
    """Pins live in the minion data cache, which holds the settled grains and forgets them with the minion's key."""

    def __init__(self, config: PillarConfig, data: MinionData, events: EventBus, metrics: Metrics) -> None:
        self._config = config
        self._data = data
        self._events = events
        self._changes = metrics.counter("pinned_grain_changes_total", "Requests that tried to change a pinned grain.")

    def reconfigure(self, config: PillarConfig) -> None:
        self._config = config

    def assigned(self, minion: str) -> dict[str, Any]:
        rules = self._config.assigned_grains.items()
        grains = {
            name: value for ids, given in rules if fnmatch.fnmatchcase(minion, ids) for name, value in given.items()
        }
        return grains | {"id": minion}

    async def settle(self, minion: str, fingerprint: str, claimed: dict[str, Any]) -> dict[str, Any]:
        assigned = self.assigned(minion)
        grains = claimed | assigned
        if not self._config.pinned_grains:
            return grains
        known = await self._data.grains(minion)
        if known is None:  # Pinned before anything is compiled from them, whatever becomes of this request.
            await self._data.record(minion, grains, {}, fingerprint)
            known = await self._data.grains(minion) or {}
        pinned = [name for name in self._config.pinned_grains if name not in assigned]
        if changed := [name for name in pinned if grains.get(name, _ABSENT) != known.get(name, _ABSENT)]:
            self._changes.inc()
            self._events.fire(f"tmaster/grains/{minion}/pinned", {"id": minion, "grains": changed})
        kept = {name: value for name, value in grains.items() if name not in pinned or name in known}
        return kept | {name: known[name] for name in pinned if name in known}
