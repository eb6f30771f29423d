"""Options: who may do what."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from tmaster.sansio.acl import Blacklist

from .schema import (
    BadValue,
    Network,
    Parser,
    anything,
    flag,
    integer,
    ip_network,
    list_of,
    map_of,
    maybe,
    number,
    one_of,
    option,
    path,
    port,
    settings_of,
    text,
    within,
)

T = TypeVar("T")

Table = Mapping[str, tuple[Any, ...]]

BESIDE_THE_LOG = Path("auto")


@dataclass(frozen=True)
class PasswordFile:
    """The `^` settings of the `file` back end."""

    filename: Path
    filetype: str = "text"
    hashtype: str = "plaintext"
    field_separator: str = ":"
    username_field: int = 1
    password_field: int = 2
    realm: str = ""


@dataclass(frozen=True)
class Realm:
    """One back end of `external_auth`."""

    rights: Table
    password_file: PasswordFile | None = None
    url: str = ""  # Of the back end `rest`.


_NAMES_USER = re.compile(r"\{[{%].*username", re.DOTALL)
_entries = list_of(anything)
_table = map_of(_entries)

_FILE_SETTINGS: dict[str, Parser[Any]] = {
    "^filename": path,
    "^filetype": one_of("text", "htpasswd", "htdigest"),
    "^hashtype": one_of("plaintext", "md5", "sha1", "sha224", "sha256", "sha384", "sha512"),
    "^field_separator": text,
    "^username_field": integer(1),
    "^password_field": integer(1),
    "^realm": text,
}


def _password_file(settings: Mapping[str, Any]) -> PasswordFile:
    given = settings_of(_FILE_SETTINGS)(settings)
    if "^filename" not in given:
        raise BadValue("the file back end needs ^filename")
    parsed = PasswordFile(**{name[1:]: value for name, value in given.items()})
    if parsed.filetype == "htdigest" and not parsed.realm:
        raise BadValue("an htdigest file needs ^realm")
    if not parsed.field_separator:
        raise BadValue("expected at least one character", "^field_separator")
    return parsed


def _realms(value: Any) -> Mapping[str, Realm]:
    realms = {}
    for backend, keys in map_of(map_of(anything))(value).items():
        settings = {key: item for key, item in keys.items() if key.startswith("^")}
        rights = {key: _entries(item) for key, item in keys.items() if key not in settings}
        file = within(_password_file, settings, backend) if backend == "file" else None
        url = within(_text_or_empty, settings.get("^url"), backend, "^url") if backend == "rest" else ""
        realms[backend] = Realm(rights, file, url)
    return realms


def _regex(value: Any) -> str:
    try:
        return re.compile(text(value)).pattern
    except re.error as error:
        raise BadValue(f"{value!r} is not a regular expression ({error}); write '.*' for everything") from None


def _by_minion(item: Parser[T]) -> Parser[Mapping[str, tuple[T, ...]]]:
    return lambda value: {within(_regex, key, key): items for key, items in map_of(list_of(item))(value).items()}


def _blacklist(value: Any) -> Blacklist:
    return Blacklist(**settings_of({"users": list_of(text), "modules": list_of(text)})(value))


def _override(value: Any) -> bool | Mapping[str, tuple[str, ...]]:
    return map_of(list_of(text))(value) if value is None or isinstance(value, Mapping) else flag(value)


def _text_or_empty(value: Any) -> str:
    return maybe(text)(value) or ""


def _uris(value: Any) -> tuple[str, ...]:
    """OpenLDAP takes several in one text, between blanks or commas. What follows the host and port means nothing."""
    words = re.findall(r"[^\s,]+", " ".join(list_of(text)(value or None)))
    found = [
        re.match(r"(ldap[si]?://)?([^/]*)", word, re.IGNORECASE) for word in words if "/" in word or "=" not in word
    ]
    return tuple(f"{(uri[1] or 'ldap://').lower()}{uri[2] or 'localhost'}" for uri in found if uri)


def _live(default: Any, parse: Parser[T], doc: str, *, name: str = "", secret: bool = False) -> T:
    return option(default, parse, doc, name=name, live=True, secret=secret)


def _ldap(name: str, default: Any, parse: Parser[T], doc: str) -> T:
    return _live(default, parse, doc, name=f"auth.ldap.{name}", secret=name == "bindpw")


@dataclass(frozen=True)
class AccessConfig:
    """Access"""

    publisher_acl: Table = _live({}, _table, "What local accounts may publish with their user keys.")
    publisher_acl_blacklist: Blacklist = _live(
        {}, _blacklist, "The `users` who never publish, and `modules` never run."
    )
    sudo_acl: bool = _live(False, flag, "Hold whoever came through sudo to their own `publisher_acl`.")
    client_acl_verify: bool = _live(True, flag, "Make user keys for existing accounts only, and expand patterns.")
    peer: Table = _live({}, _by_minion(anything), "What minions may publish, by a pattern on their id.")
    peer_run: Mapping[str, tuple[str, ...]] = _live({}, _by_minion(_regex), "The runners that minions may call.")

    external_auth: Mapping[str, Realm] = _live({}, _realms, "The rights of users and groups, for each back end.")
    permissive_acl: bool = _live(False, flag, "The `*` entry of `external_auth` also applies to users who are named.")
    expanded_matching: bool = _live(
        False, flag, "A job's minions may lie in several targets of an ACL.", name="auth.enable_expanded_auth_matching"
    )
    eauth_acl_module: str = _live("", _text_or_empty, "A site's auth module whose `acl` gives every login's rights.")
    eauth_tokens: str = option("localfs", one_of("localfs"), "Where tokens are kept.")
    token_expire: float = _live(43200, number(1), "Seconds that a token lasts.")
    token_expire_user_override: bool | Mapping[str, tuple[str, ...]] = _live(
        False, _override, "Who may choose their token's lifetime: everybody, or listed users of each back end."
    )
    keep_acl_in_token: bool = _live(False, flag, "A token keeps the rights that it had at login.")
    sharedsecret: str = _live("", _text_or_empty, "The password of the `sharedsecret` back end.", secret=True)
    pam_service: str = _live("login", text, "The PAM service that checks logins.", name="auth.pam.service")

    ldap_uris: tuple[str, ...] = _ldap("uri", "", _uris, "Servers to try in turn, instead of server, port and tls.")
    ldap_server: str = _ldap("server", "localhost", text, "The LDAP server.")
    ldap_port: int = _ldap("port", 389, port, "Its port.")
    ldap_tls: bool = _ldap("tls", False, flag, "Connect with TLS.")
    ldap_starttls: bool = _ldap("starttls", False, flag, "Switch to TLS before any password is sent.")
    ldap_no_verify: bool = _ldap("no_verify", False, flag, "Do not verify the server's certificate.")
    ldap_basedn: str = _ldap("basedn", "", _text_or_empty, "Where searches start.")
    ldap_scope: int = _ldap("scope", 2, integer(0, 2), "Depth of the search for a user: 0 base, 1 one level, 2 all.")
    ldap_binddn: str = _ldap("binddn", "", _text_or_empty, "The search account; without `bindpw`, the user's own DN.")
    ldap_bindpw: str = _ldap("bindpw", "", _text_or_empty, "The search account's password.")
    ldap_anonymous: bool = _ldap("anonymous", False, flag, "Search without an account.")
    ldap_anonymous_groups: bool = _ldap(
        "auth_by_group_membership_only", False, flag, "With `anonymous`, read groups so too. The password still counts."
    )
    ldap_filter: str = _ldap("filter", "", _text_or_empty, "Finds the user, such as `uid={{ username }}`.")
    ldap_groupou: str = _ldap("groupou", "Groups", _text_or_empty, "The unit below `basedn` that holds groups.")
    ldap_groupclass: str = _ldap("groupclass", "posixGroup", text, "The object class of a group.")
    ldap_account_attribute: str = _ldap("accountattributename", "memberUid", text, "The attribute that names a user.")
    ldap_groupattribute: str = _ldap("groupattribute", "memberOf", text, "The attribute that lists a user's groups.")
    ldap_activedirectory: bool = _ldap("activedirectory", False, flag, "Find groups as Active Directory keeps them.")
    ldap_persontype: str = _ldap("persontype", "person", text, "The object class of a user in Active Directory.")
    ldap_freeipa: bool = _ldap("freeipa", False, flag, "Find groups with `group_basedn` and `group_filter`.")
    ldap_group_basedn: str = _ldap("group_basedn", "", _text_or_empty, "Where FreeIPA keeps groups.")
    ldap_group_filter: str = _ldap("group_filter", "", _text_or_empty, "Finds a user's groups in FreeIPA.")
    ldap_minion_stripdomains: tuple[str, ...] = _ldap(
        "minion_stripdomains", [], list_of(text), "Endings to drop from the computers of an `ldap(...)` target."
    )
    ldap_ca_file: Path | None = _live(
        None,
        maybe(path),
        "Authorities for the LDAP server, instead of the system's and `ldap.conf`'s.",
        name="tmaster.access.ldap_ca_file",
    )

    runner_returns: bool = _live(True, flag, "Store the results of runners in the job cache.")
    master_id: str = option("", _text_or_empty, "Sent with each job, so that a syndic skips its own master's jobs.")
    timeout: float = _live(5, number(), "Seconds that the master's own calls wait before asking after a job.")
    gather_job_timeout: float = _live(10, number(), "Seconds that they then wait for an answer.")
    syndic_wait: float = _live(5, number(), "Seconds that they wait for news of minions below syndics.")

    allow_from: tuple[Network, ...] = _live(
        [],
        list_of(ip_network),
        "Networks from which tools may connect, besides this host.",
        name="tmaster.access.allow_from",
    )
    login_failures: int = _live(
        5,
        integer(1),
        "Failed logins as one user from one address before a pause.",
        name="tmaster.limits.login_failures",
    )
    login_pause: float = _live(60, number(1), "Seconds that the pause lasts.", name="tmaster.limits.login_pause")
    running_functions: int = option(
        128, integer(1), "Runners at once, and as many wheel calls.", name="tmaster.limits.running_functions"
    )
    open_runs: int = _live(
        2000, integer(1), "Orchestrations and rollouts that have not ended.", name="tmaster.limits.runs"
    )
    audit_file: Path | None = option(
        "auto",
        maybe(path),
        "The audit log: a path, relative to `<cachedir>/tmaster`; false; or `auto`, which is beside `log_file`.",
        name="tmaster.audit.file",
    )
    audit_bytes: int = option(
        100 * 2**20, integer(), "The size at which it is rotated; 0 leaves that to you.", name="tmaster.audit.max_bytes"
    )

    def keeps_acl(self, backend: str) -> bool:
        """Salt's `rest` back end learns a user's rights only with the password."""
        return self.keep_acl_in_token or backend == "rest"

    def __post_init__(self) -> None:
        if "pki" in self.external_auth:
            raise BadValue("this back end takes a public certificate for proof of identity", "external_auth", "pki")
        if "sharedsecret" in self.external_auth and not self.sharedsecret:
            raise BadValue("this back end needs the option sharedsecret", "external_auth", "sharedsecret")
        if "ldap" in self.external_auth:
            self._check_ldap()

    @property
    def ldap_finds_users(self) -> bool:
        """Whether `filter` finds a user's DN. Otherwise `binddn` spells it."""
        return bool(self.ldap_bindpw) or (self.ldap_anonymous and not _NAMES_USER.search(self.ldap_binddn))

    def _check_ldap(self) -> None:
        if self.ldap_starttls and self.ldap_tls:
            raise BadValue("choose either tls or starttls", "auth.ldap.starttls")
        name, template = ("filter", self.ldap_filter) if self.ldap_finds_users else ("binddn", self.ldap_binddn)
        if not _NAMES_USER.search(template):  # Or one account's password would let in every name.
            raise BadValue(f"auth.ldap.{name} must contain {{{{ username }}}}", "external_auth", "ldap")
        if self.ldap_freeipa and not (self.ldap_group_basedn and self.ldap_group_filter):
            raise BadValue("this needs auth.ldap.group_basedn and auth.ldap.group_filter", "auth.ldap.freeipa")
