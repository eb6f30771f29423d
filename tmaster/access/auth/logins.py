"""From credentials to an operator: user keys, passwords and tokens."""

import hashlib
import math
import os
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from twisted.application.service import Service
from twisted.internet.defer import CancelledError
from twisted.internet.interfaces import IReactorTime
from twisted.internet.task import deferLater
from twisted.logger import Logger

from tmaster.access.audit import AuditLog
from tmaster.access.operator import Identity, Operator, PresentedCredentials, Proof
from tmaster.config.access import AccessConfig
from tmaster.errors import AuthenticationError, BadMessage, TmasterError
from tmaster.runtime.clock import wall_time
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.threads import Threads
from tmaster.runtime.turns import Turns
from tmaster.sansio.acl import Acl, login_entries, publisher_entries
from tmaster.storage.tokens import StoredToken, TokenStore, is_token

from .backends import AuthBackend, CallableBackend, Check
from .throttle import LoginThrottle, Throttled
from .user_keys import UserKeys

FAILURE_SECONDS = 1  # Every wrong password takes this long, whether or not the user exists.
CHECKS_AT_ONCE = 4  # For each back end, so that one that hangs leaves threads to the rest.


class Logins(Service):
    """A caller who is refused gets an AuthenticationError that says little. The audit log has the reason."""

    name = "logins"

    def __init__(
        self,
        config: AccessConfig,
        *,
        user_keys: UserKeys,
        backend_for: Callable[[str], AuthBackend],
        tokens: TokenStore,
        hash_type: str,
        audit: AuditLog,
        clock: IReactorTime,
        disk: Threads,
        slow: Threads,
    ) -> None:
        self._config = config
        self._user_keys = user_keys
        self._backend_for = backend_for
        self._tokens = tokens
        self._hash_type = hash_type
        self._audit = audit
        self._clock = clock
        self._disk = disk
        self._slow = slow
        self._log = ThrottledLog(clock, Logger())
        self._throttle = LoginThrottle(clock, config.login_failures, config.login_pause)
        self._added: dict[str, AuthBackend] = {}
        self._checks: dict[str, Turns] = {}

    def startService(self) -> None:
        super().startService()
        _warn_of_void_entries(self._config)

    def reconfigure(self, config: AccessConfig, backend_for: Callable[[str], AuthBackend]) -> None:
        self._config, self._backend_for = config, backend_for
        self._throttle.reconfigure(config.login_failures, config.login_pause)
        _warn_of_void_entries(config)

    def add_backend(self, name: str, check: Check) -> None:
        """`check(username, password)` gives True or an Identity. Rights come from `external_auth` under that name."""
        self._added[name] = CallableBackend(check, self._slow)

    @property
    def backends(self) -> list[str]:
        """The names that a login may give as `eauth`."""
        return list(self._config.external_auth)

    async def authenticate(self, credentials: PresentedCredentials, address: str) -> Operator:
        if credentials.proof is Proof.KEY:
            return self._by_key(credentials, address)
        if credentials.proof is Proof.PASSWORD:
            return (await self._by_password(credentials, address))[0]
        token = await self.read_token(credentials.token)
        if token is None:
            self.refuse(credentials, address, "the token is unknown or has expired")
        if self._config.keeps_acl(token.eauth) and token.auth_list is not None:
            rights = Acl(token.auth_list)
        else:
            rights = await self._rights(credentials, address, token.eauth, token.name, Identity(token.groups))
        return Operator(token.name, rights, Proof.TOKEN, address, token.eauth, credentials.user)

    async def make_token(self, credentials: PresentedCredentials, address: str, lifetime: object = None) -> StoredToken:
        """`lifetime` counts only where `token_expire_user_override` allows it."""
        if credentials.proof is not Proof.PASSWORD:
            self.refuse(credentials, address, "only a password earns a token")
        operator, identity = await self._by_password(credentials, address)
        now = wall_time(self._clock)
        token = StoredToken(
            token=hashlib.new(self._hash_type, os.urandom(64)).hexdigest(),
            name=operator.name,
            eauth=operator.eauth,
            start=now,
            expire=now + self._lifetime(operator, lifetime),
            groups=tuple(identity.groups),
            auth_list=list(operator.rights.entries) if self._config.keeps_acl(operator.eauth) else None,
        )
        await self._disk.run(self._tokens.put, token)
        self._audit.allowed(operator, "login")
        return token

    async def read_token(self, token: str) -> StoredToken | None:
        """Asks the store each time, since stock tools delete tokens there."""
        found = await self._disk.run(self._tokens.get, token) if is_token(token) else None
        if found and wall_time(self._clock) < found.expire and found.eauth in self._config.external_auth:
            return found
        return None

    async def revoke_token(self, token: str, address: str = "") -> bool:
        if not is_token(token):
            return False
        found = await self._disk.run(self._tokens.get, token)
        deleted = await self._disk.run(self._tokens.delete, token)
        if found:
            self._audit.allowed(Operator(found.name, Acl(), Proof.TOKEN, address, found.eauth), "logout")
        return deleted

    async def expire_tokens(self, now: float) -> None:
        await self._disk.run(self._tokens.expire, wall_time(self._clock))

    def refuse(self, credentials: PresentedCredentials, address: str, reason: str) -> NoReturn:
        self._note_refusal(credentials, address, reason)
        raise AuthenticationError("authentication failed")

    def _note_refusal(self, credentials: PresentedCredentials, address: str, reason: str) -> None:
        claimed = Operator(
            credentials.username or credentials.user, Acl(), credentials.proof, address, credentials.eauth
        )
        self._audit.refused(claimed, "login", reason)
        self._log.warn("refused {user!r} at {address}: {reason}", user=claimed.name, address=address, reason=reason)

    def _by_key(self, credentials: PresentedCredentials, address: str) -> Operator:
        """The key says who calls. Only the master's own account, which may do anything, can give another name."""
        name = account = self._user_keys.account_of(credentials.key) or ""
        if not account:
            self.refuse(credentials, address, "the user key is unknown")
        if self._user_keys.is_own(account):
            name = credentials.user or account
            if not (name.startswith("sudo_") and self._config.sudo_acl and self._config.publisher_acl):
                return Operator(name, Acl(unlimited=True), Proof.KEY, address)
            account = name.removeprefix("sudo_")
        entries = publisher_entries(self._config.publisher_acl, account)
        if not entries:
            self.refuse(credentials, address, f"publisher_acl has nothing for {account!r}")
        # Runners and wheel functions are never reached with another account's key.
        return Operator(name, Acl(entry for entry in entries if not _is_for_master(entry)), Proof.KEY, address)

    async def _by_password(self, credentials: PresentedCredentials, address: str) -> tuple[Operator, Identity]:
        began = self._clock.seconds()
        eauth, name = credentials.eauth, credentials.username
        try:
            async with self._throttle.attempt(address, eauth, name):
                identity = await self._check(credentials, address)
        except AuthenticationError as error:
            if isinstance(error, Throttled):
                self._note_refusal(credentials, address, str(error))
            await deferLater(self._clock, max(began + FAILURE_SECONDS - self._clock.seconds(), 0))
            raise
        rights = await self._rights(credentials, address, eauth, name, identity)
        return Operator(name, rights, Proof.PASSWORD, address, eauth, credentials.user), identity

    async def _check(self, credentials: PresentedCredentials, address: str) -> Identity:
        eauth, name, password = credentials.eauth, credentials.username, credentials.password
        if eauth not in self._config.external_auth:
            self.refuse(credentials, address, "external_auth does not list this back end")
        # LDAP takes an empty password for an anonymous login, and C libraries stop reading at a NUL.
        if not name or not name.isprintable() or not password or "\0" in password:
            self.refuse(credentials, address, "the name or the password is empty or malformed")
        try:
            async with self._checks.setdefault(eauth, Turns(CHECKS_AT_ONCE)):
                identity = await self._backend(eauth).check(name, password)
        except CancelledError:
            raise
        except Exception as error:  # noqa: BLE001 (a back end may be anybody's code)
            self.refuse(credentials, address, _describe(error, password))
        if identity is None:
            self.refuse(credentials, address, "the name or the password is wrong")
        return identity

    async def _rights(
        self, credentials: PresentedCredentials, address: str, eauth: str, name: str, identity: Identity
    ) -> Acl:
        realm = self._config.external_auth.get(eauth)
        table = realm.rights if realm else {}
        entries = list(login_entries(table, name, identity.groups, permissive=self._config.permissive_acl))
        try:
            entries = await self._backend(eauth).rights(name, credentials.password, entries)
            if self._config.eauth_acl_module not in ("", eauth):
                entries = await self._backend(self._config.eauth_acl_module).rights(name, credentials.password, entries)
        except TmasterError as error:
            self.refuse(credentials, address, _describe(error, credentials.password))
        return Acl(entries)

    def _backend(self, name: str) -> AuthBackend:
        return self._added.get(name) or self._backend_for(name)

    def _lifetime(self, operator: Operator, wanted: object) -> float:
        override = self._config.token_expire_user_override
        may_choose = operator.name in override.get(operator.eauth, ()) if isinstance(override, Mapping) else override
        if wanted is None or not may_choose:
            return self._config.token_expire
        try:
            seconds = float(str(wanted))
        except ValueError:
            seconds = math.nan
        if not 0 < seconds < math.inf:
            raise BadMessage("token_expire must be a positive number of seconds")
        return seconds


def _warn_of_void_entries(config: AccessConfig) -> None:
    tables = {"publisher_acl": config.publisher_acl, "peer": config.peer}
    tables |= {f"external_auth.{name}": realm.rights for name, realm in config.external_auth.items()}
    for option, table in tables.items():
        for name, entries in table.items():
            for warning in Acl(entries).warnings:
                Logger().warn("{option}, for {name!r}: {problem}", option=option, name=name, problem=warning)


def _is_for_master(entry: Any) -> bool:
    return any(str(scope).startswith("@") for scope in (entry if isinstance(entry, Mapping) else [entry]))


def _describe(error: Exception, password: str) -> str:
    """A back end's error may quote the password, and only our own are known to quote it as it is."""
    if not isinstance(error, TmasterError):
        return f"the back end raised {type(error).__name__}"
    return f"the back end failed: {str(error).replace(password, '***') if password else error}"
