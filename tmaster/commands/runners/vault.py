"""The `vault` runners by which minions get their credentials, through `peer_run`, as from saltext.vault."""

import base64
import binascii
import functools
import time
from collections.abc import Awaitable, Callable
from typing import Any

from tmaster.access.auth import Proof
from tmaster.access.functions import FunctionCall, Functions
from tmaster.config.vault.options import VaultSettings
from tmaster.content.vault.issuer import Issuer, Reply
from tmaster.content.vault.service import VaultService
from tmaster.errors import AuthenticationError, TmasterError
from tmaster.fleet.keys.ring import KeyRing
from tmaster.sansio.crypto.rsa import DEFAULT_SIGNING, PublicKey

from . import arguments


class VaultRunners:
    """A minion proves its id by signing it. `expire_cache` tells it that the master's settings have changed."""

    def __init__(self, vault: VaultService, keys: KeyRing, master_public_pem: Callable[[], str]) -> None:
        self._vault = vault
        self._keys = keys
        self._master_public_pem = master_public_pem

    def register(self, functions: Functions) -> None:
        for run in (
            self.get_config,
            self.generate_new_token,
            self.generate_token,
            self.get_role_id,
            self.generate_secret_id,
        ):
            functions.add_runner(f"vault.{run.__name__}", _with_errors_returned(run), secret=True)

    async def get_config(
        self,
        call: FunctionCall,
        minion_id: Any,
        signature: Any,
        impersonated_by_master: Any = False,
        issue_params: Any = None,
        config_only: Any = False,
    ) -> Reply:
        minion, settings = self._proven(call, minion_id, signature, impersonated_by_master), self._settings
        auth = {"method": settings["issue:type"], "token_lifecycle": settings["auth:token_lifecycle"]}
        reply = {"auth": auth, "cache": settings["cache"], "client": settings["client"], "server": self._server()}
        nested = ""
        if auth["method"] == "approle":
            nested, role_id = "role_id", await self._role_id(minion, issue_params, impersonated_by_master)
            auth |= {"approle_mount": settings["issue:approle:mount"], "approle_name": minion}
            auth |= {"secret_id": settings["issue:approle:params:bind_secret_id"], nested: role_id.get(nested, role_id)}
        elif not arguments.flag("config_only", config_only):
            nested, (auth["token"], uses) = (
                "token",
                await self._token(call, minion, issue_params, settings["issue:wrap"]),
            )
            reply |= {"misc_data": {"token:num_uses": uses}} if settings["issue:wrap"] else {}
        return reply | {"wrap_info_nested": [f"auth:{nested}"] if nested and settings["issue:wrap"] else []}

    async def generate_new_token(
        self,
        call: FunctionCall,
        minion_id: Any,
        signature: Any,
        impersonated_by_master: Any = False,
        issue_params: Any = None,
    ) -> Reply:
        minion, wrap = self._proven(call, minion_id, signature, impersonated_by_master), self._settings["issue:wrap"]
        if self._settings["issue:type"] != "token":
            return {"expire_cache": True, "error": "Master does not issue tokens."}
        token, uses = await self._token(call, minion, issue_params, wrap)
        reply = {"auth": {}, **token, "misc_data": {"num_uses": uses}} if wrap else {"auth": token}
        return {"server": self._server(), **reply}

    async def generate_token(
        self,
        call: FunctionCall,
        minion_id: Any,
        signature: Any,
        impersonated_by_master: Any = False,
        ttl: Any = None,
        uses: Any = None,
        upgrade_request: Any = False,
    ) -> Reply:
        """For Salt 3006's own module, and for a newer one whose `peer_run` allows only this."""
        wanted = {"explicit_max_ttl": ttl, "num_uses": uses}
        if arguments.flag("upgrade_request", upgrade_request):
            return await self.get_config(call, minion_id, signature, impersonated_by_master, wanted)
        minion = self._proven(call, minion_id, signature, impersonated_by_master)
        token, uses = await self._token(call, minion, wanted, None)
        server = {name: self._settings[f"server:{name}"] for name in ("url", "verify", "namespace")}
        life = {"lease_duration": token["lease_duration"], "renewable": token["renewable"], "uses": uses}
        backend = self._settings["cache:backend"]
        return (
            {"token": token["client_token"], "issued": token["creation_time"], "token_backend": backend} | life | server
        )

    async def get_role_id(
        self,
        call: FunctionCall,
        minion_id: Any,
        signature: Any,
        impersonated_by_master: Any = False,
        issue_params: Any = None,
    ) -> Reply:
        minion = self._proven(call, minion_id, signature, impersonated_by_master)
        if self._settings["issue:type"] != "approle":
            return {"expire_cache": True, "error": "Master does not issue AppRoles."}
        return self._as_data(await self._role_id(minion, issue_params, impersonated_by_master))

    async def generate_secret_id(
        self,
        call: FunctionCall,
        minion_id: Any,
        signature: Any,
        impersonated_by_master: Any = False,
        issue_params: Any = None,
    ) -> Reply:
        minion = self._proven(call, minion_id, signature, impersonated_by_master)
        if self._settings["issue:type"] != "approle":
            return {"expire_cache": True, "error": "Master does not issue AppRoles nor secret IDs."}
        role = await self._approle(minion, issue_params, impersonated_by_master, create=False)
        if not role.get("bind_secret_id"):
            return {"expire_cache": True, "error": f"{minion} has no AppRole that takes a secret ID."}
        reply = await self._issuer.secret_id(minion, self._settings["issue:wrap"], call.jid, call.operator.name)
        if not (secret := _wrapped(reply)):
            secret = {name: reply["data"][name] for name in ("secret_id", "secret_id_ttl", "secret_id_num_uses")}
            secret |= _times(secret["secret_id_ttl"])
        return self._as_data(secret) | {"misc_data": {"secret_id_num_uses": role["secret_id_num_uses"]}}

    @property
    def _settings(self) -> VaultSettings:
        return self._vault.session.settings

    @property
    def _issuer(self) -> Issuer:
        return self._vault.session.issuer

    def _proven(self, call: FunctionCall, minion_id: Any, signature: Any, impersonated_by_master: Any) -> str:
        minion = arguments.text("minion_id", minion_id)
        by_master = arguments.flag("impersonated_by_master", impersonated_by_master)
        if not by_master and self._settings["issue:block_minion_requests"]:
            raise AuthenticationError("vault:issue:block_minion_requests is set")
        # The signature never changes, so whoever has once seen it could use it for good.
        is_another = call.operator.proof is Proof.PEER and (by_master or call.operator.name != f"minion:{minion}")
        key = PublicKey.from_pem(self._master_public_pem().encode()) if by_master else self._keys.accepted_key(minion)
        try:
            signed = base64.b64decode(signature)
        except (binascii.Error, TypeError, ValueError):
            signed = b""
        if is_another or key is None or not key.verifies(DEFAULT_SIGNING, minion.encode(), signed):
            raise AuthenticationError(f"Could not validate token request from {minion[:100]}")
        return minion

    def _server(self) -> Reply:
        server = dict(self._settings["server"])
        addresses = list(dict.fromkeys([server["url"], *server.pop("url_alts")]))
        return server | ({"url_alts": addresses} if addresses[1:] else {})

    def _as_data(self, found: Reply) -> Reply:
        return {"server": self._server(), **({"data": {}, **found} if "wrap_info" in found else {"data": found})}

    async def _token(self, call: FunctionCall, minion: str, wanted: Any, wrap: int | None) -> tuple[Reply, int]:
        parameters = self._issuer.parameters("token", wanted)
        reply = await self._issuer.token(minion, parameters, wrap, call.jid, call.operator.name)
        if wrap:
            return _wrapped(reply), parameters["num_uses"]
        auth = {"num_uses": parameters["num_uses"], **reply["auth"]}
        token = {name: auth[name] for name in ("client_token", "renewable", "lease_duration", "num_uses")}
        return token | _times(auth["lease_duration"]), auth["num_uses"]

    async def _approle(self, minion: str, wanted: Any, by_master: Any, *, create: bool) -> Reply:
        """The master's own request must not undo what the minion chose."""
        parameters = None if by_master else self._issuer.parameters("approle", wanted)
        return await self._issuer.approle(minion, parameters, create=create)

    async def _role_id(self, minion: str, wanted: Any, by_master: Any) -> Reply:
        await self._approle(minion, wanted, by_master, create=True)
        reply = await self._issuer.role_id(minion, self._settings["issue:wrap"])
        return _wrapped(reply) or {"role_id": reply["data"]["role_id"]}


def _with_errors_returned(run: Callable[..., Awaitable[Reply]]) -> Callable[..., Awaitable[Reply]]:
    """Minions look for the key `error`."""

    @functools.wraps(run)
    async def answer(*args: Any, **kwargs: Any) -> Reply:
        try:
            return await run(*args, **kwargs)
        except AuthenticationError:
            raise
        except TmasterError as error:
            return {"error": str(error)}

    return answer


def _wrapped(reply: Reply) -> Reply:
    info = reply.get("wrap_info")
    return (
        {"wrap_info": {name: info[name] for name in ("token", "ttl", "creation_time", "creation_path")}} if info else {}
    )


def _times(seconds: int) -> dict[str, int]:
    now = round(time.time())
    return {"creation_time": now, "expire_time": now + seconds}
