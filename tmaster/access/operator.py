"""What a caller presents, and who it turns out to be."""

import enum
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tmaster.errors import BadMessage
from tmaster.sansio.acl import Acl

MAX_CREDENTIAL_LENGTH = 16_384  # Some sites pass a signed web token as the password.
MAX_NAME_LENGTH = 256


class Proof(enum.Enum):
    """The first three values are Salt's words."""

    KEY = "user"
    PASSWORD = "eauth"
    TOKEN = "token"
    PEER = "peer"  # A minion, through `peer` or `peer_run`.
    SYSTEM = "system"  # The master itself: a reaction, the schedule, a runner, an embedding application.


@dataclass(frozen=True, slots=True)
class PresentedCredentials:
    """A token counts first, then `eauth` with its name and password, then a user key."""

    token: str = field(default="", repr=False)
    eauth: str = ""
    username: str = ""
    password: str = field(default="", repr=False)
    key: str = field(default="", repr=False)
    user: str = ""  # The account under which the tool says it runs.

    @classmethod
    def from_load(cls, load: Mapping[str, Any]) -> "PresentedCredentials":
        proof = "token" if load.get("token") else "eauth" if load.get("eauth") else "key"
        # Other fields of these names may be a function's arguments, of any type.
        names = ("eauth", "username", "password") if proof == "eauth" else (proof,)
        user = _text(load, "user") if isinstance(load.get("user"), str) else ""
        return cls(user=user, **{name: _text(load, name) for name in names})

    @property
    def proof(self) -> Proof:
        return Proof.TOKEN if self.token else Proof.PASSWORD if self.eauth else Proof.KEY


def _text(load: Mapping[str, Any], name: str) -> str:
    value = load.get(name)
    if value is None:
        return ""
    # A name or password of digits arrives as a number from YAML and JSON.
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise BadMessage(f"field {name!r} must be text, not {type(value).__name__}")
    limit = MAX_CREDENTIAL_LENGTH if name in ("token", "password", "key") else MAX_NAME_LENGTH
    if len(str(value)) > limit:
        raise BadMessage(f"field {name!r} is longer than {limit} characters")
    return str(value)


@dataclass(frozen=True, slots=True)
class Identity:
    """A back end's answer to a correct password."""

    groups: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class Operator:
    """A proven caller, with its rights as of that moment. Authenticate again to see a reload or an expiry."""

    name: str
    rights: Acl
    proof: Proof
    address: str = ""
    eauth: str = ""  # The back end of a login or a token.
    account: str = ""  # What a tool that logged in says it runs as. Unproven, so only ever used to refuse.
    parent: str = ""  # The jid of the run that acts in this operator's name.

    def as_master(self) -> "Operator":
        """For what the master does on this operator's behalf, once it has allowed the request."""
        return Operator(self.name, Acl(unlimited=True), Proof.SYSTEM, self.address, self.eauth, parent=self.parent)

    def also_allowed(self, fun: str) -> "Operator":
        """For a question that the master asks on this operator's behalf, of the minions that its ACL covers."""
        entries = [{target: [f"{re.escape(fun)}$"]} for target in sorted(self.rights.targets())]
        return self if self.rights.unlimited else replace(self, rights=Acl(entries))


def system_operator(name: str) -> Operator:
    """The master acting by itself, with every right. `name` shows in events, the job cache and the audit log."""
    return Operator(name, Acl(unlimited=True), Proof.SYSTEM)
