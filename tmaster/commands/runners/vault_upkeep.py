"""The `vault` runners for operators: policies, AppRoles and entities."""

from typing import Any

from tmaster.access.functions import Functions
from tmaster.config.vault.errors import VaultRefusal
from tmaster.content.vault.issuer import ENTITY_PREFIX, Issuer
from tmaster.content.vault.service import VaultService
from tmaster.errors import TmasterError
from tmaster.fleet.keys.directory import KeyDirectory
from tmaster.fleet.minions.presence import Presence
from tmaster.runtime.threads import Threads

from . import arguments

_AS_CONFIGURED = "__unset__"


class VaultUpkeepRunners:
    def __init__(self, vault: VaultService, keys: KeyDirectory, presence: Presence, threads: Threads) -> None:
        self._vault = vault
        self._keys = keys
        self._presence = presence
        self._threads = threads

    def register(self, functions: Functions) -> None:
        for run in (
            self.show_policies,
            self.list_approles,
            self.show_approle,
            self.sync_approles,
            self.list_entities,
            self.show_entity,
            self.sync_entities,
            self.cleanup_auth,
            self.clear_cache,
            self.unseal,
        ):
            functions.add_runner(f"vault.{run.__name__}", run)
        functions.add_runner("vault.auth_info", self.auth_info, secret=True)

    async def show_policies(self, minion_id: Any, refresh_pillar: Any = _AS_CONFIGURED, expire: Any = None) -> Any:
        """Without the last two arguments, what a token would get now."""
        minion, session = arguments.text("minion_id", minion_id), self._vault.session
        if session.settings["issue:type"] == "approle":
            return (await self.show_approle(minion))["token_policies"]
        if refresh_pillar == _AS_CONFIGURED:
            if expire is None:
                return await session.policies.recent(minion)
            refresh_pillar = session.settings["policies:refresh_pillar"]
        refresh = None if refresh_pillar is None else arguments.flag("refresh_pillar", refresh_pillar)
        return await session.policies.current(minion, refresh)

    async def list_approles(self) -> list[str]:
        return list((await self._issuer.find(f"{self._issuer.mount}/role", "LIST")).get("keys", ()))

    async def show_approle(self, minion_id: Any) -> Any:
        return (await self._issuer.ask("GET", self._issuer.role_path(arguments.text("minion_id", minion_id))))["data"]

    async def sync_approles(self, minions: Any = None, up: Any = False, down: Any = False) -> bool:
        for minion in await self._with_approles(minions, up, down):
            await self._issuer.write_approle(minion, self._issuer.parameters("approle"))
            self._vault.session.forget(minion)
        return True

    async def list_entities(self) -> list[str]:
        names = (await self._issuer.find("identity/entity/name", "LIST")).get("keys", ())
        return [name for name in names if name.startswith(ENTITY_PREFIX)]

    async def show_entity(self, minion_id: Any) -> Any:
        path = self._issuer.entity_path(arguments.text("minion_id", minion_id))
        return (await self._issuer.ask("GET", path))["data"]["metadata"]

    async def sync_entities(self, minions: Any = None, up: Any = False, down: Any = False) -> bool:
        for minion in await self._with_approles(minions, up, down):
            await self._issuer.write_entity(minion)
        return True

    async def cleanup_auth(self) -> dict[str, Any]:
        """Deletes what belongs to no accepted key. Vault has the names of AppRoles in lower case."""
        known = {minion.lower() for minion in (*self._keys.accepted(), *self._keys.unusable())}
        deleted: dict[str, list[str]] = {"approles": [], "entities": []}
        for minion in await self.list_approles():
            if minion.lower() not in known:
                if await self._issuer.find(self._issuer.entity_path(minion)):
                    await self._issuer.ask("DELETE", self._issuer.entity_path(minion))
                    deleted["entities"].append(minion)
                await self._issuer.ask("DELETE", self._issuer.role_path(minion))
                deleted["approles"].append(minion)
        return {"deleted": deleted}

    def clear_cache(self, master: Any = True, minions: Any = True) -> bool:
        session = self._vault.session
        if arguments.flag("master", master):
            session.login.forget()
        for minion in list(self._keys.accepted()) if minions is True else arguments.names("minions", minions or []):
            session.forget(minion)
        return True

    async def unseal(self) -> bool:
        session = self._vault.session
        for key in session.settings["keys"]:
            if not (await self._threads.run(session.server.request, "", "PUT", "sys/unseal", {"key": key}))["sealed"]:
                return True
        return False

    async def auth_info(self) -> dict[str, Any]:
        session = self._vault.session
        auth, info = session.settings["auth"], {"token": await session.issuer.find("auth/token/lookup-self")}
        if auth["method"] != "approle":
            return info
        path = f"auth/{auth['approle_mount']}/role/{auth['approle_name']}/secret-id/lookup"
        try:
            found = auth["secret_id"] and await session.issuer.ask("PUT", path, {"secret_id": auth["secret_id"]})
        except VaultRefusal as refusal:
            found = {"data": f"{path}: {refusal}"}
        return info | {"secret_id": (found or {}).get("data")}

    @property
    def _issuer(self) -> Issuer:
        session = self._vault.session
        if session.settings["issue:type"] != "approle":
            raise TmasterError("Master does not issue AppRoles to minions.")
        return session.issuer

    async def _with_approles(self, minions: Any, up: Any, down: Any) -> list[str]:
        chosen = set(self._keys.accepted() if minions is None else arguments.names("minions", minions))
        up, down = arguments.flag("up", up), arguments.flag("down", down)
        if minions is None and up != down:
            chosen = (chosen.intersection if up else chosen.difference)(self._presence.connected())
        roles = set(await self.list_approles())
        return sorted(minion for minion in chosen if minion.lower() in roles)
