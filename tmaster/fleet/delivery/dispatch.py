"""Where a saved job is handed over for delivery."""

from collections.abc import Awaitable, Callable, Collection

from tmaster.config.pki import KeysConfig
from tmaster.errors import BadMessage
from tmaster.fleet.keys.directory import KeyDirectory
from tmaster.fleet.minions.presence import Presence
from tmaster.sansio.wire.job import Job

from . import narrowing
from .held import HeldJobs, hold_seconds
from .publisher import Delivery, Publisher


class Dispatcher:
    def __init__(
        self,
        config: KeysConfig,
        keys: KeyDirectory,
        presence: Presence,
        publisher: Publisher,
        held: HeldJobs,
        *,
        has_syndics: bool,
        confirm: Callable[[], Awaitable[object]] | None = None,
    ) -> None:
        self._config = config
        self._keys = keys
        self._presence = presence
        self._publisher = publisher
        self._held = held
        self._has_syndics = has_syndics
        self._confirm = confirm  # Waits until the job no longer depends on this master alone.

    def admit(self, job: Job, minions: Collection[str] = ()) -> None:
        """Raises what `dispatch` would, so that a job can be refused before it is saved and announced."""
        self._publisher.require_room()
        if hold_seconds(job, self._config.hold_seconds):
            self._held.require_room(job)
            if not set(minions) <= self._keys.accepted():
                raise BadMessage("a job for resources cannot be held")

    async def dispatch(self, job: Job, minions: Collection[str]) -> None:
        seconds = hold_seconds(job, self._config.hold_seconds)
        if not seconds or not minions:
            self._publisher.send(Delivery(job, set(minions)))
            if self._confirm:
                await self._confirm()
            return
        await self._held.hold(job, minions, seconds)
        if self._has_syndics and (for_lower_masters := narrowing.without(job, minions)):
            self._publisher.send(Delivery(for_lower_masters, set()))

    def away(self, minions: Collection[str]) -> list[str]:
        """Those that are known to miss a job which is published now."""
        accepted = self._keys.accepted()
        return self._presence.away(minion for minion in minions if minion in accepted)
