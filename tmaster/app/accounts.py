"""The account that the master runs as."""

import contextlib
import os
import pwd
from collections.abc import Iterator
from typing import NamedTuple

from tmaster.errors import ConfigError, Problem


class Account(NamedTuple):
    name: str
    uid: int
    gid: int
    home: str


def account_to_become(user: str | None, uid: int | None = None, gid: int | None = None) -> Account | None:
    """From Salt's `user` and twistd's `--uid` and `--gid`. None if the process is that account already."""
    if user is None and uid is None:
        return None
    try:
        entry = pwd.getpwuid(uid) if uid is not None else pwd.getpwnam(str(user))
    except (KeyError, ValueError):
        if uid is not None and gid is not None:  # Containers run under ids that have no name.
            return None if uid == os.geteuid() else Account(str(uid), uid, gid, "/")
        raise ConfigError([Problem(f"user: there is no account {user if uid is None else uid!r}")]) from None
    if entry.pw_uid == os.geteuid():
        return None
    if os.geteuid() != 0:
        raise ConfigError([Problem(f"user: only root can start a master that runs as {entry.pw_name!r}")])
    return Account(entry.pw_name, entry.pw_uid, entry.pw_gid if gid is None else gid, entry.pw_dir)


def become(account: Account) -> None:
    """For good: there is no way back to root."""
    os.initgroups(account.name, account.gid)
    os.setgid(account.gid)
    os.setuid(account.uid)


def take_environment(account: Account) -> None:
    """Libraries find the account's files by it, such as `~/.pgpass`."""
    os.environ.update(HOME=account.home, USER=account.name, LOGNAME=account.name)


@contextlib.contextmanager
def acting_as(account: Account | None) -> Iterator[None]:
    """Lets the kernel say what the account may do. It affects every thread, so use it before any has started."""
    if account is None:
        yield
        return
    groups, gid = os.getgroups(), os.getegid()
    os.initgroups(account.name, account.gid)
    os.setegid(account.gid)
    os.seteuid(account.uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(gid)
        os.setgroups(groups)
