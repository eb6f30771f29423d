"""Login tokens, and who published which job. A token's record is named by its digest."""

import contextlib
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from tmaster.errors import BadMessage
from tmaster.sansio.wire.codec import pack, unpack
from tmaster.sansio.wire.names import is_jid
from tmaster.storage.files.tokens import FileTokenStore
from tmaster.storage.tokens import StoredToken, is_token

from .records import Record, RecordKind, Records
from .replica import Replica


class TokenReplica(Replica):
    """Stock tools read the files, and log out by deleting one."""

    kind = RecordKind.TOKEN

    def __init__(self, records: Records, cachedir: Path) -> None:
        super().__init__(records)
        self.folder = cachedir / "tokens"
        self._files = FileTokenStore(cachedir)
        self._tokens: dict[str, str] = {}  # By name.

    def names(self) -> Iterable[str]:
        with contextlib.suppress(FileNotFoundError):
            found = (file.removesuffix(".p") for file in os.listdir(self.folder))
            self._tokens = {_name(token): token for token in (*found, *self._tokens.values()) if is_token(token)}
        return list(self._tokens)

    def read(self, name: str) -> bytes | None:
        token = self._files.get(self._tokens.get(name, ""))
        return pack(token.to_wire()) if token else None

    def write(self, name: str, value: bytes | None) -> None:
        if value is None:
            self._files.delete(self._tokens.pop(name, ""))
        else:
            token = StoredToken.from_wire(unpack(value))
            self._tokens[name] = token.token
            self._files.put(token)

    def gist(self, value: bytes) -> object:
        return hashlib.sha256(value).digest()

    def push_files(self, files: Iterable[str]) -> None:
        with self.lock:
            tokens = {_name(token): token for token in (file.removesuffix(".p") for file in files) if is_token(token)}
            self._tokens |= tokens
            before = tokens.keys() & self.known.keys()
            try:
                self.push(tokens)
                for name in before - self.known.keys():  # A stock logout leaves the other line's file.
                    self.write(name, None)
            finally:
                for name in tokens.keys() - self.known.keys():
                    self._tokens.pop(name, None)


class SharedTokenStore:
    """Each use asks the database, so a login or a logout counts on every master at once."""

    def __init__(self, replica: TokenReplica) -> None:
        self._replica = replica

    def put(self, token: StoredToken) -> None:
        if not is_token(token.token):
            raise BadMessage("a token is a hexadecimal digest")
        self._replica.put({_name(token.token): pack(token.to_wire())})

    def get(self, token: str) -> StoredToken | None:
        if not is_token(token):
            return None
        self._replica.push_files([token])
        (record,) = self._replica.records.get(RecordKind.TOKEN, [_name(token)])
        self._replica.take([record])
        return None if record.value is None else StoredToken.from_wire(unpack(record.value))

    def delete(self, token: str) -> bool:
        if exists := self.get(token) is not None:
            self._replica.put({_name(token): None})
        return exists

    def expire(self, now: float) -> int:
        stored = self._replica.records.every(RecordKind.TOKEN)
        expired = [record for record in stored if record.value and unpack(record.value)["expire"] <= now]
        if expired:
            self._replica.take(expired)
            self._replica.put(dict.fromkeys(record.name for record in expired))
        return len(expired)


class SharedPeerStore:
    def __init__(self, records: Records) -> None:
        self._records = records

    def put(self, jid: str, minion: str) -> None:
        if not is_jid(jid):
            raise BadMessage("not a job id")
        self._records.put([Record(RecordKind.PEER, jid, minion.encode())])

    def get(self, jid: str) -> str | None:
        value = self._records.get(RecordKind.PEER, [jid])[0].value if is_jid(jid) else None
        return None if value is None else value.decode()

    def expire(self, before: float) -> None:
        self._records.forget(RecordKind.PEER, before)


def _name(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
