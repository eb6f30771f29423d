"""Options of the daemon itself."""

from dataclasses import dataclass
from pathlib import Path

from .schema import flag, integer, maybe, number, one_of, option, path, text


@dataclass(frozen=True)
class ProcessConfig:
    """Process and folders"""

    id: str = option("", text, "The master's name. The default is the host's name with `_master` appended.")
    user: str | None = option(None, maybe(text), "The account to run as once the ports are bound. `--uid` wins.")
    root_dir: Path = option("/", path, "Prefixed to the master's own folders and files.")
    pki_dir: Path = option("/etc/salt/pki/master", path, "The master's key pair and the minions' keys.")
    cachedir: Path = option("/var/cache/salt/master", path, "Jobs, minion data, tokens and tmaster's own state.")
    sock_dir: Path = option("/var/run/salt/master", path, "The sockets of the event bus.")
    pidfile: Path = option("/var/run/salt-master.pid", path, "Holds the process id while the master runs.")
    verify_env: bool = option(True, flag, "Create the folders at start, and hand them to `user`.")
    max_open_files: int = option(100000, integer(), "The open-files limit to ask for. A minion takes two.")
    loop_interval: float = option(60, number(0.1), "Seconds between maintenance chores.")
    hash_type: str = option(
        "sha256",
        one_of("md5", "sha1", "sha224", "sha256", "sha384", "sha512"),
        "The digest of file hashes, fingerprints, tokens and job folders.",
    )

    @property
    def state_dir(self) -> Path:
        """What only tmaster reads. Stock tools leave it alone."""
        return self.cachedir / "tmaster"
