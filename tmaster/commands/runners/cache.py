"""`cache.*`: the grains, pillar and mine of a target's minions."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from tmaster.access import JobRequest
from tmaster.access.functions import BadArguments, FunctionCall, Functions
from tmaster.content.pillar.service import PillarService
from tmaster.fleet.minions.data import MinionData
from tmaster.fleet.minions.mine import Mine
from tmaster.fleet.minions.resolver import TargetResolver
from tmaster.sansio.targeting import Target
from tmaster.sansio.wire.codec import unpack
from tmaster.storage.minions import Document
from tmaster.worker.render.settings import Subject

from . import arguments

ByMinion = dict[str, dict[Any, Any]]
Lookup = Callable[[list[str]], Awaitable[ByMinion]]


class CacheRunners:
    def __init__(self, resolver: TargetResolver, data: MinionData, mine: Mine, pillar: PillarService) -> None:
        self._resolver = resolver
        self._data = data
        self._mine = mine
        self._pillar = pillar

    def register(self, functions: Functions) -> None:
        for run in (
            self.grains,
            self.mine,
            self.clear_grains,
            self.clear_pillar,
            self.clear_mine,
            self.clear_mine_func,
            self.clear_all,
            self.clear_git_lock,
        ):
            functions.add_runner(f"cache.{run.__name__}", run)
        functions.add_runner("cache.pillar", self.pillar, secret=True)
        functions.add_runner("pillar.show_pillar_cache", self.show_pillar_cache, secret=True)
        functions.add_runner("pillar.clear_pillar_cache", self.clear_pillar_cache)

    async def grains(self, call: FunctionCall, /, tgt: Any = None, tgt_type: Any = "glob", **kwargs: Any) -> ByMinion:
        return await self._grains(call, await self._minions(tgt, tgt_type), kwargs)

    async def pillar(self, call: FunctionCall, /, tgt: Any = None, tgt_type: Any = "glob", **kwargs: Any) -> ByMinion:
        async def compiled(minions: list[str]) -> ByMinion:
            grains = await self._grains(call, minions, kwargs)
            return {minion: await self._compile(minion, own) for minion, own in grains.items() if own}

        return await _cached_or_live(
            await self._minions(tgt, tgt_type),
            lambda minions: self._data.documents(Document.PILLAR, minions),
            compiled,
            "pillar",
            kwargs,
        )

    async def mine(self, /, tgt: Any = None, tgt_type: Any = "glob", **ignored: Any) -> ByMinion:
        minions = await self._minions(tgt, tgt_type)
        return {minion: {} for minion in minions} | await self._data.documents(Document.MINE, minions)

    async def clear_grains(self, tgt: Any = None, tgt_type: Any = "glob") -> bool:
        return await self._clear(tgt, tgt_type, self._deleting(Document.GRAINS))

    async def clear_pillar(self, tgt: Any = None, tgt_type: Any = "glob") -> bool:
        return await self._clear(tgt, tgt_type, self._deleting(Document.PILLAR))

    async def clear_mine(self, tgt: Any = None, tgt_type: Any = "glob") -> bool:
        return await self._clear(tgt, tgt_type, self._mine.flush)

    async def clear_mine_func(self, tgt: Any = None, tgt_type: Any = "glob", clear_mine_func_flag: Any = None) -> bool:
        function = arguments.maybe_text("clear_mine_func_flag", clear_mine_func_flag)
        if function is None:
            return False
        return await self._clear(tgt, tgt_type, lambda minion: self._mine.delete(minion, function))

    async def clear_all(self, tgt: Any = None, tgt_type: Any = "glob") -> bool:
        facts = self._deleting(Document.GRAINS, Document.PILLAR)
        return await self._clear(tgt, tgt_type, facts, self._mine.flush)

    async def show_pillar_cache(self, /, minion: Any = "*", **ignored: Any) -> ByMinion:
        """As in 3008, where the pillar cache and the minion data cache are one."""
        return await self._data.documents(Document.PILLAR, await self._minions(minion, "glob"))

    async def clear_pillar_cache(self, /, minion: Any = "*", **ignored: Any) -> bool:
        await self._pillar.cache.clear(str(minion))
        return await self.clear_pillar(minion)

    def clear_git_lock(self, /, role: Any, remote: Any = None, **ignored: Any) -> str:
        """tmaster's git caches have no lock files that could be left behind."""
        if role not in ("gitfs", "git_pillar", "winrepo"):
            raise BadArguments("Argument 'role': expected gitfs, git_pillar or winrepo.")
        return "No locks were removed"

    async def _minions(self, tgt: Any, tgt_type: Any) -> list[str]:
        return (await self._resolver.resolve(Target("*") if tgt is None else Target(tgt, tgt_type))).minions

    async def _grains(self, call: FunctionCall, minions: list[str], kwargs: Mapping[str, Any]) -> ByMinion:
        async def asked(minions: list[str]) -> ByMinion:
            returns = (await call.gather(JobRequest(Target(minions, "list"), "grains.items"))).returns
            return {name: grains for name, each in returns.items() if isinstance(grains := each.get("return"), dict)}

        return await _cached_or_live(
            minions,
            lambda minions: self._data.documents(Document.GRAINS, minions),
            asked,
            "grains",
            kwargs,
        )

    async def _compile(self, minion: str, grains: dict[Any, Any]) -> Any:
        packed, _ = await self._pillar.run("pillar", Subject(minion, grains | {"id": minion}))
        return unpack(packed)

    def _deleting(self, *documents: Document) -> Callable[[str], Awaitable[None]]:
        return lambda minion: self._data.write(minion, dict.fromkeys(documents))

    async def _clear(self, tgt: Any, tgt_type: Any, *steps: Callable[[str], Awaitable[None]]) -> bool:
        if tgt is None:
            return False
        for minion in self._data.readable(await self._minions(tgt, tgt_type)):
            for step in steps:
                await step(minion)
        return True


async def _cached_or_live(
    minions: list[str], cached: Lookup, live: Lookup, kind: str, kwargs: Mapping[str, Any]
) -> ByMinion:
    prefer_cached = arguments.flag(f"use_cached_{kind}", kwargs.get(f"use_cached_{kind}", True))
    fall_back = arguments.flag(f"{kind}_fallback", kwargs.get(f"{kind}_fallback"))
    first, second = (cached, live) if prefer_cached else (live, cached)
    found = await first(minions) if minions else {}
    if fall_back and (lacking := [minion for minion in minions if not found.get(minion)]):
        found |= await second(lacking)
    return {minion: found.get(minion, {}) for minion in minions}
