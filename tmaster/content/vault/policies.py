"""What a minion's credentials carry: its policies and its metadata."""

from collections.abc import Iterable, Mapping
from typing import Any

from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from tmaster.config.vault.options import VaultSettings
from tmaster.content.pillar.service import PillarService
from tmaster.fleet.minions.data import MinionData
from tmaster.runtime.cache import Cache
from tmaster.runtime.logs import ThrottledLog
from tmaster.sansio.placeholders import expand, names_a_list
from tmaster.sansio.wire.codec import unpack
from tmaster.worker.render.settings import Subject

MAX_MINIONS = 100_000


class Policies:
    """As in Salt, grains are the cached ones, and never those that a request claims."""

    def __init__(self, settings: VaultSettings, data: MinionData, pillar: PillarService, clock: IReactorTime) -> None:
        self._settings = settings
        self._data = data
        self._pillar = pillar
        self._clock = clock
        self._log = ThrottledLog(clock, Logger())
        self._recent: Cache[str, tuple[float, list[str]]] = Cache(MAX_MINIONS)

    async def recent(self, minion: str) -> list[str]:
        """At most `policies:cache_time` old."""
        settings, now = self._settings["policies"], self._clock.seconds()
        known = self._recent.get(minion)
        if known is None or now - known[0] >= (settings["cache_time"] or 0):
            known = (now, await self.current(minion, settings["refresh_pillar"]))
            self._recent.put(minion, known)
        return known[1]

    async def current(self, minion: str, refresh_pillar: bool | None) -> list[str]:
        patterns = self._settings["policies:assign"]
        values = await self._values(minion, patterns, refresh_pillar)
        return [name.lower() for pattern in patterns for name in self._expand(pattern, values)]

    async def metadata(self, minion: str, kind: str, jid: str = "", user: str = "") -> dict[str, str]:
        """A list gives its items joined by commas, and each under a numbered key."""
        patterns = {str(key): str(pattern) for key, pattern in self._settings[f"metadata:{kind}"].items()}
        known = await self._values(minion, patterns.values(), True if kind == "entity" else None)
        # No grains: policies can rest on an entity's metadata, and a minion chooses its own grains.
        values = {"minion": minion, "pillar": known["pillar"], "jid": jid or "<no jid set>"}
        values["user"] = user or "<no user set>"
        metadata = {}
        for key, pattern in patterns.items():
            items = sorted(self._expand(pattern, values))
            metadata[key] = ",".join(items)
            if items and names_a_list(pattern, values) and not any(other.startswith(f"{key}__") for other in patterns):
                metadata |= {f"{key}__{place}": item for place, item in enumerate(items)}
        return metadata

    def forget(self, minion: str) -> None:
        self._recent.pop(minion)

    async def _values(self, minion: str, patterns: Iterable[str], refresh_pillar: bool | None) -> dict[str, Any]:
        named = "".join(patterns)
        grains, pillar = {"id": minion}, None
        if ("{grains" in named or "{pillar" in named) and (subject := await self._pillar.cached(minion)):
            grains = subject.grains
        if "{pillar" in named:
            pillar = None if refresh_pillar else await self._data.pillar(minion)
            if not pillar and refresh_pillar is not False:
                pillar = unpack((await self._pillar.run("pillar", Subject(minion, grains, without_vault=True)))[0])
        return {"minion": minion, "grains": grains, "pillar": pillar or {}}

    def _expand(self, pattern: str, values: Mapping[str, Any]) -> list[str]:
        if not (found := expand(pattern, values)):
            self._log.info("{minion!r} has nothing for {pattern!r}", minion=values["minion"], pattern=pattern)
        return found
