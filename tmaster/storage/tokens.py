"""Login tokens. The methods block."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeGuard

from tmaster.errors import BadMessage
from tmaster.sansio.wire.fields import optional, required

_TOKEN = re.compile(r"[0-9a-f]{32,128}")


def is_token(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and _TOKEN.fullmatch(value) is not None


@dataclass(frozen=True, slots=True)
class StoredToken:
    token: str = field(repr=False)
    name: str
    eauth: str
    start: float
    expire: float
    groups: tuple[str, ...] = ()
    auth_list: list[Any] | None = None  # Under `keep_acl_in_token`.

    def to_wire(self) -> dict[str, Any]:
        """Salt's map, as `mk_token` answers it."""
        wire: dict[str, Any] = {name: getattr(self, name) for name in ("token", "name", "eauth", "start", "expire")}
        if self.groups:
            wire["groups"] = list(self.groups)
        if self.auth_list is not None:
            wire["auth_list"] = self.auth_list
        return wire

    @classmethod
    def from_wire(cls, wire: Mapping[str, Any]) -> "StoredToken":
        if not all(isinstance(wire.get(name), int | float) for name in ("start", "expire")):
            raise BadMessage("a token's start and expiry must be numbers")
        return cls(
            token=required(wire, "token", str),
            name=required(wire, "name", str),
            eauth=required(wire, "eauth", str),
            start=wire["start"],
            expire=wire["expire"],
            groups=tuple(map(str, optional(wire, "groups", list, []))),
            auth_list=optional(wire, "auth_list", list, None),
        )


class TokenStore(Protocol):
    def put(self, token: StoredToken) -> None: ...

    def get(self, token: str) -> StoredToken | None:
        """Also if it has expired. Text that is no token finds nothing."""

    def delete(self, token: str) -> bool:
        """False if there was no such token."""

    def expire(self, now: float) -> int:
        """Deletes the tokens that have run out, and says how many."""
