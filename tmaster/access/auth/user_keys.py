"""The files `<cachedir>/.<account>_key`, by which a local tool proves the account that it runs under."""

import base64
import hashlib
import os
import pwd
import stat
from collections.abc import Mapping
from pathlib import Path

from twisted.application.service import Service
from twisted.logger import Logger

from tmaster.config.access import AccessConfig
from tmaster.errors import LimitExceeded
from tmaster.runtime.threads import Threads
from tmaster.runtime.turns import Turns
from tmaster.sansio.acl import name_matches
from tmaster.sansio.wire.names import is_minion_id
from tmaster.storage.files.disk import make_folder, read_regular, write_atomically

KEY_BYTES = 56
KEY_LENGTH = 76  # In base64.


class UserKeys(Service):
    name = "user-keys"
    _log = Logger()

    def __init__(self, config: AccessConfig, cachedir: Path, user: str | None, threads: Threads) -> None:
        self._config = config
        self._cachedir = cachedir
        self._user = user or "root"  # Without the option, stock tools look for root's key.
        self._threads = threads
        self._reloads = Turns(1)
        self._own: frozenset[str] = frozenset()
        self._keys: dict[str, str] = {}
        self._accounts: Mapping[bytes, str] = {}  # By digest, so that a look-up's time tells nothing of a key.

    def account_of(self, key: str) -> str | None:
        return self._accounts.get(_digest(key))

    def is_own(self, account: str) -> bool:
        """Whether this is the master's own account, which has every right."""
        return account in self._own

    def privilegedStartService(self) -> None:
        """Only root can give a file to another account, or read it back."""
        if os.geteuid() == 0 and self._cachedir.is_dir():
            others = {account: uid for account, uid in _publishers(self._config).items() if account != self._user}
            self._keys = {account: self._key(account, uid) for account, uid in others.items()}

    def startService(self) -> None:
        super().startService()
        self._prepare(self._config)

    async def reconfigure(self, config: AccessConfig) -> None:
        self._config = config
        async with self._reloads:
            await self._threads.run(self._prepare, config)

    def _prepare(self, config: AccessConfig) -> None:
        """Keeps the keys that are sound, and makes the rest."""
        make_folder(self._cachedir, 0o755)
        if config.publisher_acl or config.external_auth:
            mode = stat.S_IMODE(self._cachedir.stat().st_mode)
            if not mode & stat.S_IXOTH:
                self._cachedir.chmod(mode | stat.S_IXOTH)
        self._own = frozenset({self._user, _running_account()})
        owners = _publishers(config) | dict.fromkeys(self._own, os.geteuid())
        self._keys = {account: self._key(account, uid) for account, uid in owners.items()}
        self._accounts = {_digest(key): account for account, key in self._keys.items()}

    def _key(self, account: str, uid: int) -> str:
        path = self._cachedir / f".{account}_key"
        if key := _existing_key(path, uid, self._keys.get(account)):
            return key
        key = base64.b64encode(os.urandom(KEY_BYTES)).decode()
        write_atomically(path, key.encode())
        try:
            os.chown(path, uid, -1, follow_symlinks=False)
        except OSError:
            self._log.warn("{account!r} cannot read {path} until root starts the master", account=account, path=path)
        return key


def _existing_key(path: Path, uid: int, remembered: str | None) -> str | None:
    """A key that others could read, or that another account owns, is no proof of anything."""
    try:
        status = path.lstat()
        if status.st_uid != uid or status.st_mode & 0o077:
            return None
        key = read_regular(path, KEY_LENGTH, follow_links=False).decode("ascii")
    except PermissionError:
        return remembered
    except (OSError, LimitExceeded, UnicodeDecodeError):
        return None
    return key if len(key) == KEY_LENGTH else None


def _publishers(config: AccessConfig) -> dict[str, int]:
    """The accounts that `publisher_acl` names, with their ids."""
    found = {}
    for name in config.publisher_acl:
        try:
            found[name] = pwd.getpwnam(name).pw_uid
        except (KeyError, ValueError):
            if not config.client_acl_verify:
                found[name] = os.geteuid()
    # Listing a directory service's accounts is slow, so only a pattern is worth it.
    if config.client_acl_verify and (patterns := config.publisher_acl.keys() - found.keys()):
        for entry in pwd.getpwall():
            if any(name_matches(pattern, entry.pw_name) for pattern in patterns):
                found[entry.pw_name] = entry.pw_uid
    return {name: uid for name, uid in found.items() if is_minion_id(name)}


def _running_account() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:  # Containers often run under an id that has no name.
        return str(os.geteuid())


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="replace")).digest()
