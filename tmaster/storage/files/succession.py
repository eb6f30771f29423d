"""A rekey that is under way, in `pki_dir/.tmaster-rekey`: the new key pair, and where each minion stands."""

import json
import shutil
from dataclasses import dataclass, field

from tmaster.config.pki import KeysConfig
from tmaster.config.process import ProcessConfig
from tmaster.errors import ConfigError, Problem

from .disk import make_folder, write_atomically
from .master_keys import MasterKeys, load_master_keys, load_pair, replace_master_key, with_signatures


@dataclass
class Standing:
    on_new: set[str] = field(default_factory=set)  # Their last sign-in showed that they trust the new key.
    moving: dict[str, bool] = field(default_factory=dict)  # Sent a key, and not yet seen with it. True for the new.
    verifying: set[str] = field(default_factory=set)  # They check the signature of each job.

    def to_json(self) -> bytes:
        return json.dumps(vars(self), default=sorted).encode()


class SuccessionFiles:
    """Its methods block."""

    def __init__(self, process: ProcessConfig, config: KeysConfig) -> None:
        self._process = process
        self._config = config
        self._folder = process.pki_dir / ".tmaster-rekey"
        self._standing = self._folder / "minions.json"  # A rekey exists for as long as this does.
        self.public_file = self._folder / "next.pub"

    def is_under_way(self) -> bool:
        return self._standing.exists()

    def load_current(self) -> MasterKeys:
        return load_master_keys(self._process, self._config)

    def load_next(self) -> tuple[MasterKeys, Standing] | None:
        if not self.is_under_way():
            return None
        if not (self._folder / "next.pem").exists():
            raise ConfigError([Problem("it is missing, and minions may trust it", str(self._folder / "next.pem"))])
        try:
            stored = json.loads(self._standing.read_bytes())
            standing = Standing(set(stored["on_new"]), dict(stored["moving"]), set(stored["verifying"]))
        except (ValueError, TypeError, KeyError):
            raise ConfigError([Problem("it is damaged; restore it", str(self._standing))]) from None
        return self._pair(), standing

    def begin(self) -> MasterKeys:
        self.remove()
        make_folder(self._folder, 0o700)
        keys = self._pair()
        self.save(Standing().to_json())
        return keys

    def save(self, standing: bytes) -> None:
        write_atomically(self._standing, standing, sync=True)

    def promote(self) -> MasterKeys:
        """After a crash, it may be done again."""
        replace_master_key(self._process, self._folder / "next.pem")
        keys = self.load_current()
        self.remove()
        return keys

    def remove(self) -> None:
        self._standing.unlink(missing_ok=True)
        if self._folder.exists():
            shutil.rmtree(self._folder)

    def _pair(self) -> MasterKeys:
        pair = load_pair(self._folder, "next", self._config.key_pass, self._config.keysize)
        return with_signatures(self._process, self._config, *pair)
