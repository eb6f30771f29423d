"""What must be in place before the master serves, and belongs to no running part."""

from collections.abc import Callable
from pathlib import Path

from twisted.application.service import Service
from twisted.logger import Logger

from tmaster.config.installed_salt import find_salt
from tmaster.config.model import Config
from tmaster.sansio.wire.envelope import CURRENT_VERSION
from tmaster.storage.files.disk import make_folder


class Preparation(Service):
    """Loads or makes the master's key pair, makes the folders that stock tools expect, and warns of settings."""

    name = "preparation"
    _log = Logger()

    def __init__(self, config: Config, load_master_keys: Callable[[], object]) -> None:
        self._config = config
        self._load_master_keys = load_master_keys

    def startService(self) -> None:
        super().startService()
        self._load_master_keys()
        cachedir, keys = self._config.process.cachedir, self._config.keys
        make_folder(cachedir / "proc", 0o755)  # `salt-run` of 3008 notes its own jobs there.
        make_folder(cachedir / "tokens", 0o700)  # For `salt-run auth.mk_token`.
        if (queues := Path(self._config.opts["sqlite_queue_dir"])).is_relative_to(cachedir):
            make_folder(queues, 0o755)  # For the `queue` runners. One outside `cachedir` is the operator's to make.
        if keys.minimum_auth_version < CURRENT_VERSION:
            self._log.warn(
                "with minimum_auth_version below 3, any minion can read and forge the requests of old minions"
            )
        if keys.open_mode:
            self._log.warn("with open_mode, anyone who reaches the master can take any minion's place")
        workers = self._config.workers
        python, why_no_salt = find_salt(workers)
        if workers.salt_helper and workers.salt_python and not python:
            self._log.warn("{problem}", problem=why_no_salt)
