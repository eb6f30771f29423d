"""Options: several masters."""

from dataclasses import dataclass
from typing import Any

from .schema import BadValue, maybe, option, text


def _database_url(value: Any) -> str:
    if not (url := text(value).strip()).startswith(("postgresql://", "postgres://")):
        raise BadValue("expected a URL that starts with postgresql://")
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
