"""The master's own key pairs in `pki_dir`. An existing pair is never replaced."""

import base64
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tmaster.config.pki import KeysConfig
from tmaster.config.process import ProcessConfig
from tmaster.errors import ConfigError, LimitExceeded, Problem
from tmaster.sansio.crypto.rsa import SIGNINGS, BadKey, PrivateKey, PublicKey

from .disk import make_folder, read_regular, write_atomically

_MAX_FILE_BYTES = 64 * 1024


@dataclass(frozen=True, slots=True)
class MasterKeys:
    key: PrivateKey
    public_pem: str  # As minions have stored it.
    pub_sigs: Mapping[str, str]  # The signature of `public_pem`, by algorithm. Empty without `master_sign_pubkey`.


def master_key_name(process: ProcessConfig) -> str:
    """3008 moves the pair to the master's own name, and prefers that one."""
    own = process.id.removesuffix("_master")
    return own if own and (process.pki_dir / f"{own}.pem").exists() else "master"


def load_master_keys(process: ProcessConfig, config: KeysConfig) -> MasterKeys:
    """Makes what is missing. Raises ConfigError for what is there but unusable."""
    make_folder(process.pki_dir, 0o700)
    key, public_pem = _pair(process.pki_dir, master_key_name(process), config.key_pass, config.keysize)
    if not config.master_sign_pubkey:
        return MasterKeys(key, public_pem, {})
    if config.master_use_pubkey_signature:
        signature = _read(signature_file(process, config)).decode(errors="replace").lstrip("\ufeff").strip()
        return MasterKeys(key, public_pem, dict.fromkeys(SIGNINGS, signature + "\n"))
    signer, _ = _pair(process.pki_dir, config.master_sign_key_name, config.signing_key_pass, config.keysize)
    signatures = {name: base64.b64encode(signer.sign(name, public_pem.encode())).decode() + "\n" for name in SIGNINGS}
    return MasterKeys(key, public_pem, signatures)


def make_missing_master_keys(process: ProcessConfig, config: KeysConfig) -> None:
    """Reads no key if all are there, since that takes a good part of a start."""
    names = [master_key_name(process)]
    if config.master_sign_pubkey and not config.master_use_pubkey_signature:
        names.append(config.master_sign_key_name)
    if not all(os.path.lexists(process.pki_dir / f"{name}.pub") for name in names):
        load_master_keys(process, config)


def check_master_keys(process: ProcessConfig, config: KeysConfig) -> None:
    """Raises what `load_master_keys` would, and makes nothing."""
    _existing_pair(process.pki_dir, master_key_name(process), config.key_pass)
    if config.master_sign_pubkey and config.master_use_pubkey_signature:
        _read(signature_file(process, config))
    elif config.master_sign_pubkey:
        _existing_pair(process.pki_dir, config.master_sign_key_name, config.signing_key_pass)


def signature_file(process: ProcessConfig, config: KeysConfig) -> Path:
    if config.master_pubkey_signature:
        return process.pki_dir / config.master_pubkey_signature
    since_3008 = process.pki_dir / f"{process.id}_pubkey_signature"
    return since_3008 if since_3008.exists() else process.pki_dir / "master_pubkey_signature"


def _pair(folder: Path, name: str, passphrase: str | None, bits: int) -> tuple[PrivateKey, str]:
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
            raise ConfigError([Problem(f"it is missing, though {public_file.name} is there", str(private_file))])
        return None, None
    try:
        key = PrivateKey.from_pem(_read(private_file), passphrase)
    except BadKey as error:
        raise ConfigError([Problem(str(error), str(private_file))]) from None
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
