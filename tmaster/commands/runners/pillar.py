"""The `pillar` runners. They compile afresh from a minion's cached grains, and store nothing."""

import dataclasses
from typing import Any

from tmaster.access.functions import Functions
from tmaster.content.pillar.service import PillarService
from tmaster.errors import BadMessage, TmasterError
from tmaster.sansio.wire.codec import unpack
from tmaster.sansio.wire.names import is_minion_id
from tmaster.worker.render.settings import Subject


class PillarRunners:
    def __init__(self, service: PillarService) -> None:
        self._service = service

    def register(self, functions: Functions) -> None:
        functions.add_runner("pillar.show", self.show, secret=True)
        functions.add_runner("pillar.show_pillar", self.show_pillar, secret=True)
        functions.add_runner("pillar.show_top", self.show_top)

    async def show(
        self, minion: str, explain: str | None = None, saltenv: str | None = None, pillarenv: str | None = None
    ) -> Any:
        """A minion's pillar with secrets masked, or with `explain` the files that set one key."""
        subject = await self._service.cached(_checked(minion))
        if subject is None:
            raise TmasterError(
                f"the master has no grains of {minion!r}: it is not accepted, or has not yet authenticated"
            )
        key = None if explain is None else str(explain)
        return await self._service.run("pillar.show", _within(subject, saltenv, pillarenv), explain=key)

    async def show_pillar(
        self, /, minion: str = "*", saltenv: str = "base", pillarenv: str | None = None, **grains: Any
    ) -> Any:
        """The pillar that a minion would get, secrets included. Other arguments stand in for its grains."""
        packed, _ = await self._service.run("pillar", _within(await self._subject(minion, grains), saltenv, pillarenv))
        return unpack(packed)

    async def show_top(self, minion: str | None = None, saltenv: str = "base") -> Any:
        """The merged top files, as they render for that minion."""
        return await self._service.run("pillar.top", _within(await self._subject(minion or "*", {}), saltenv, None))

    async def _subject(self, minion: str, grains: dict[str, Any]) -> Subject:
        minion = _checked(minion)
        known = await self._service.cached(minion)
        return Subject(minion, (known.grains if known else {"id": minion, "fqdn": minion}) | grains)


def _checked(minion: object) -> str:
    if not is_minion_id(name := str(minion)):
        raise BadMessage(f"{name[:100]!r} is not a minion id")
    return name


def _within(subject: Subject, saltenv: object, pillarenv: object) -> Subject:
    saltenv, pillarenv = (None if env is None else str(env) for env in (saltenv, pillarenv))
    return dataclasses.replace(subject, saltenv=saltenv, pillarenv=pillarenv)
