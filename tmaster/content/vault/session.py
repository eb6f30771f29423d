"""Everything that lasts as long as the settings do: the connection, the master's login and minions' tokens."""

from collections.abc import Mapping
from typing import Any

from twisted.internet.interfaces import IReactorTime

from tmaster.config.vault.client import MasterLogin, VaultServer, VaultToken
from tmaster.config.vault.errors import BAD_REQUEST, DENIED, VaultOutage, VaultRefusal
from tmaster.config.vault.kv import MOUNT_LOOKUP
from tmaster.config.vault.options import VaultSettings
from tmaster.content.pillar.service import PillarService
from tmaster.fleet.minions.data import MinionData
from tmaster.runtime.cache import Cache
from tmaster.runtime.threads import Threads

from .issuer import Issuer, NoPolicies, Reply
from .policies import MAX_MINIONS, Policies

# Salt's default token serves one request. Ours has the same policies, never leaves the master, and lasts this long.
STAND_IN_SECONDS = 60


class VaultSession:
    server: VaultServer
    login: MasterLogin

    def __init__(
        self,
        settings: VaultSettings,
        earlier: "VaultSession | None",
        data: MinionData,
        pillar: PillarService,
        clock: IReactorTime,
        threads: Threads,
    ) -> None:
        self.settings = settings
        self._clock = clock
        self._threads = threads
        self.server = VaultServer(settings)
        # A wrapped token opens only once, so a reload must not lose the login.
        is_same = earlier and all(earlier.settings[name] == settings[name] for name in ("server", "auth"))
        self.login = MasterLogin(settings, self.server, clock.seconds, earlier.login if earlier and is_same else None)
        self.policies = Policies(settings, data, pillar, clock)
        self.issuer = Issuer(settings, self.login, self.policies, threads)
        self._issues_tokens = settings["issue:type"] == "token"
        self._is_single_use = self._issues_tokens and settings["issue:token:params:num_uses"] == 1
        self._tokens: Cache[str, tuple[list[str], VaultToken]] = Cache(MAX_MINIONS)

    async def request(self, minion: str, method: str, path: str, payload: Mapping[str, Any] | None) -> Reply:
        """With the rights of that minion."""
        policies = await self.policies.recent(minion) if self._issues_tokens else []
        kept = self._tokens.get(minion)
        if kept and kept[0] == policies and kept[1].is_usable(self._clock.seconds()):
            try:
                return await self._send(kept[1], method, path, payload)
            except VaultRefusal as refusal:
                if refusal.status != DENIED:  # Else the token may have been revoked.
                    raise
        try:
            token = await (self._new_token(minion) if self._issues_tokens else self._log_in(minion))
        except NoPolicies as error:
            raise VaultRefusal(DENIED, str(error)) from None
        except VaultRefusal as refusal:  # It says nothing about the secret, so the pillar must not go without.
            raise VaultOutage(f"Vault issues no credentials for this minion: {refusal}") from None
        self._tokens.put(minion, (policies, token))
        return await self._send(token, method, path, payload)

    def forget(self, minion: str) -> None:
        self._tokens.pop(minion)
        self.policies.forget(minion)

    async def _send(self, token: VaultToken, method: str, path: str, payload: Mapping[str, Any] | None) -> Reply:
        token.uses -= not path.startswith(MOUNT_LOOKUP)
        reply = await self._threads.run(self.server.request, token.value, method, path, payload)
        if self._is_single_use and (reply.get("lease_id") or reply.get("auth")):
            raise VaultRefusal(BAD_REQUEST, "a lease ends with its token: raise vault:issue:token:params:num_uses")
        return reply

    async def _new_token(self, minion: str) -> VaultToken:
        parameters, now = self.issuer.parameters("token"), self._clock.seconds()
        if self._is_single_use:
            lifetime = min(parameters.get("explicit_max_ttl") or STAND_IN_SECONDS, STAND_IN_SECONDS)
            parameters |= {"num_uses": 0, "explicit_max_ttl": lifetime}
        reply = await self._opened(await self.issuer.token(minion, parameters, self.settings["issue:wrap"]))
        return VaultToken.of({"num_uses": parameters["num_uses"], **reply["auth"]}, now)

    async def _log_in(self, minion: str) -> VaultToken:
        """The AppRole keeps its parameters: the minion may have chosen them."""
        wrap, now = self.settings["issue:wrap"], self._clock.seconds()
        role = await self.issuer.approle(minion, None, create=True)
        payload = {"role_id": (await self._opened(await self.issuer.role_id(minion, wrap)))["data"]["role_id"]}
        if role["bind_secret_id"]:
            payload["secret_id"] = (await self._opened(await self.issuer.secret_id(minion, wrap)))["data"]["secret_id"]
        reply = await self._threads.run(self.server.request, "", "POST", f"{self.issuer.mount}/login", payload)
        return VaultToken.of(reply["auth"], now)

    async def _opened(self, reply: Reply) -> Reply:
        """The master asks for wrapped replies here too, since its policy may allow no others."""
        wrapped = reply.get("wrap_info")
        return await self._threads.run(self.server.unwrap, wrapped["token"]) if wrapped else reply
