"""Vault as a part of the master: it follows reloads, keeps the login alive, and answers workers."""

from collections.abc import Mapping
from typing import Any

from twisted.application.service import Service
from twisted.internet.interfaces import IReactorTime

from tmaster.config.vault.errors import VaultRefusal
from tmaster.config.vault.options import VaultSettings
from tmaster.content.pillar.service import PillarService
from tmaster.errors import TmasterError
from tmaster.fleet.keys.directory import KeyChange
from tmaster.fleet.minions.data import MinionData
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.threads import Threads

from .session import VaultSession

RELOGIN_SECONDS = 30


class VaultService(Service):
    name = "vault"

    def __init__(
        self, data: MinionData, pillar: PillarService, clock: IReactorTime, threads: Threads, metrics: Metrics
    ) -> None:
        self._data = data
        self._pillar = pillar
        self._clock = clock
        self._threads = threads
        self._session: VaultSession | None = None
        self._next_login = 0.0
        self._requests = metrics.counter("vault_requests_total", "Requests of templates to Vault.", "outcome")

    def reconfigure(self, settings: VaultSettings | None) -> None:
        old = self._session
        if settings is None:
            self._session = None
        elif old is None or settings != old.settings:
            self._session = VaultSession(settings, old, self._data, self._pillar, self._clock, self._threads)
            self._next_login = 0

    @property
    def session(self) -> VaultSession:
        if self._session is None:
            raise TmasterError("the option vault names no server and login")
        return self._session

    def stopService(self) -> None:
        super().stopService()
        if self._session:
            self._session.server.close()

    def key_changed(self, change: KeyChange) -> None:
        if self._session:
            self._session.forget(change.minion)

    async def keep_alive(self, now: float) -> None:
        """A periodic token dies unless it is renewed, also while nobody asks for a secret."""
        if self._session and now >= self._next_login and self._session.login.is_due():
            self._next_login = now + RELOGIN_SECONDS
            await self._threads.run(self._session.login.keep_alive)
            self._next_login = 0

    async def answer(self, asked: Mapping[str, Any]) -> list[Any]:
        """A worker's request. The answer starts with its outcome, so that a refusal and an outage stay apart."""
        outcome: list[Any]
        try:
            outcome = ["done", await self.session.request(**asked)]
        except VaultRefusal as refusal:
            outcome = ["refused", refusal.status, refusal.reason]
        except TmasterError as error:
            outcome = ["failed", str(error)]
        self._requests.inc(outcome[0])
        return outcome
