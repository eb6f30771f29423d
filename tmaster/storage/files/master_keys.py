"""The master's own key pairs in `pki_dir`.

Minions trust one key, so a new pair locks the fleet out. The rules:

1. Only a rekey replaces a pair, and a missing one is made only if no accepted minion can have known it.
2. Salt 3006 and 3007 call the pair `master.pem` and `master.pub`. 3008 calls it `<id>.pem` and `<id>.pub`, prefers
   that name, and does not follow links. Tools of every line must find the pair, so it lies under both names.
3. Where Salt or the operator put `<id>.pem` there, it is the key. Where we copied it, `master.pem` is, and the copy
   follows that at each start. Otherwise a key that the operator has replaced would stay in use.

`.tmaster-keys` lists our copies, and the signing keys that have been used, each with its digest.
"""

import base64
import contextlib
import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tmaster.config.pki import KeysConfig
from tmaster.config.process import ProcessConfig
from tmaster.errors import ConfigError, LimitExceeded, Problem
from tmaster.sansio.crypto.rsa import SIGNINGS, BadKey, PrivateKey, PublicKey
from tmaster.sansio.wire.names import is_minion_id
from tmaster.storage.key_store import KeyState

from .disk import make_folder, read_regular, write_atomically

_MAX_FILE_BYTES = 64 * 1024
_RECORD = ".tmaster-keys"


@dataclass(frozen=True, slots=True)
class MasterKeys:
    key: PrivateKey
    public_pem: str  # As minions have stored it.
    pub_sigs: Mapping[str, str]  # The signature of `public_pem`, by algorithm. Empty without `master_sign_pubkey`.


def master_key_name(process: ProcessConfig) -> str:
    """The name, without `.pem`, of the pair that counts."""
    own = process.pki_dir / f"{_own_name(process)}.pem"
    return own.stem if own.exists() and _recorded(own.parent).get(own.name) != _digest(own) else "master"


def load_master_keys(process: ProcessConfig, config: KeysConfig) -> MasterKeys:
    """Makes what is missing and may be made. Raises ConfigError for a key that is lost or unusable."""
    folder = process.pki_dir
    make_folder(folder, 0o700)
    require_known_keys(process, config)
    name = master_key_name(process)
    key, public_pem = load_pair(folder, name, config.key_pass, config.keysize)
    _give_both_names(folder, name, _own_name(process))
    return with_signatures(process, config, key, public_pem)


def replace_master_key(process: ProcessConfig, private_file: Path) -> None:
    """For a rekey alone. A crash leaves each name with a whole pair, or with a private key that gives one."""
    for name in dict.fromkeys(("master", master_key_name(process))):
        private, public = (process.pki_dir / f"{name}.{end}" for end in ("pem", "pub"))
        if name == master_key_name(process) or not private.is_symlink():
            public.unlink(missing_ok=True)
            write_atomically(private, _read(private_file), mode=0o400, sync=True)
            write_atomically(public, _read(private_file.with_suffix(".pub")), mode=0o644, sync=True)


def with_signatures(process: ProcessConfig, config: KeysConfig, key: PrivateKey, public_pem: str) -> MasterKeys:
    folder = process.pki_dir
    if not config.master_sign_pubkey:
        return MasterKeys(key, public_pem, {})
    if config.master_use_pubkey_signature:
        signature = _read(signature_file(process, config)).decode("utf-8-sig", "replace").strip()
        return MasterKeys(key, public_pem, dict.fromkeys(SIGNINGS, signature + "\n"))
    signer, _ = load_pair(folder, config.master_sign_key_name, config.signing_key_pass, config.keysize)
    signer_file = folder / f"{config.master_sign_key_name}.pem"
    _record(signer_file, _digest(signer_file))
    signatures = {name: base64.b64encode(signer.sign(name, public_pem.encode())).decode() + "\n" for name in SIGNINGS}
    return MasterKeys(key, public_pem, signatures)


def make_missing_master_keys(process: ProcessConfig, config: KeysConfig) -> None:
    """Parses no key if all are there, since that takes a good part of a start."""
    names = ["master", _own_name(process), *_signing_names(config)]
    if not all(os.path.lexists(process.pki_dir / f"{name}.pub") for name in names):
        load_master_keys(process, config)


def check_master_keys(process: ProcessConfig, config: KeysConfig) -> None:
    """Raises ConfigError for a key that is there but unusable. It makes nothing."""
    _existing_pair(process.pki_dir, master_key_name(process), config.key_pass)
    if config.master_sign_pubkey and config.master_use_pubkey_signature:
        _read(signature_file(process, config))
    for name in _signing_names(config):
        _existing_pair(process.pki_dir, name, config.signing_key_pass)


def require_known_keys(process: ProcessConfig, config: KeysConfig) -> None:
    """Raises ConfigError if a key is missing that accepted minions may know. A site may start to sign at any time."""
    folder, accepted = process.pki_dir, process.pki_dir / KeyState.ACCEPTED.value
    used = [name for name in _signing_names(config) if f"{name}.pem" in _recorded(folder)]
    for name in (master_key_name(process), *used):
        file = folder / f"{name}.pem"
        if not file.exists() and accepted.is_dir() and any(map(is_minion_id, os.listdir(accepted))):
            copy = folder / f"{_own_name(process)}.pem"
            hint = f" A copy lies in {copy.name}." if name == "master" and copy.exists() else ""
            raise _unusable(file, f"it is missing, and the accepted minions would refuse a new key.{hint}")


def signature_file(process: ProcessConfig, config: KeysConfig) -> Path:
    if config.master_pubkey_signature:
        return process.pki_dir / config.master_pubkey_signature
    since_3008 = process.pki_dir / f"{process.id}_pubkey_signature"
    return since_3008 if since_3008.exists() else process.pki_dir / "master_pubkey_signature"


def _own_name(process: ProcessConfig) -> str:
    own = process.id.removesuffix("_master")
    return own if is_minion_id(own) else "master"


def _signing_names(config: KeysConfig) -> list[str]:
    return [config.master_sign_key_name] if config.master_sign_pubkey and not config.master_use_pubkey_signature else []


def _give_both_names(folder: Path, name: str, own: str) -> None:
    if name != "master":
        for end in ("pem", "pub"):
            with contextlib.suppress(FileExistsError):
                os.symlink(f"{name}.{end}", folder / f"master.{end}")
    elif own != "master":
        private, public = folder / f"{own}.pem", folder / f"{own}.pub"
        digest = _digest(folder / "master.pem")
        if not (private.exists() and public.exists() and _digest(private) == digest):
            private.unlink(missing_ok=True)  # First, so that a crash leaves no copy that the record does not list.
            _record(private, digest)
            write_atomically(public, _read(folder / "master.pub"), mode=0o644, sync=True)
            write_atomically(private, _read(folder / "master.pem"), mode=0o400, sync=True)


def _recorded(folder: Path) -> dict[str, str]:
    file = folder / _RECORD
    try:
        return dict(json.loads(_read(file))) if file.exists() else {}
    except (ValueError, TypeError):
        raise ConfigError([Problem("it is damaged; restore it or delete it", str(file))]) from None


def _record(file: Path, digest: str) -> None:
    if (recorded := _recorded(file.parent)).get(file.name) != digest:
        write_atomically(file.parent / _RECORD, json.dumps(recorded | {file.name: digest}).encode(), sync=True)


def _digest(file: Path) -> str:
    return hashlib.sha256(_read(file)).hexdigest()


def _unusable(private_file: Path, why: str) -> ConfigError:
    advice = (
        f"Restore it. Or, for a new key, delete {private_file.stem}.pub and run `openssl genrsa -out {private_file}"
        " 2048`; each minion that knew the old key must then forget it"
    )
    return ConfigError([Problem(f"{why} {advice}", str(private_file))])


def load_pair(folder: Path, name: str, passphrase: str | None, bits: int) -> tuple[PrivateKey, str]:
    key, public_pem = _existing_pair(folder, name, passphrase)
    if key is None:
        key = PrivateKey.generate(bits)
        write_atomically(folder / f"{name}.pem", key.to_pem(passphrase), mode=0o400, sync=True)
    if public_pem is None:
        public_pem = key.public.pem
        write_atomically(folder / f"{name}.pub", public_pem.encode() + b"\n", mode=0o644, sync=True)
    return key, public_pem


def _existing_pair(folder: Path, name: str, passphrase: str | None) -> tuple[PrivateKey | None, str | None]:
    private_file, public_file = folder / f"{name}.pem", folder / f"{name}.pub"
    if not os.path.lexists(private_file):
        if os.path.lexists(public_file):
            raise _unusable(private_file, f"it is missing, though {public_file.name} is there.")
        return None, None
    private = _read(private_file)
    try:
        key = PrivateKey.from_pem(private, passphrase)
    except BadKey as error:
        if passphrase or b"ENCRYPTED" in private:  # The file is most likely sound.
            raise ConfigError([Problem(str(error), str(private_file))]) from None
        raise _unusable(private_file, f"{error}.") from None
    if not os.path.lexists(public_file):
        return key, None
    public = _read(public_file)
    try:
        if PublicKey.from_pem(public) != key.public:
            raise BadKey(f"it does not belong to {private_file.name}")
    except BadKey as error:
        raise ConfigError([Problem(str(error), str(public_file))]) from None
    # Minions compare the text with the one that they stored, so its layout is kept.
    return key, "\n".join(line.strip() for line in public.decode("utf-8-sig", "replace").strip().splitlines())


def _read(path: Path) -> bytes:
    try:
        return read_regular(path, _MAX_FILE_BYTES)
    except (OSError, LimitExceeded) as error:
        raise ConfigError([Problem(getattr(error, "strerror", None) or str(error), str(path))]) from None
