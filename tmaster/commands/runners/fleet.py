"""`master.minions` and `master.preview`: the fleet as the master sees it, without a job. Salt has no such runners."""

from typing import Any

from tmaster.access.functions import Functions
from tmaster.fleet.keys.directory import KeyDirectory
from tmaster.fleet.minions.presence import Presence
from tmaster.fleet.minions.resolver import TargetResolver
from tmaster.fleet.minions.resources import Resources
from tmaster.sansio.targeting import Target


class FleetRunners:
    def __init__(self, keys: KeyDirectory, presence: Presence, resolver: TargetResolver, resources: Resources) -> None:
        self._keys = keys
        self._presence = presence
        self._resolver = resolver
        self._resources = resources

    def register(self, functions: Functions) -> None:
        functions.add_runner("master.minions", self.minions)
        functions.add_runner("master.preview", self.preview)
        functions.add_runner("master.functions", functions.signatures)

    def minions(self) -> dict[str, dict[str, Any]]:
        connected = self._presence.connected()
        return {
            minion: {"connected": minion in connected, "address": self._presence.address(minion)}
            for minion in sorted(self._keys.accepted())
        }

    async def preview(self, tgt: Any, tgt_type: Any = "glob", delimiter: Any = ":") -> dict[str, list[str]]:
        """A resource is connected if its host is."""
        resolved = await self._resolver.resolve(Target(tgt, tgt_type, delimiter))
        present = self._presence.connected()
        connected = [name for name in resolved.minions if (self._resources.owner_of(name) or name) in present]
        return {"minions": resolved.minions, "missing": resolved.missing, "connected": connected}
