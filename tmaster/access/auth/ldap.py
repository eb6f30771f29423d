"""The `ldap` back end, with Salt's `auth.ldap.*` options.

A login finds the user's DN, binds as that DN with the password, and reads the groups. No option skips the bind, and
an empty DN or password never reaches it: servers take either for an anonymous login, and report success.
"""

import contextlib
import os
import re
import ssl
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tmaster.access.operator import Identity
from tmaster.config.access import AccessConfig
from tmaster.runtime.threads import Threads

from .backends import BackendError

try:
    import ldap3
    from ldap3.core.exceptions import LDAPException
    from ldap3.utils.conv import escape_filter_chars
    from ldap3.utils.dn import escape_rdn, parse_dn
except ImportError:
    raise BackendError("the ldap back end needs the extra tmaster[ldap]") from None

TIMEOUT_SECONDS = 10
_SCOPES = (ldap3.BASE, ldap3.LEVEL, ldap3.SUBTREE)
_LDAP_CONF = ("/etc/ldap/ldap.conf", "/etc/openldap/ldap.conf")
_SUCCESS, _NO_SUCH_OBJECT, _INVALID_CREDENTIALS = 0, 32, 49

Entry = tuple[str, Mapping[str, list[str]]]  # The DN, and the attributes by their names in lower case.


class LdapBackend:
    def __init__(self, config: AccessConfig, threads: Threads) -> None:
        self._config = config
        self._threads = threads

    async def check(self, username: str, password: str) -> Identity | None:
        return await self._threads.run(self._check, username, password)

    async def rights(self, username: str, password: str, configured: list[Any]) -> list[Any]:
        """A target `ldap(DN)` stands for the computers below that DN."""
        if not any(map(_unit_of, configured)):
            return configured
        return await self._threads.run(self._expand, configured)

    def _check(self, username: str, password: str) -> Identity | None:
        config = self._config
        with contextlib.ExitStack() as connections:
            searcher = None
            if config.ldap_finds_users or (config.ldap_anonymous and config.ldap_anonymous_groups):
                searcher = connections.enter_context(self._searcher(username))
            if config.ldap_finds_users:
                wanted = _fill(config.ldap_filter, escape_filter_chars(username))
                found = _search(searcher, config.ldap_basedn, wanted, scope=_SCOPES[config.ldap_scope])
                dn = found[0][0] if len(found) == 1 else ""
            else:
                dn = self._own_dn(username)
            if not dn or not (user := connections.enter_context(self._connection(dn, password, searcher))).bound:
                return None
            reader = searcher if searcher and (config.ldap_bindpw or config.ldap_anonymous_groups) else user
            return Identity(sorted(set(self._groups(reader, username))))

    def _own_dn(self, username: str) -> str:
        """Active Directory also takes `name@domain` and `DOMAIN\\name`, in which nothing is escaped."""
        template = self._config.ldap_binddn
        return _fill(template, escape_rdn(username) if username and "=" in template else username)

    def _groups(self, connection: Any, username: str) -> Iterator[str]:
        config = self._config
        account, member_of = config.ldap_account_attribute.lower(), config.ldap_groupattribute.lower()
        if config.ldap_activedirectory:
            for dn, _ in _search(connection, config.ldap_basedn, _both(account, username, config.ldap_persontype))[:1]:
                groups = _search(connection, config.ldap_basedn, _both("member", dn, config.ldap_groupclass), "cn")
                yield from (name for _, values in groups for name in values.get("cn", [])[:1])
        elif config.ldap_freeipa:
            wanted = _fill(config.ldap_group_filter, escape_filter_chars(username))
            for dn, values in _search(connection, config.ldap_group_basedn, wanted, account, member_of):
                if username in map(_first_name, [*values.get(account, []), *values.get(member_of, [])]):
                    yield _first_name(dn)
        else:
            base = f"ou={config.ldap_groupou},{config.ldap_basedn}" if config.ldap_groupou else config.ldap_basedn
            wanted = _both(account, username, config.ldap_groupclass)
            for dn, values in _search(connection, base, wanted, account, member_of, "cn"):
                if _first_name(dn) == username and member_of in values:  # The user's own entry lists its groups.
                    yield from map(_first_name, values[member_of])
                elif username in values.get(account, []):
                    yield from values.get("cn", [])[:1]

    def _expand(self, entries: list[Any]) -> list[Any]:
        expanded = []
        with self._searcher("") as searcher:
            for entry in entries:
                if (unit := _unit_of(entry)) is None:
                    expanded.append(entry)
                    continue
                computers = _search(searcher, unit, "(objectClass=computer)", "cn")
                names = [self._minion_id(name) for _, values in computers for name in values.get("cn", [])[:1]]
                # A name must not be able to add words to the target.
                if ids := sorted(name for name in names if "," not in name and name.split() == [name]):
                    expanded.append({f"L@{','.join(ids)}": next(iter(entry.values()))})
        return expanded

    def _minion_id(self, name: str) -> str:
        name = name.lower()
        return next(
            (name.removesuffix(end) for end in self._config.ldap_minion_stripdomains if name.endswith(end)), name
        )

    @contextlib.contextmanager
    def _searcher(self, username: str) -> Iterator[Any]:
        password = "" if self._config.ldap_anonymous else self._config.ldap_bindpw
        with self._connection(self._own_dn(username) if password else None, password or None) as connection:
            if not connection.bound:
                raise BackendError("the LDAP server refused auth.ldap.binddn")
            yield connection

    @contextlib.contextmanager
    def _connection(self, dn: str | None, password: str | None, beside: Any = None) -> Iterator[Any]:
        """To the server of `beside`, or else the first that answers. It is not `bound` if the password is wrong."""
        try:
            with contextlib.ExitStack() as opened:
                *others, last = [beside.server] if beside else self._servers()
                for server in others:
                    with contextlib.suppress(LDAPException, OSError, BackendError):
                        connection = self._bind(server, dn, password, opened)
                        break
                else:
                    connection = self._bind(last, dn, password, opened)
                yield connection
        except (LDAPException, OSError) as error:
            raise BackendError(f"LDAP: {error}") from None

    def _bind(self, server: Any, dn: str | None, password: str | None, opened: contextlib.ExitStack) -> Any:
        connection: Any = ldap3.Connection(
            server,
            dn,
            password and password.encode(),  # ldap3 would normalise text.
            auto_referrals=False,  # They would carry the password elsewhere.
            check_names=False,  # The server judges a DN. ldap3 refuses blanks beside its commas.
            read_only=True,
            receive_timeout=TIMEOUT_SECONDS,
        )
        opened.callback(_close, connection)
        connection.open(read_server_info=False)
        if self._config.ldap_starttls and not server.ssl and not connection.start_tls(read_server_info=False):
            raise BackendError("the LDAP server refused StartTLS")
        if not connection.bind(read_server_info=False) and connection.result["result"] != _INVALID_CREDENTIALS:
            raise BackendError(f"the LDAP server answered {connection.result['description']}")
        return connection

    def _servers(self) -> list[Any]:
        config = self._config
        places: list[Any] = [[uri] for uri in config.ldap_uris]
        places = places or [[config.ldap_server, config.ldap_port, config.ldap_tls]]
        options: dict[str, Any] = {"tls": _Tls(config), "get_info": ldap3.NONE, "connect_timeout": TIMEOUT_SECONDS}
        return [ldap3.Server(*place, **options) for place in places]


def _close(connection: Any) -> None:
    with contextlib.suppress(LDAPException, OSError):
        connection.unbind()
    if connection.socket:
        connection.socket.close()


class _Tls(ldap3.Tls):
    """ldap3 verifies nothing by default, and matches host names with code of its own. This leaves both to OpenSSL."""

    def __init__(self, config: AccessConfig) -> None:
        super().__init__()
        self._config = config

    def wrap_socket(self, connection: Any, do_handshake: bool = False) -> None:
        context = ssl.create_default_context(cafile=self._config.ldap_ca_file)
        if self._config.ldap_ca_file is None:
            for place in _openldap_authorities():
                context.load_verify_locations(*((None, place) if os.path.isdir(place) else (place,)))
        if self._config.ldap_no_verify:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        connection.socket = context.wrap_socket(connection.socket, server_hostname=connection.server.host)


def _openldap_authorities() -> list[str]:
    """Salt has no option for a private authority, so sites name theirs where OpenLDAP's library looks."""
    places = [os.environ.get("LDAPTLS_CACERT", ""), os.environ.get("LDAPTLS_CACERTDIR", "")]
    for name in (*_LDAP_CONF, os.environ.get("LDAPCONF", "")):
        with contextlib.suppress(OSError):
            places += re.findall(r"(?im)^[ \t]*TLS_CACERT(?:DIR)?[ \t]+(.*\S)", Path(name).read_text(errors="replace"))
    return list(filter(os.path.exists, places))


def _search(connection: Any, base: str, wanted: str, *attributes: str, scope: str = ldap3.SUBTREE) -> list[Entry]:
    wanted = wanted if wanted.startswith("(") else f"({wanted})"
    connection.search(base.strip(), wanted, scope, attributes=list(attributes) or None, time_limit=TIMEOUT_SECONDS)
    if connection.result["result"] not in (_SUCCESS, _NO_SUCH_OBJECT):
        raise BackendError(f"the LDAP server answered a search with {connection.result['description']}")
    return [
        (found["dn"], {name.lower(): _texts(values) for name, values in found["raw_attributes"].items() if values})
        for found in connection.response or ()
        if found["type"] == "searchResEntry"
    ]


def _texts(values: list[bytes]) -> list[str]:
    return [value.decode(errors="replace") for value in values]


def _both(attribute: str, value: str, object_class: str) -> str:
    return f"(&({attribute}={escape_filter_chars(value)})(objectClass={object_class}))"


def _first_name(dn: str) -> str:
    """`ada` from `uid=ada,ou=people`. Text that is no DN stands for itself."""
    try:
        return str(parse_dn(dn, strip=True)[0][1])
    except LDAPException:
        return dn


def _fill(template: str, username: str) -> str:
    from jinja2.sandbox import SandboxedEnvironment

    return SandboxedEnvironment().from_string(template).render(username=username).strip()


def _unit_of(entry: Any) -> str | None:
    target = str(next(iter(entry))) if isinstance(entry, Mapping) and len(entry) == 1 else ""
    return target[5:-1] if target.startswith("ldap(") and target.endswith(")") else None
