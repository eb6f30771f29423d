"""Makes minions' tokens and AppRoles with the master's login. Each method gives Vault's reply as it is."""

import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from tmaster.config.schema import BadValue
from tmaster.config.vault.client import MasterLogin
from tmaster.config.vault.errors import BAD_REQUEST, NOT_FOUND, VaultRefusal
from tmaster.config.vault.options import VaultSettings, seconds
from tmaster.errors import TmasterError
from tmaster.runtime.threads import Threads

from .policies import Policies

ENTITY_PREFIX = "salt_minion_"

Reply = dict[str, Any]

# What `allow_minion_override_params` lets a minion choose. Policies are never among it.
_PARAMETERS = {
    "token": ("ttl", "period", "explicit_max_ttl", "num_uses", "no_default_policy", "renewable"),
    "approle": (
        *("secret_id_bound_cidrs", "secret_id_num_uses", "secret_id_ttl", "token_bound_cidrs", "token_num_uses"),
        *("token_ttl", "token_max_ttl", "token_explicit_max_ttl", "token_period", "token_no_default_policy"),
    ),
}


class NoPolicies(TmasterError):
    """A token that named none would inherit the master's."""


class Issuer:
    def __init__(self, settings: VaultSettings, login: MasterLogin, policies: Policies, threads: Threads) -> None:
        self._settings = settings
        self._login = login
        self._policies = policies
        self._threads = threads
        self.mount = f"auth/{settings['issue:approle:mount']}"

    async def ask(
        self, method: str, path: str, payload: Mapping[str, Any] | None = None, wrap: int | None = None
    ) -> Reply:
        return await self._threads.run(self._login.request, method, path, payload, wrap)

    async def find(self, path: str, method: str = "GET") -> Reply:
        """Its `data`, or nothing."""
        try:
            return dict((await self.ask(method, path))["data"])
        except VaultRefusal as refusal:
            if refusal.status != NOT_FOUND:
                raise
            return {}

    def parameters(self, kind: str, wanted: object = None) -> dict[str, Any]:
        configured = self._settings[f"issue:{kind}:params"]
        chosen = wanted if isinstance(wanted, dict) and self._settings["issue:allow_minion_override_params"] else {}
        found = {
            name: one[name] for one in (configured, chosen) for name in _PARAMETERS[kind] if one.get(name) is not None
        }
        try:
            found |= {name: seconds(value) for name, value in found.items() if name.endswith(("_ttl", "_period"))}
        except BadValue as error:
            raise VaultRefusal(BAD_REQUEST, error.message) from None
        return found | ({"bind_secret_id": configured["bind_secret_id"]} if kind == "approle" else {})

    async def token(
        self, minion: str, parameters: Mapping[str, Any], wrap: int | None, jid: str = "", user: str = ""
    ) -> Reply:
        if not (policies := await self._policies.recent(minion)):
            raise NoPolicies("No policies matched minion.")
        meta = await self._policies.metadata(minion, "secret", jid, user)
        path = f"auth/token/create/{self._settings['issue:token:role_name'] or ''}"
        return await self.ask("POST", path, {**parameters, "policies": policies, "meta": meta}, wrap)

    def role_path(self, minion: str) -> str:
        return f"{self.mount}/role/{quote(minion, safe='')}"

    def entity_path(self, minion: str) -> str:
        return f"identity/entity/name/{ENTITY_PREFIX}{quote(minion, safe='')}"

    async def approle(self, minion: str, parameters: Mapping[str, Any] | None, *, create: bool) -> Reply:
        """The minion's AppRole, brought in line with `parameters` if any are given. Empty if there is none."""
        role = await self.find(self.role_path(minion))
        differs = any(role.get(name) != value for name, value in (parameters or {}).items() if name != "bind_secret_id")
        if not (differs if role else create):
            return role
        await self.write_approle(minion, parameters or self.parameters("approle"))
        if not role:
            await self.write_entity(minion)
        return await self.find(self.role_path(minion))

    async def write_approle(self, minion: str, parameters: Mapping[str, Any]) -> None:
        policies = await self._policies.current(minion, refresh_pillar=True)
        await self.ask("PUT", self.role_path(minion), {**parameters, "token_policies": policies})

    async def write_entity(self, minion: str) -> None:
        """With an alias, so that a login with the minion's AppRole is one as that entity."""
        await self.ask("PUT", self.entity_path(minion), {"metadata": await self._policies.metadata(minion, "entity")})
        entity = (await self.ask("GET", self.entity_path(minion)))["data"]
        accessor = (await self.ask("GET", f"sys/{self.mount}"))["data"]["accessor"]
        role_id = (await self.role_id(minion, None))["data"]["role_id"]
        alias = {"canonical_id": entity["id"], "mount_accessor": accessor, "name": role_id}
        old: Reply = next((each for each in entity["aliases"] or () if each["mount_accessor"] == accessor), {})
        if old.get("name") != role_id:
            await self.ask("PUT", "identity/entity-alias", alias | ({"id": old["id"]} if old else {}))

    async def role_id(self, minion: str, wrap: int | None) -> Reply:
        return await self.ask("GET", f"{self.role_path(minion)}/role-id", None, wrap)

    async def secret_id(self, minion: str, wrap: int | None, jid: str = "", user: str = "") -> Reply:
        metadata = json.dumps(await self._policies.metadata(minion, "secret", jid, user))
        return await self.ask("POST", f"{self.role_path(minion)}/secret-id", {"metadata": metadata}, wrap)
