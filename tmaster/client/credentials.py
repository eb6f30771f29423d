"""The three ways in which an operator proves who it is."""

import os
import pwd
from pathlib import Path

from tmaster.errors import AuthenticationError

from .settings import ClientSettings


class Credentials:
    """Never shows its secret in a repr."""

    def __init__(self, **fields: str) -> None:
        self.fields = fields


class UserKey(Credentials):
    def __init__(self, user: str, key: str) -> None:
        super().__init__(user=user, key=key)


class Token(Credentials):
    def __init__(self, token: str) -> None:
        super().__init__(token=token)


class Password(Credentials):
    def __init__(self, eauth: str, username: str, password: str) -> None:
        super().__init__(eauth=eauth, username=username, password=password)


def local_user() -> str:
    """The name that Salt's tools go by: root under sudo is `sudo_<the caller>`."""
    behind_sudo = os.environ.get("SUDO_USER")
    return f"sudo_{behind_sudo}" if behind_sudo and os.geteuid() == 0 else account_name(os.geteuid())


def account_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def saved_token(settings: ClientSettings) -> Token | None:
    token = _read_secret(settings.token_file)
    return Token(token) if token else None


def find_user_key(settings: ClientSettings) -> UserKey | None:
    """Root speaks with the key of the master's account, and anyone else with their own."""
    owners = [account_name(os.geteuid())]
    if os.geteuid() == 0:
        owners.insert(0, settings.user or _owner_of(settings.cachedir))
    for owner in owners:
        if key := _read_secret(settings.cachedir / f".{owner}_key"):
            return UserKey(local_user(), key)
    return None


def find_credentials(settings: ClientSettings) -> Credentials:
    """As in Salt, a saved token comes before a limited user's key, but after the master's own."""
    runs_the_master = os.geteuid() == 0 or account_name(os.geteuid()) == (settings.user or _owner_of(settings.cachedir))
    key, token = find_user_key(settings), saved_token(settings)
    found = (key or token) if runs_the_master else (token or key)
    if found is None:
        raise AuthenticationError(
            f"no credentials: {settings.cachedir} has no key that {account_name(os.geteuid())} can read, and there is "
            "no saved token. Run as the master's user or one in publisher_acl, or log in through external_auth"
        )
    return found


def _owner_of(folder: Path) -> str:
    try:
        return account_name(folder.stat().st_uid)
    except OSError:
        return "root"


def _read_secret(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig", errors="replace").strip()
    except OSError:
        return ""
