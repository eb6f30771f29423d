"""Minions' keys, shared. `pki_dir` is a copy, and what `salt-key` does to it goes up."""

import os
from collections.abc import Iterable
from pathlib import Path

from twisted.logger import Logger

from tmaster.errors import BadMessage, StorageError
from tmaster.sansio.crypto.rsa import BadKey, PublicKey
from tmaster.sansio.wire.codec import as_bytes, pack, unpack
from tmaster.sansio.wire.names import is_minion_id
from tmaster.storage.files.disk import make_folder
from tmaster.storage.files.key_files import FileKeyStore
from tmaster.storage.key_store import KeyState
from tmaster.storage.minions import Document

from .records import Record, RecordKind, Records
from .replica import Replica, Unsettled

SET_ASIDE = "set-aside"


def key_name(state: KeyState, minion: str) -> str:
    return f"{state.value}/{minion}"


def key_of(name: str) -> tuple[KeyState, str]:
    state, _, minion = name.partition("/")
    return KeyState(state), minion


class KeyReplica(Replica):
    """A value is the PEM, and the address that it first came from."""

    kind = RecordKind.KEY
    _log = Logger()

    def __init__(self, records: Records, files: FileKeyStore, *, preserves_minion_data: bool = False) -> None:
        super().__init__(records)
        self._files = files
        self._preserves_minion_data = preserves_minion_data

    def accepted_at(self, minion: str) -> int:
        """The position, or 0. It does not block."""
        return self.known.get(key_name(KeyState.ACCEPTED, minion), (0,))[0]

    def names(self) -> Iterable[str]:
        return [key_name(state, minion) for state in KeyState for minion in self._files.stamps(state)]

    def read(self, name: str) -> bytes | None:
        try:
            if (found := self._files.read(*key_of(name))) is None:
                return None
            PublicKey.from_pem(found[0])
        except (BadKey, PermissionError):
            raise Unsettled from None
        return pack([found[0], None])

    def write(self, name: str, value: bytes | None) -> None:
        state, minion = key_of(name)
        if value is None:
            self._files.remove(state, minion)
        else:
            pem, address = unpack(value)
            self._files.write(state, minion, as_bytes(pem).decode(errors="replace"), address)

    def gist(self, value: bytes) -> object:
        return PublicKey.from_pem(as_bytes(unpack(value)[0])).fingerprint

    def discard(self, name: str) -> None:
        state, minion = key_of(name)
        folder = self._files.folder(state).parent / SET_ASIDE / state.value
        make_folder(folder, 0o700)
        os.replace(self._files.folder(state) / minion, folder / minion)
        self._log.warn("the database has no key {name!r}, so it is moved to {folder}", name=name, folder=folder)

    def commit(self, records: list[Record]) -> int:
        """A revocation takes effect whole: with its call for a rotation, and the end of the minion's data."""
        revoked = {}
        for _, name, value, _ in records:
            state, minion = key_of(name)
            _, fingerprint = self.known.get(key_name(KeyState.ACCEPTED, minion), (0, None))
            is_gone = state is KeyState.ACCEPTED and (value and self.gist(value)) != fingerprint
            if fingerprint and (is_gone or (state is KeyState.REJECTED and value)):
                revoked[minion] = fingerprint
        more = [record for minion, fingerprint in revoked.items() for record in self._sequel(minion, fingerprint)]
        return self.records.put([*records, *more], fence=bool(revoked))

    def _sequel(self, minion: str, fingerprint: object) -> list[Record]:
        documents: dict[Document, bytes | None] = dict.fromkeys(Document)
        if self._preserves_minion_data:
            documents = {Document.FORMER_KEY: pack({"version": 1, "fingerprint": fingerprint})}
        return [
            Record(RecordKind.EXPOSED, minion, b""),
            *(Record(RecordKind.MINION, f"{document.value}/{minion}", value) for document, value in documents.items()),
        ]


class SharedKeyStore(FileKeyStore):
    def __init__(self, pki_dir: Path, state_dir: Path, replica: KeyReplica) -> None:
        super().__init__(pki_dir, state_dir)
        self._replica = replica

    def write(self, state: KeyState, minion: str, pem: str, address: str | None = None) -> None:
        if not is_minion_id(minion):
            raise BadMessage(f"{minion!r:.80} is not a valid minion id")
        self._replica.put({key_name(state, minion): pack([pem.encode(), address])})

    def move(self, minion: str, source: KeyState, destination: KeyState) -> bool:
        with self._replica.lock:
            try:
                value = self._replica.read(key_name(source, minion))
            except Unsettled:
                raise StorageError(f"the key of {minion!r} in {source.value} is unreadable") from None
            if value is not None and source is not destination:
                self._replica.put({key_name(destination, minion): value, key_name(source, minion): None})
            return value is not None

    def remove(self, state: KeyState, minion: str) -> bool:
        with self._replica.lock:
            if exists := self.read(state, minion) is not None:
                self._replica.put({key_name(state, minion): None})
            return exists
