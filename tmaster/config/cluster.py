"""Options: several masters."""

import re
from dataclasses import dataclass
from typing import Any

from .schema import BadValue, maybe, option, text

# libpq would take the rest of such a password for a host or a port, and quote it in its errors.
_STRAY_AT = re.compile(r"\w+://(?:[^@/]*@)?+[^?]*@")


def _database_url(value: Any) -> str:
    if not (url := text(value).strip()).startswith(("postgresql://", "postgres://")):
        raise BadValue("expected a URL that starts with postgresql://")
    if _STRAY_AT.match(url):
        raise BadValue("in a name or password, write @ as %40 and / as %2F")
    return url


@dataclass(frozen=True)
class ClusterConfig:
    """Several masters"""

    database: str | None = option(
        None,
        maybe(_database_url),
        "The URL of a PostgreSQL database. Masters with the same one serve one fleet.",
        name="tmaster.database",
        secret=True,
    )
    database_passphrase: str | None = option(
        None,
        maybe(text),
        "Encrypts keys, secrets, tokens and minion data in the database. The same on every master, from the start.",
        name="tmaster.database_passphrase",
        secret=True,
    )

    def __post_init__(self) -> None:
        if self.database_passphrase and not self.database:
            raise BadValue("it has no effect without tmaster.database", "tmaster", "database_passphrase")
