"""Requests to Vault over kept connections, and the master's own login. Threads may share both."""

import contextlib
import json
import math
import os
import random
import ssl
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import urlencode, urlsplit

from .errors import DENIED, VaultOutage, VaultRefusal
from .options import VaultSettings

if TYPE_CHECKING:  # It takes 40 ms to import, and most sites have no Vault.
    import urllib3

KEPT_CONNECTIONS = 16
# No try begins after this. With the default timeouts a minion then hears of an outage within its first minute.
RETRY_SECONDS = 15
MAX_REPLY_BYTES = 64 * 2**20
_TOO_MANY_REQUESTS = 429


class VaultServer:
    def __init__(self, settings: VaultSettings) -> None:
        self._settings = settings
        self._url = settings["server:url"].rstrip("/")

    def request(
        self, token: str, method: str, path: str, payload: Mapping[str, Any] | None = None, wrap: int | None = None
    ) -> dict[str, Any]:
        """`path` is quoted already. Raises VaultRefusal or VaultOutage."""
        url, body = f"{self._url}/v1/{path.strip('/')}", None
        if method in ("POST", "PUT", "PATCH"):
            body = json.dumps(payload or {}).encode()
        elif payload:
            url += ("&" if "?" in url else "?") + urlencode(payload, doseq=True)
        headers = {
            "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
            "X-Vault-Request": "true",
            "X-Vault-Token": token,
            "X-Vault-Namespace": self._settings["server:namespace"],
            "X-Vault-Wrap-TTL": wrap,
        }
        status, reply = self._send(method, url, body, {name: str(value) for name, value in headers.items() if value})
        if status < 300:
            return reply
        reason = " ".join(", ".join(map(str, reply.get("errors") or ())).split())[:300]
        if status >= 500 or status in (412, _TOO_MANY_REQUESTS):
            raise VaultOutage(f"Vault answers with status {status}: {reason or 'no reason given'}")
        raise VaultRefusal(status, reason)

    def unwrap(self, wrapping_token: str) -> dict[str, Any]:
        return self.request(wrapping_token, "POST", "sys/wrapping/unwrap")

    def close(self) -> None:
        if "_pools" in vars(self):
            self._pools.clear()

    def _send(self, method: str, url: str, body: bytes | None, headers: dict[str, str]) -> tuple[int, dict[str, Any]]:
        import urllib3

        client, began, tries = self._settings["client"], time.monotonic(), 0
        may_repeat = method != "POST" or client["retry_post"]
        while True:
            pause = min(client["backoff_factor"] * 1.6**tries, client["backoff_max"])
            pause += random.random() * client["backoff_jitter"]
            is_last = tries >= client["max_retries"]
            try:
                response = self._pools.request(method, url, body=body, headers=headers, preload_content=False)
                content = response.read(MAX_REPLY_BYTES)  # At its end, the connection goes back to the pool.
            except urllib3.exceptions.HTTPError as error:
                cause = getattr(error, "reason", None) or error
                never_sent = isinstance(cause, urllib3.exceptions.ConnectTimeoutError)
                if is_last or not (may_repeat or never_sent) or time.monotonic() + pause - began > RETRY_SECONDS:
                    raise VaultOutage(f"Vault does not answer: {_without_pool(cause)}") from None
            except ValueError:  # Its text would quote the header.
                raise VaultOutage("the Vault token or namespace has characters that HTTP cannot carry") from None
            else:
                if client["respect_retry_after"] and (asked := response.headers.get("Retry-After", "")).isdecimal():
                    pause = min(int(asked), client["retry_after_max"] or math.inf)
                passes = response.status == _TOO_MANY_REQUESTS or (
                    may_repeat and response.status in client["retry_status"]
                )
                if is_last or not passes or time.monotonic() + pause - began > RETRY_SECONDS:
                    return response.status, _parsed(response.status, content)
            time.sleep(pause)
            tries += 1

    @cached_property
    def _pools(self) -> "urllib3.PoolManager":
        from urllib.request import getproxies, proxy_bypass

        import urllib3

        address, client = urlsplit(self._url), self._settings["client"]
        options: dict[str, Any] = {
            "maxsize": KEPT_CONNECTIONS,
            "retries": urllib3.Retry(None, connect=0, read=0, redirect=3, other=0, respect_retry_after_header=False),
            "timeout": urllib3.Timeout(connect=client["connect_timeout"], read=client["read_timeout"]),
        }
        if address.scheme == "https":
            options["ssl_context"] = context = _tls_context(self._settings["server:verify"])
            options["cert_reqs"] = context.verify_mode
        proxy = None if proxy_bypass(address.hostname or "") else getproxies().get(address.scheme)
        return urllib3.ProxyManager(proxy, **options) if proxy else urllib3.PoolManager(**options)


def _tls_context(verify: bool | str | None) -> ssl.SSLContext:
    authority = verify if isinstance(verify, str) else os.environ.get("REQUESTS_CA_BUNDLE", "")
    kind = "cadata" if "-----BEGIN" in authority else "capath" if os.path.isdir(authority) else "cafile"
    try:
        context = ssl.create_default_context(**{kind: authority or None})  # type: ignore[arg-type]
    except OSError as error:
        raise VaultOutage(f"the authority in vault:server:verify cannot be read: {error}") from None
    if verify is False:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _without_pool(cause: object) -> str:
    """Minions read this, so it names no address."""
    return str(cause).rpartition("): ")[2]


def _parsed(status: int, content: bytes) -> dict[str, Any]:
    """A proxy's own 404 or 403 says nothing about the secret, so it must not pass for Vault's."""
    if status == 204:
        return {}
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(reply := json.loads(content), dict):
            return reply
    raise VaultOutage(f"what answers at Vault's address, with status {status}, is not Vault")


@dataclass
class VaultToken:
    value: str = field(repr=False)
    lifetime: float
    expires: float
    uses: float
    is_renewable: bool

    @classmethod
    def of(cls, auth: Mapping[str, Any], now: float) -> Self:
        """To Vault, a lifetime or a number of uses of 0 means no limit."""
        lifetime, uses = auth["lease_duration"] or math.inf, auth.get("num_uses") or math.inf
        return cls(auth["client_token"], lifetime, now + lifetime, uses, bool(auth.get("renewable")))

    def is_usable(self, now: float) -> bool:
        """It must not expire while the request is on its way."""
        return self.uses > 0 and self.expires - now > min(2, self.lifetime / 4)


class MasterLogin:
    """The master's token: got when it is first needed, renewed half way, and replaced if the login allows that."""

    def __init__(
        self,
        settings: VaultSettings,
        server: VaultServer,
        clock: Callable[[], float],
        earlier: "MasterLogin | None" = None,
    ) -> None:
        self._auth = settings["auth"]
        self._server = server
        self._clock = clock
        self._lock = threading.Lock()
        self._token: VaultToken | None = earlier._token if earlier else None
        self._unwrapped: dict[str, Any] = earlier._unwrapped if earlier else {}  # A wrapped value opens only once.
        self._failure = (-math.inf, "")

    def request(
        self, method: str, path: str, payload: Mapping[str, Any] | None = None, wrap: int | None = None
    ) -> dict[str, Any]:
        token = self._current(uses=1)
        try:
            return self._server.request(token.value, method, path, payload, wrap)
        except VaultRefusal as refusal:
            if refusal.status != DENIED or not self._is_revoked(token):
                raise
        return self._server.request(self._current(uses=1).value, method, path, payload, wrap)

    def is_due(self) -> bool:
        """Whether `keep_alive` has anything to do."""
        token, now = self._token, self._clock()
        return token is None or not token.is_usable(now) or self._wants_renewal(token, now)

    def keep_alive(self) -> None:
        self._current(uses=0)

    def forget(self) -> None:
        self._token = None

    def _current(self, uses: int) -> VaultToken:
        arrived = self._clock()
        with self._lock:
            if self._failure[0] > arrived:  # Else each who queued here would wait out the same timeout in turn.
                raise VaultOutage(self._failure[1])
            try:
                token = self._token = self._renewed(self._token) or self._log_in()
            except (VaultOutage, VaultRefusal) as error:
                self._failure = (self._clock(), f"the master cannot log in to Vault: {error}")
                raise VaultOutage(self._failure[1]) from None
            token.uses -= uses
            return token

    def _wants_renewal(self, token: VaultToken, now: float) -> bool:
        lifecycle = self._auth["token_lifecycle"]
        margin = max(token.lifetime / 2, min(lifecycle["minimum_ttl"] or 0, token.lifetime - 1))
        return token.is_renewable and lifecycle["renew_increment"] is not False and token.expires - now < margin

    def _renewed(self, token: VaultToken | None) -> VaultToken | None:
        now = self._clock()
        if token is None or not token.is_usable(now):
            return None
        if not self._wants_renewal(token, now) or token.uses < 2:
            return token
        increment = self._auth["token_lifecycle"]["renew_increment"]
        payload = {"increment": increment} if increment else {}
        try:
            renewed = VaultToken.of(
                self._server.request(token.value, "POST", "auth/token/renew-self", payload)["auth"], now
            )
        except VaultRefusal:  # It is revoked, or may not renew itself. The next request shows which.
            renewed = token
        renewed.uses = token.uses - 1
        renewed.is_renewable = renewed.expires > token.expires + 1  # Else it has reached its longest life.
        return renewed

    def _is_revoked(self, token: VaultToken) -> bool:
        try:
            self._server.request(token.value, "GET", "auth/token/lookup-self")
        except VaultRefusal:
            token.uses = 0
        return token.uses <= 0

    def _log_in(self) -> VaultToken:
        method, now = self._auth["method"], self._clock()
        if method == "approle":
            payload = {name: value for name in ("role_id", "secret_id") if (value := self._credential(name))}
            reply = self._server.request("", "POST", f"auth/{self._auth['approle_mount']}/login", payload)
            return VaultToken.of(reply["auth"], now)
        if method not in ("token", "wrapped_token"):
            raise VaultOutage(f"vault:auth:method is {method!r}, and not token, wrapped_token or approle")
        if not (value := self._credential("token")):
            raise VaultOutage("vault:auth:token is empty")
        found = self._server.request(value, "GET", "auth/token/lookup-self")["data"]
        return VaultToken.of({**found, "client_token": value, "lease_duration": found["ttl"]}, now)

    def _credential(self, name: str) -> str:
        """It may be given as text, as Vault's reply, or wrapped."""
        given = self._auth[name]
        if name == "token" and self._auth["method"] == "wrapped_token" and isinstance(given, str):
            given = {"wrap_info": {"token": given}}
        if isinstance(given, Mapping) and given.get("wrap_info"):
            if name not in self._unwrapped:
                reply = self._server.unwrap(given["wrap_info"]["token"])
                self._unwrapped[name] = reply.get("auth") or reply["data"]
            given = self._unwrapped[name]
        if isinstance(given, Mapping):
            given = given.get("client_token" if name == "token" else name)
        return str(given or "").strip()
