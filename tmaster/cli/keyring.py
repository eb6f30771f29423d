"""Minions' keys for `tmaster key`: through the master, or in its files while it is down."""

from fnmatch import fnmatchcase
from typing import Any, NamedTuple, Protocol

from tmaster.client import Client
from tmaster.client.settings import ClientSettings, read_option
from tmaster.config import schema
from tmaster.errors import StorageError
from tmaster.sansio.targeting.patterns import has_wildcard

FOLDERS = {"pending": "minions_pre", "denied": "minions_denied", "rejected": "minions_rejected", "accepted": "minions"}
_STATES = {folder: state for state, folder in FOLDERS.items()}


class ListedKey(NamedTuple):
    id: str
    state: str
    fingerprint: str
    address: str | None
    first_seen: float


class Keyring(Protocol):
    def list_keys(self, patterns: list[str]) -> list[ListedKey]:
        """At least those whose id is one of these, or matches one."""

    def master_fingerprints(self) -> dict[str, str]: ...

    def change(self, action: str, keys: list[ListedKey]) -> list[ListedKey]:
        """Accepts, rejects or deletes, and returns the keys to which it did so."""


class MasterKeyring:
    def __init__(self, client: Client) -> None:
        self._client = client

    def list_keys(self, patterns: list[str]) -> list[ListedKey]:
        # The master bounds the length of globs, and ids may look like globs.
        match = patterns if sum(len(each) for each in patterns if has_wildcard(each)) < 1000 else ["*"]
        return [
            ListedKey(
                key["id"],
                _STATES[key["state"]],
                key["fingerprint"],
                key["address"],
                key["first_seen"],
            )
            for key in self._client.wheel("key.details", match=match)
        ]

    def master_fingerprints(self) -> dict[str, str]:
        found: dict[str, str] = self._client.wheel("key.finger_master")["local"]
        return found

    def change(self, action: str, keys: list[ListedKey]) -> list[ListedKey]:
        match: dict[str, list[str]] = {}
        for key in keys:
            match.setdefault(FOLDERS[key.state], []).append(key.id)
        options: dict[str, Any] = {}
        if action != "delete":
            options = {f"include_{key.state}": True for key in keys if key.state != "pending"}
        if len({key.id for key in keys}) == len(keys):  # To delete every key of an id, none needs telling apart.
            options["fingerprints"] = {key.id: key.fingerprint for key in keys}
        self._client.wheel(f"key.{action}_dict", match=match, **options)
        now = {key[:3] for key in self.list_keys([key.id for key in keys])}
        if action == "delete":
            return [key for key in keys if key[:3] not in now]
        return [key for key in keys if (key.id, f"{action}ed", key.fingerprint) in now]


class FileKeyring:
    """The master notices at its next start what has gone, and then rotates its key and drops the minions' data."""

    def __init__(self, settings: ClientSettings) -> None:
        from tmaster.storage.files.key_files import FileKeyStore

        self._pki_dir = settings.pki_dir
        self._hash_type = read_option(settings.opts, "hash_type", "sha256", schema.text)
        self._store = FileKeyStore(settings.pki_dir, settings.cachedir / "tmaster")
        if not self._pki_dir.is_dir():
            raise StorageError(f"the master is not running, and it has no keys yet: there is no {self._pki_dir}")

    def list_keys(self, patterns: list[str]) -> list[ListedKey]:
        ids, globs = set(patterns), [each for each in patterns if has_wildcard(each)]
        return [
            ListedKey(key.minion, _STATES[key.state.value], self._fingerprint(key.pem), key.address, key.first_seen)
            for key in self._store.records(lambda _, id: id in ids or any(fnmatchcase(id, glob) for glob in globs))
        ]

    def master_fingerprints(self) -> dict[str, str]:
        return {"master.pub": self._fingerprint((self._pki_dir / "master.pub").read_text(errors="replace"))}

    def change(self, action: str, keys: list[ListedKey]) -> list[ListedKey]:
        return [key for key in keys if self._change(action, key)]

    def _change(self, action: str, key: ListedKey) -> bool:
        from tmaster.storage.key_store import KeyState

        source = KeyState(FOLDERS[key.state])
        if action == "delete":
            return self._store.remove(source, key.id)
        destination = KeyState(FOLDERS[f"{action}ed"])
        if not self._store.move(key.id, source, destination):
            return False
        if action == "accept":  # Or the id's other key would outrank this one.
            for state in (KeyState.PENDING, KeyState.REJECTED):
                self._store.remove(state, key.id)
        return True

    def _fingerprint(self, pem: str) -> str:
        from tmaster.sansio.crypto.fingerprints import fingerprint

        return fingerprint(pem, self._hash_type)
