"""A back end that is a custom auth module: `auth`, and optionally `groups`, `acl` and `process_acl`."""

from collections.abc import Mapping
from typing import Any

from tmaster.access.operator import Identity
from tmaster.content.pool import NoSuchFunction
from tmaster.content.pool.site import Site

from .backends import BackendError


class CustomBackend:
    def __init__(self, name: str, site: Site, opts: Mapping[str, Any], *, must_have_acl: bool) -> None:
        self._must_have_acl = must_have_acl
        self._name = name
        self._site = site
        self._opts = opts

    async def check(self, username: str, password: str) -> Identity | None:
        if not await self._call("auth", self._login(username, password)):
            return None
        groups = await self._optional("groups", self._login(username, password))
        return Identity([str(group) for group in groups] if isinstance(groups, list) else ())

    async def rights(self, username: str, password: str, configured: list[Any]) -> list[Any]:
        entries = await (self._call if self._must_have_acl else self._optional)("acl", self._login(username, password))
        if entries is None:
            entries = await self._optional("process_acl", {"auth_list": configured, "opts": dict(self._opts)})
        if entries is not None and not isinstance(entries, list):
            raise BackendError(f"the auth module {self._name!r} gave an ACL that is not a list")
        return configured if entries is None else entries

    def _login(self, username: str, password: str) -> dict[str, Any]:
        return {"username": username, "eauth": self._name} | ({"password": password} if password else {})

    async def _call(self, function: str, kwargs: dict[str, Any]) -> Any:
        return await self._site.call("auth", f"{self._name}.{function}", (), kwargs, secret=True, trim=True)

    async def _optional(self, function: str, kwargs: dict[str, Any]) -> Any:
        try:
            return await self._call(function, kwargs)
        except NoSuchFunction:
            return None
