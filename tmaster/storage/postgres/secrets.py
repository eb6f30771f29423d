"""The publish and session secrets, and the master's own key pair, shared."""

import os
from dataclasses import asdict, replace
from pathlib import Path

from tmaster.config.pki import KeysConfig
from tmaster.config.process import ProcessConfig
from tmaster.errors import ConfigError, Problem
from tmaster.sansio.crypto.rsa import BadKey, PublicKey
from tmaster.sansio.wire.codec import pack, unpack
from tmaster.storage.files.disk import make_folder, write_atomically
from tmaster.storage.files.master_keys import load_master_keys, master_key_name, require_known_keys, signature_file
from tmaster.storage.files.succession import SuccessionFiles
from tmaster.storage.secrets import Secrets

from .records import ANYTHING, NO_ROW, Record, RecordKind, Records

ROTATION_REQUEST = Record(RecordKind.EXPOSED, "", b"")


def secrets_in(value: bytes) -> Secrets:
    return Secrets(**unpack(value))


class SharedSecretStore:
    """Each exposed id has a record of its own, since any master may add one."""

    def __init__(self, records: Records) -> None:
        self._records = records

    def load(self) -> Secrets | None:
        (record,) = self._records.get(RecordKind.SECRETS, [""])
        return self._whole(record.value) if record.value else None

    def load_or_create(self, new: Secrets) -> tuple[int, Secrets]:
        """With their position."""
        self._records.put([Record(RecordKind.SECRETS, "", pack(asdict(new)), NO_ROW)])
        (record,) = self._records.get(RecordKind.SECRETS, [""])
        return record.position, self._whole(record.value or b"")

    def save(self, secrets: Secrets, *, replaces: int = ANYTHING, seen: int | None = None) -> None:
        """A Conflict if the stored ones are not at `replaces`, or if a key was revoked after `seen`."""
        exposed = {*secrets.exposed, *([""] if secrets.rotation_due else [])}
        records = [
            Record(RecordKind.SECRETS, "", pack(asdict(replace(secrets, exposed=[]))), replaces),
            *(Record(RecordKind.EXPOSED, name, b"" if name in exposed else None) for name in exposed | self._exposed()),
        ]
        self._records.put(records, fence=True, seen=seen)

    def request_rotation(self) -> None:
        self._records.put([ROTATION_REQUEST])

    def _whole(self, value: bytes) -> Secrets:
        exposed = self._exposed()
        return replace(secrets_in(value), exposed=sorted(exposed - {""}), rotation_due="" in exposed)

    def _exposed(self) -> set[str]:
        return {record.name for record in self._records.every(RecordKind.EXPOSED) if record.value is not None}


class MasterKeyFiles:
    """They are stored as they are on disk, so `key_pass` protects them in the database too."""

    def __init__(self, records: Records, process: ProcessConfig, config: KeysConfig) -> None:
        self._records = records
        self._process = process
        self._config = config

    def is_stored(self) -> bool:
        return self._records.get(RecordKind.MASTER_KEY, ["master.pem"])[0].value is not None

    def download(self) -> None:
        """Writes the files that are missing. Raises ConfigError if those that are there belong to another master."""
        if SuccessionFiles(self._process, self._config).is_under_way():
            problem = "a rekey is under way, and a cluster has one key; finish or abandon it as a single master"
            raise ConfigError([Problem(problem, str(self._process.pki_dir))])
        files = self._files()
        stored = {name: value for _, name, value, _ in self._records.get(RecordKind.MASTER_KEY, list(files)) if value}
        for pair in ("master", "signing"):
            public, private = f"{pair}.pub", f"{pair}.pem"
            if public in stored and not _is_same_pair(files[public], files[private], stored[public], stored[private]):
                problem = "it is not the key in the database, which minions trust; to join, move this pair aside"
                raise ConfigError([Problem(problem, str(files[private]))])
        make_folder(self._process.pki_dir, 0o700)
        for name, value in stored.items():
            if not os.path.lexists(files[name]):
                write_atomically(files[name], value, mode=0o400 if name.endswith(".pem") else 0o644, sync=True)
        require_known_keys(self._process, self._config)  # Before a first master gives the database anything.

    def upload(self) -> None:
        """Makes the pairs if need be. What the database has already stays."""
        load_master_keys(self._process, self._config)
        files = self._files()
        self._records.put(
            [Record(RecordKind.MASTER_KEY, name, file.read_bytes(), NO_ROW) for name, file in files.items()]
        )

    def _files(self) -> dict[str, Path]:
        config, names = self._config, {"master": master_key_name(self._process)}
        if config.master_sign_pubkey and not config.master_use_pubkey_signature:
            names["signing"] = config.master_sign_key_name
        files = {
            f"{pair}.{end}": self._process.pki_dir / f"{name}.{end}"
            for pair, name in names.items()
            for end in ("pem", "pub")
        }
        if config.master_sign_pubkey and config.master_use_pubkey_signature:
            files["signature"] = signature_file(self._process, config)
        return files


def _is_same_pair(public_file: Path, private_file: Path, public: bytes, private: bytes) -> bool:
    if not public_file.exists():
        return not private_file.exists() or private_file.read_bytes() == private
    try:
        return PublicKey.from_pem(public_file.read_bytes()) == PublicKey.from_pem(public)
    except BadKey:
        return False
