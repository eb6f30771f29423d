"""Logging in and out. A session is a Salt token, so it outlasts a restart and holds on every master of a cluster."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tmaster.access.auth import Operator, PresentedCredentials
from tmaster.access.auth.logins import Logins
from tmaster.errors import AuthenticationError, BadMessage
from tmaster.storage.tokens import StoredToken

from .exchange import HttpError, HttpReply, Request, Route

COOKIE = "session_id"


class Cookies:
    """Browsers send a host's cookies to all its ports. So the console's has a name of its own for each master."""

    def __init__(self, realm: Callable[[], str]) -> None:
        self._realm = realm

    @property
    def console_name(self) -> str:
        return f"tmaster_{hashlib.sha256(self._realm().encode()).hexdigest()[:12]}"

    def token_in(self, request: Request) -> str:
        """A header counts before a cookie."""
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        cookies = _cookies_in(request)
        return (
            request.headers.get("x-auth-token")
            or (bearer.strip() if scheme.lower() == "bearer" else "")
            or cookies.get(self.console_name)
            or cookies.get(COOKIE, "")
        )


def _cookies_in(request: Request) -> dict[str, str]:
    pairs = (pair.strip().partition("=") for pair in reversed(request.headers.get("cookie", "").split(";")))
    return {name: value for name, _, value in pairs}


def credentials_in(fields: Mapping[str, Any]) -> PresentedCredentials:
    """A token or a password. The user keys of the master's own accounts count for nothing here."""
    if not (fields.get("token") or fields.get("eauth")):
        raise AuthenticationError("give a token, or eauth with a username and a password")
    return PresentedCredentials.from_load(
        {name: fields.get(name) for name in ("token", "eauth", "username", "password")}
    )


def only_map(data: Any) -> dict[str, Any]:
    fields = data[0] if isinstance(data, list) and len(data) == 1 else data
    if not isinstance(fields, dict):
        raise BadMessage("the body must be one map")
    return fields


def require_rights(operator: Operator) -> None:
    """A back end such as PAM lets every account log in, also those that `external_auth` does not mention."""
    if not operator.rights.entries:
        raise HttpError(403, "external_auth gives this user no rights")


class Sessions:
    def __init__(self, logins: Logins, cookies: Cookies, on_logout: Callable[[str], object]) -> None:
        """`on_logout` gets the token."""
        self._logins = logins
        self._cookies = cookies
        self._on_logout = on_logout
        self.token_in = cookies.token_in

    def routes(self) -> list[Route]:
        return [
            Route("GET", "/login", self._invite, needs_login=False),
            Route("POST", "/login", self._log_in, needs_login=False),
            Route("POST", "/logout", self._log_out),
        ]

    async def authenticate(self, request: Request) -> Operator:
        if not (token := self.token_in(request)):
            raise AuthenticationError("this needs a login")
        return await self._logins.authenticate(PresentedCredentials(token=token), request.address)

    async def make_token(self, request: Request) -> StoredToken:
        fields = only_map(request.data)
        return await self._logins.make_token(credentials_in(fields), request.address, fields.get("token_expire"))

    async def _invite(self, request: Request) -> HttpReply:
        return HttpReply({"status": None, "return": "Please log in", "eauth": self._logins.backends})

    async def _log_in(self, request: Request) -> HttpReply:
        token = await self.make_token(request)
        operator = await self._logins.authenticate(PresentedCredentials(token=token.token), request.address)
        login = {"token": token.token, "start": token.start, "expire": token.expire, "user": token.name}
        login |= {"eauth": token.eauth, "perms": _sorted(operator.rights.entries) or {}}
        name = self._cookies.console_name if request.count("console", 0, 0, 1) else COOKIE
        cookie = _cookie(request, name, token.token, token.expire - token.start)
        return HttpReply({"return": [login]}, headers={"X-Auth-Token": token.token, "Set-Cookie": cookie})

    async def _log_out(self, request: Request) -> HttpReply:
        token = self.token_in(request)
        await self._logins.revoke_token(token, request.address)
        self._on_logout(token)
        name = own if _cookies_in(request).get(own := self._cookies.console_name) == token else COOKIE
        return HttpReply(
            {"return": "Your token has been cleared"}, headers={"Set-Cookie": _cookie(request, name, "", 0)}
        )


def _sorted(entries: Iterable[Any]) -> list[Any]:
    """As salt-api lists them: each once, and text first."""
    unique = {(not isinstance(entry, str), str(entry)): entry for entry in entries}
    return [unique[key] for key in sorted(unique)]


def _cookie(request: Request, name: str, value: str, seconds: float) -> str:
    is_secure = request.is_secure or request.headers.get("x-forwarded-proto") == "https"
    return f"{name}={value}; Path=/; Max-Age={seconds:.0f}; HttpOnly; SameSite=Strict{'; Secure' * is_secure}"
