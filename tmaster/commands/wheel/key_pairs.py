"""`key.gen*`: new key pairs, and the signature of the master's key. Files are read and made in `pki_dir` only."""

import binascii
import os
import pwd
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tmaster.access.functions import BadArguments, Functions
from tmaster.commands.runners import arguments
from tmaster.config.pki import KeysConfig
from tmaster.config.schema import integer
from tmaster.errors import BadMessage
from tmaster.fleet.keys.directory import KeyDirectory
from tmaster.runtime.threads import Threads
from tmaster.sansio.crypto.fingerprints import fingerprint
from tmaster.sansio.crypto.rsa import PrivateKey, PublicKey
from tmaster.sansio.wire.names import is_minion_id
from tmaster.storage.files.disk import confine, make_folder, read_regular, write_atomically
from tmaster.storage.key_store import KeyState

from .key import MAX_KEY_FILE_BYTES


def _bits(value: Any) -> int:
    return max(2048, integer(0, 8192)(value))  # Raised, as before 3008.


class KeyPairWheel:
    def __init__(
        self,
        config: KeysConfig,
        keys: KeyDirectory,
        master_pem: Callable[[], str],
        pki_dir: Path,
        hash_type: str,
        threads: Threads,
    ) -> None:
        self._config = config
        self._keys = keys
        self._master_pem = master_pem
        self._pki_dir = pki_dir
        self._hash_type = hash_type
        self._threads = threads

    def register(self, functions: Functions) -> None:
        functions.add_wheel("key.gen", self.gen, secret=True, blocking=True)
        functions.add_wheel("key.gen_accept", self.gen_accept, secret=True)
        functions.add_wheel("key.gen_keys", self.gen_keys, blocking=True)
        functions.add_wheel("key.gen_signature", self.gen_signature, blocking=True)

    def gen(self, id_: Any = None, keysize: Any = 2048) -> dict[str, str]:
        """The pair is not stored, so the id plays no part, as in Salt."""
        key = PrivateKey.generate(arguments.parsed("keysize", _bits, keysize))
        return {"priv": key.to_pem().decode(), "pub": f"{key.public.pem}\n"}

    async def gen_accept(self, id_: Any, keysize: Any = 2048, force: Any = False) -> dict[str, str]:
        """Empty if that id has a key already, unless `force` replaces it."""
        if not is_minion_id(minion := arguments.text("id_", id_)):
            raise BadArguments(f"Argument 'id_': {minion!r:.200} cannot be a minion's id.")
        pair = await self._threads.run(self.gen, minion, keysize)
        states = {record.state for record in await self._keys.records() if record.minion == minion} - {KeyState.DENIED}
        if states and not arguments.flag("force", force):
            return {}
        for state in states - {KeyState.ACCEPTED}:
            await self._keys.delete(minion, state)
        await self._keys.put(minion, pair["pub"])
        return pair

    def gen_keys(self, keydir: Any = None, keyname: Any = None, keysize: Any = None, user: Any = None) -> str:
        """The fingerprint of that pair, which is made unless it exists."""
        if user and user != pwd.getpwuid(os.geteuid()).pw_name:
            raise BadArguments("Argument 'user': files in pki_dir belong to the master's own account.")
        name = arguments.maybe_text("keyname", keyname) or "minion"
        if not is_minion_id(name):
            raise BadArguments("Argument 'keyname': expected a file's name, without a folder.")
        private = self._path(os.path.join(arguments.maybe_text("keydir", keydir) or "", f"{name}.pem"))
        public = private.with_suffix(".pub")
        if not private.exists():
            self._make_pair(private, keysize, None)
        return fingerprint(read_regular(public, MAX_KEY_FILE_BYTES).decode(errors="replace"), self._hash_type)

    def gen_signature(
        self,
        priv: Any = None,
        pub: Any = None,
        signature_path: Any = None,
        auto_create: Any = False,
        keysize: Any = None,
    ) -> bool:
        """Signs the master's public key for `master_use_pubkey_signature`. False if that file exists already."""
        private = self._path(arguments.maybe_text("priv", priv) or f"{self._config.master_sign_key_name}.pem")
        folder = arguments.maybe_text("signature_path", signature_path) or ""
        signature = self._path(os.path.join(folder, self._config.master_pubkey_signature or "master_pubkey_signature"))
        public = arguments.maybe_text("pub", pub)
        pem = read_regular(self._path(public), MAX_KEY_FILE_BYTES) if public else self._master_pem().encode()
        signed = PublicKey.from_pem(pem).pem.encode()
        if signature.exists():
            return False
        if not private.exists():
            if not arguments.flag("auto_create", auto_create):
                raise BadArguments(f"There is no signing key {private.name!r}; auto_create=True makes one.")
            self._make_pair(private, keysize, self._config.signing_key_pass)
        key = PrivateKey.from_pem(read_regular(private, MAX_KEY_FILE_BYTES), self._config.signing_key_pass)
        make_folder(signature.parent, 0o700)
        content = binascii.b2a_base64(key.sign(self._config.publish_signing_algorithm, signed))
        write_atomically(signature, content, mode=0o644, sync=True)
        return True

    def _make_pair(self, private: Path, keysize: Any, passphrase: str | None) -> None:
        public = private.with_suffix(".pub")
        if private.suffix != ".pem" or os.path.lexists(public):
            raise BadArguments(
                f"Cannot make {private.name!r}: it must end in .pem, and {public.name!r} must not exist."
            )
        key = PrivateKey.generate(arguments.parsed("keysize", _bits, keysize or self._config.keysize))
        make_folder(private.parent, 0o700)
        write_atomically(private, key.to_pem(passphrase), mode=0o400, sync=True)
        write_atomically(public, f"{key.public.pem}\n".encode(), mode=0o644, sync=True)

    def _path(self, given: str) -> Path:
        path = confine(self._pki_dir, given.removeprefix(f"{self._pki_dir}/"))
        folders = path.resolve().relative_to(self._pki_dir.resolve()).parts[:-1]
        if folders and folders[0].startswith("minions"):  # A file there would be a minion's key, or admit one.
            raise BadMessage(f"the path {given!r:.200} is among the minions' keys")
        return path
