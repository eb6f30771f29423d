"""Answers minions' requests for their pillar and their master tops, and has other templates rendered."""

import dataclasses
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from tmaster.config.model import Config
from tmaster.content.pool import CallerLeft, Handler, Workers
from tmaster.errors import AuthorizationError, LimitExceeded, StorageError, TmasterError
from tmaster.fleet.events import BusEvent, EventBus
from tmaster.fleet.minions.data import MinionData
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.metrics import Metrics
from tmaster.sansio.wire.codec import pack
from tmaster.worker.render.settings import RenderSettings, Subject

from .cache import Compiled, PillarCache
from .grains import GrainGuard
from .resends import AskingMinion, Resends

MAX_REMEMBERED_MINIONS = 200_000


class _PillarenvHistory:
    """Tells a minion's own pillar from one that a single job asked for, such as `state.apply pillarenv=dev`.

    A minion that has once asked without a `pillarenv` has none in its configuration, until it starts with one.
    """

    def __init__(self) -> None:
        self._last_was_plain: dict[str, bool] = {}

    def is_own(self, minion: str, pillarenv: str | None) -> bool:
        if pillarenv and minion not in self._last_was_plain:
            return True
        if len(self._last_was_plain) >= MAX_REMEMBERED_MINIONS:
            self._last_was_plain.clear()
        self._last_was_plain[minion] = not pillarenv
        return not pillarenv

    def on_minion_event(self, event: BusEvent) -> None:
        minion = event.tag.removeprefix("salt/minion/").removesuffix("/start")
        if event.tag.endswith("/start") and self._last_was_plain.get(minion) is False:
            del self._last_was_plain[minion]


class PillarService:
    def __init__(
        self,
        config: Config,
        *,
        workers: Workers,
        guard: GrainGuard,
        cache: PillarCache,
        data: MinionData,
        events: EventBus,
        clock: IReactorTime,
        metrics: Metrics,
    ) -> None:
        self._workers = workers
        self._guard = guard
        self.cache = cache
        self._data = data
        self._events = events
        self._pillarenvs = _PillarenvHistory()
        events.subscribe(self._pillarenvs.on_minion_event, "salt/minion/")
        self._pillar_resends = Resends(clock)
        self._tops_resends = Resends(clock)
        self._log = ThrottledLog(clock, Logger())
        self._served = metrics.counter("pillars_total", "Pillars that minions asked for.", "result")
        self._listeners: list[Callable[..., object]] = []
        self.reconfigure(config)

    def on_served(self, listener: Callable[..., object]) -> None:
        """It gets a minion's id and grains, and `has_failed`, for each pillar that is the minion's own."""
        self._listeners.append(listener)

    def reconfigure(self, config: Config) -> None:
        self._config = config.pillar
        self._environments = config.files.environments
        self._announce = config.minions.minion_data_cache and config.minions.minion_data_cache_events
        self._guard.reconfigure(config.pillar)
        self.cache.reconfigure(config.pillar)
        self._workers.configure("render", RenderSettings.of(config).to_wire())

    async def serve(self, minion: AskingMinion, nonce: str, claimed: Subject, clean_cache: bool) -> bytes:
        """The packed pillar. If there is none, it holds only `_errors`, so that the minion runs no states with it."""
        try:
            render = partial(self._pillar, claimed, minion.fingerprint, clean_cache)
            return await self._pillar_resends.answer(minion, nonce, (claimed, clean_cache), render)
        except TmasterError as error:
            if not isinstance(error, CallerLeft):
                self._served.inc("failed")
                if not (claimed.override or claimed.on_demand or claimed.pillarenv):
                    self._tell(claimed, has_failed=True)
                self._log.error("no pillar for {minion!r}: {reason}", minion=claimed.id, reason=str(error))
            return pack({"_errors": [f"The master could not compile the pillar: {error}"]})

    async def tops(self, minion: AskingMinion, claimed: Subject, opts: dict[str, Any]) -> bytes:
        """Packed. Stock minions change the nonce when they send this again, so it cannot tell a resend."""
        if not self._config.master_tops:
            return pack({})
        render = partial(self._tops, claimed, minion.fingerprint, opts)
        return await self._tops_resends.answer(minion, "", (claimed, opts), render)

    async def _pillar(
        self, claimed: Subject, fingerprint: str, clean_cache: bool, may_begin: Callable[[], bool]
    ) -> bytes:
        grains = await self._guard.settle(claimed.id, fingerprint, claimed.grains)
        if clean_cache:
            await self.cache.clear(claimed.id)
        packed, has_errors = await self._compile(dataclasses.replace(claimed, grains=grains), fingerprint, may_begin)
        self._served.inc("errors" if has_errors else "ok")
        # A pillar that holds the minion's own additions must not become what targets are matched against.
        if not claimed.override and not claimed.on_demand and self._pillarenvs.is_own(claimed.id, claimed.pillarenv):
            self._tell(claimed, has_failed=has_errors)
            await self._record(claimed.id, grains, packed, fingerprint)
        return bytes(packed)

    async def _compile(self, subject: Subject, fingerprint: str, may_begin: Callable[[], bool]) -> Compiled:
        """Nothing that a single request adds gets into the cache."""
        config = self._config
        compile: Callable[..., Awaitable[Compiled]] = partial(self.run, "pillar", may_begin=may_begin)
        if config.pillar_cache and not subject.on_demand and (config.override_last or not subject.override):
            plain = self._permitted(dataclasses.replace(subject, override={}))
            rights = (fingerprint, self._guard.assigned(subject.id))
            compiled = await self.cache.fetch(plain, rights, partial(compile, plain))
            return await compile(subject, cached=compiled[0]) if subject.override else compiled
        return await compile(subject)

    async def _tops(
        self, claimed: Subject, fingerprint: str, opts: dict[str, Any], may_begin: Callable[[], bool]
    ) -> bytes:
        grains = await self._guard.settle(claimed.id, fingerprint, claimed.grains)
        return pack(await self.run("tops", dataclasses.replace(claimed, grains=grains), may_begin, opts=opts))

    async def cached(self, minion: str) -> Subject | None:
        """A minion with the grains that it last reported, for an operator's questions."""
        grains = await self._data.grains(minion)
        return None if grains is None else Subject(minion, grains | self._guard.assigned(minion))

    async def run(
        self,
        task: str,
        subject: Subject,
        may_begin: Callable[[], bool] | None = None,
        *,
        is_spare: bool = False,
        **more: Any,
    ) -> Any:
        """One of `worker/pillar_tasks.py`, within what that minion may read. Raises TmasterError.

        Only a minion's own requests have `may_begin`.
        """
        payload = {"subject": vars(self._permitted(subject)), **more}
        return await self._workers.call(
            task, payload, key=subject.id, for_minion=bool(may_begin), may_begin=may_begin, is_spare=is_spare
        )

    async def render_file(
        self, path: str, variables: Mapping[str, Any], handlers: Mapping[str, Handler] | None = None
    ) -> Any:
        """One of the master's own, such as a reactor file, on the disk or at `salt://`. Raises TmasterError.

        The variables are values, never source.
        """
        return await self._workers.call("render", {"path": path, "variables": variables}, key=path, handlers=handlers)

    def _tell(self, subject: Subject, *, has_failed: bool) -> None:
        for listener in self._listeners:
            listener(subject.id, subject.grains, has_failed=has_failed)

    def _permitted(self, subject: Subject) -> Subject:
        config, pillarenv = self._config, subject.pillarenv
        if pillarenv is None:
            pillarenv = subject.saltenv if config.pillarenv_from_saltenv else config.pillarenv
        if pillarenv and not self._environments.allows(subject.id, pillarenv):
            raise AuthorizationError(f"this minion may not read the environment {pillarenv!r}")
        on_demand = subject.on_demand
        if unlisted := [name[:50] for name in on_demand if name not in config.on_demand_ext_pillar]:
            self._log.warn(
                "{minion!r} asked for {name!r}, which on_demand_ext_pillar lacks", minion=subject.id, name=unlisted[0]
            )
            on_demand = {}
        return dataclasses.replace(
            subject,
            saltenv=config.saltenv if subject.saltenv is None else subject.saltenv,
            pillarenv=pillarenv,
            on_demand=on_demand,
            environments=self._environments.patterns(subject.id),
        )

    async def _record(self, minion: str, grains: dict[str, Any], packed: bytes, fingerprint: str) -> None:
        try:
            await self._data.record(minion, grains, packed, fingerprint)
        except (LimitExceeded, StorageError) as error:
            self._log.error("the data of {minion!r} was not cached: {reason}", minion=minion, reason=str(error))
            return
        if self._announce:
            self._events.fire(f"minion/refresh/{minion}", {"Minion data cache refresh": minion})
