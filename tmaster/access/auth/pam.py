"""The `pam` back end. It blocks."""

import contextlib
import grp
import os
import pwd

from tmaster.access.operator import Identity

from .backends import BackendError


def check_pam(service: str, username: str, password: str) -> Identity | None:
    try:
        import pam
    except ImportError:
        raise BackendError("the pam back end needs the extra tmaster[pam]") from None
    # This runs account management too, so a locked or expired account is refused. Setting credentials is left out,
    # since it would change the master's own process.
    if not pam.pam().authenticate(username, password, service=service, resetcreds=False):
        return None
    return Identity(_groups_of(username))


def _groups_of(username: str) -> list[str]:
    try:
        ids = os.getgrouplist(username, pwd.getpwnam(username).pw_gid)
    except KeyError:  # PAM may know users who have no account here.
        return []
    names = set()
    for gid in ids:
        with contextlib.suppress(KeyError):
            names.add(grp.getgrgid(gid).gr_name)
    return sorted(names)
