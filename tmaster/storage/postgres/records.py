"""Named values, each with the position of its last change. With a passphrase they are encrypted."""

import enum
import hashlib
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from tmaster.errors import Conflict, StorageError

from .database import Database, Row

NO_VALUE, NO_ROW, ANYTHING = 0, -1, -2  # What a write expects, if not a position. With NO_ROW it is just skipped.
DELETIONS_KEPT_SECONDS = 7 * 86400
_PAGE = 200
_NONCE_BYTES = 12
_COLUMNS = "kind, name, value, position"


class RecordKind(enum.StrEnum):
    MASTER_KEY = "master-key"
    KEY = "key"
    SECRETS = "secrets"
    EXPOSED = "exposed"  # A revoked id that may hold the AES key. The empty name asks for a rotation.
    MINION = "minion"
    TOKEN = "token"
    HELD = "held"
    BATCH = "batch"
    PEER = "peer"
    RUN = "run"  # One record of a run's log.
    OPEN_RUN = "open-run"
    ENDED_RUN = "ended-run"


class Record(NamedTuple):
    kind: str
    name: str
    value: bytes | None  # None is a deletion.
    position: int = ANYTHING  # In a write, the one that the record is expected to have.


class Records:
    def __init__(self, database: Database, passphrase: str | None = None) -> None:
        self._database = database
        self._passphrase = passphrase
        self._cipher: AESGCM | None = None

    def open(self) -> None:
        """The first master decides whether there is a passphrase."""
        ((identity, proof),) = self._database.query("SELECT identity, proof FROM head")
        if self._passphrase:
            key = hashlib.scrypt(self._passphrase.encode(), salt=identity.encode(), n=2**14, r=8, p=1, dklen=32)
            self._cipher = AESGCM(key)
        if proof is None:
            self._database.query("UPDATE head SET proof = %b", [self._seal("proof", "", b"")])
        elif bool(proof) != bool(self._cipher):
            was = "with" if proof else "without"
            raise StorageError(f"the database was set up {was} tmaster.database_passphrase")
        else:
            self._unseal("proof", "", proof)

    def put(self, records: Sequence[Record], *, fence: bool = False, seen: int | None = None) -> int:
        """All or none, and each name once. With `seen`, also a fence after that position is a Conflict."""
        ((position,),) = self._database.query(
            "SELECT put_records(%s, %b::text[], %b::text[], %b::bytea[], %b::bigint[], %s, %s)",
            [
                self._database.run,
                [str(record.kind) for record in records],
                [record.name for record in records],
                [None if value is None else self._seal(kind, name, value) for kind, name, value, _ in records],
                [record.position for record in records],
                fence,
                seen,
            ],
        )
        if position is None:
            raise Conflict(f"another master has just changed the {records[0].kind} {records[0].name!r}")
        return int(position)

    def get(self, kind: RecordKind, names: Sequence[str]) -> list[Record]:
        found = self._select("kind = %s AND name = ANY (%b::text[])", [kind.value, list(names)])
        by_name = {record.name: record for record in found}
        return [by_name.get(name) or Record(kind, name, None, NO_VALUE) for name in names]

    def every(self, kind: RecordKind) -> Iterator[Record]:
        """With the deletions."""
        page = self._select(f"kind = %s ORDER BY name LIMIT {_PAGE}", [kind.value])
        while page:
            yield from page
            after = [kind.value, page[-1].name]
            page = self._select(f"kind = %s AND name > %s ORDER BY name LIMIT {_PAGE}", after) if page[1:] else []

    def between(self, kind: RecordKind, first: str, last: str, size: int) -> list[Record]:
        """In the order of their names: the first, and as many more as make about that many bytes."""
        some = f"SELECT * FROM records WHERE kind = %s AND name BETWEEN %s AND %s ORDER BY name LIMIT {_PAGE}"
        sized = f"SELECT *, sum(length(value)) OVER (ORDER BY name) - length(value) AS before FROM ({some}) AS one"
        query = f"SELECT {_COLUMNS} FROM ({sized}) AS two WHERE before < %s ORDER BY name"
        return list(map(self._record, self._database.query(query, [kind.value, first, last, size])))

    def forget_logs(self, index: RecordKind, kind: RecordKind, before: float) -> None:
        """The old records of `index`, each with those of `kind` that are named `NAME/...`."""
        self._database.query(
            "WITH old AS (DELETE FROM records WHERE kind = %s AND value IS NOT NULL AND position < %s RETURNING name)"
            " DELETE FROM records USING old"
            " WHERE kind = %s AND records.name BETWEEN old.name || '/' AND old.name || '/~'",
            [index.value, int(before * 1e6), kind.value],
        )

    def names(self, kind: RecordKind) -> list[str]:
        query = "SELECT name FROM records WHERE kind = %s AND value IS NOT NULL ORDER BY name"
        return [name for (name,) in self._database.query(query, [kind.value])]

    def count(self, kind: RecordKind) -> int:
        return int(self._database.query("SELECT count(value) FROM records WHERE kind = %s", [kind.value])[0][0])

    def changes(self, after: int) -> Iterator[list[Record]]:
        """Oldest first. The minion data that this master wrote is left out, as it is large, and so are runs."""
        last: tuple[int, str, str] = (after + 1, "", "")
        while True:
            page = self._select(
                "(position, kind, name) > (%s, %s, %s) AND (run <> %s OR kind <> 'minion' OR value IS NULL)"
                " AND kind NOT IN ('run', 'open-run', 'ended-run')"
                f" ORDER BY position, kind, name LIMIT {_PAGE}",
                [*last, self._database.run],
            )
            yield page
            if len(page) < _PAGE:
                return
            last = (page[-1].position, page[-1].kind, page[-1].name)

    def forget(self, kind: RecordKind, before: float) -> None:
        """Without a trace, so for a kind whose copies expire by themselves."""
        self._database.query("DELETE FROM records WHERE kind = %s AND position < %s", [kind.value, int(before * 1e6)])

    def forget_deletions(self) -> None:
        self._database.query(
            "WITH gone AS (DELETE FROM records WHERE (kind, name) IN ("
            "  SELECT kind, name FROM records WHERE value IS NULL AND position < (SELECT microseconds()) - %s"
            "  LIMIT 5000 FOR UPDATE SKIP LOCKED"
            ") RETURNING position)"
            " UPDATE head SET horizon = greatest(horizon, last) FROM (SELECT max(position) AS last FROM gone) AS one"
            " WHERE last IS NOT NULL",
            [DELETIONS_KEPT_SECONDS * 10**6],
        )

    def _select(self, condition: str, values: Sequence[object]) -> list[Record]:
        return list(
            map(self._record, self._database.query(f"SELECT {_COLUMNS} FROM records WHERE {condition}", values))
        )

    def _record(self, row: Row) -> Record:
        kind, name, value, position = row
        return Record(kind, name, None if value is None else self._unseal(kind, name, value), position)

    def _seal(self, kind: str, name: str, value: bytes) -> bytes:
        if self._cipher is None:
            return value
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, value, f"{kind}/{name}".encode())

    def _unseal(self, kind: str, name: str, value: bytes) -> bytes:
        if self._cipher is None:
            return value
        try:
            return self._cipher.decrypt(value[:_NONCE_BYTES], value[_NONCE_BYTES:], f"{kind}/{name}".encode())
        except (InvalidTag, ValueError):
            what = "the database" if kind == "proof" else f"the {kind} {name!r}"
            raise StorageError(f"tmaster.database_passphrase does not open {what}") from None
