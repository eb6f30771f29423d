"""The process's limits, folders and pid file."""

import contextlib
import os
import resource
import stat
from pathlib import Path

from twisted.logger import Logger

from tmaster.app.accounts import Account, acting_as
from tmaster.config.model import Config
from tmaster.config.process import ProcessConfig
from tmaster.storage.files.disk import make_folder, write_atomically
from tmaster.storage.files.key_files import FileKeyStore
from tmaster.storage.files.master_keys import make_missing_master_keys

_log = Logger()
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From malloc.h.
_ALWAYS_SEARCHED_LEVELS = 2  # Deeper, a folder that the account owns is trusted: there may be 100,000 jobs.


def raise_open_files_limit(wanted: int) -> int:
    """Returns the limit now in force. Root may pass the hard limit, so call this before the account changes."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for limits in ((wanted, max(wanted, hard)), (min(wanted, hard), hard)):
        if soft < limits[0]:
            with contextlib.suppress(ValueError, OSError, OverflowError):
                resource.setrlimit(resource.RLIMIT_NOFILE, limits)
                soft = limits[0]
    if soft < wanted:
        _log.info(
            "max_open_files is {wanted}, but the system allows {allowed}: enough for about {minions} minions",
            wanted=wanted,
            allowed=soft,
            minions=soft // 2,
        )
    return soft


def reuse_large_buffers() -> None:
    """glibc maps and unmaps each large buffer, and the page faults are a third of a download's CPU."""
    import ctypes

    libc = ctypes.CDLL(None)
    if hasattr(libc, "gnu_get_libc_version"):
        libc.mallopt(_M_MMAP_THRESHOLD, 4 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 16 << 20)


def release_free_memory() -> None:
    """After a burst, glibc keeps whatever lies below a block that is still in use."""
    import ctypes

    libc = ctypes.CDLL(None)
    if hasattr(libc, "malloc_trim"):
        libc.malloc_trim(0)


def prepare_folder(folder: Path, mode: int, account: Account | None, *, follow_link: bool = False) -> None:
    """Only a link that the operator has configured is followed: the account may write where the log is."""
    make_folder(folder, mode)
    if account:
        _hand_over(os.open(folder, os.O_RDONLY | os.O_DIRECTORY | (0 if follow_link else os.O_NOFOLLOW)), account, 0)


def prepare_folders(config: ProcessConfig, account: Account | None) -> None:
    for folder, mode in ((config.pki_dir, 0o700), (config.cachedir, 0o755), (config.sock_dir, 0o755)):
        prepare_folder(folder, mode, account, follow_link=True)
    if config.pki_dir.stat().st_mode & stat.S_IRWXO:
        _log.warn("{folder} is open to every user; it should have mode 0700", folder=config.pki_dir)


def prepare_keys(config: Config, account: Account | None) -> None:
    """Scripts take an open port for the sign that they may read `master.pub` and put keys in place."""
    if config.cluster.database:
        from tmaster.storage.postgres.moving import fetch_first_copy

        with acting_as(account):
            fetch_first_copy(config)
        return
    with acting_as(account):
        make_missing_master_keys(config.process, config.keys)
        FileKeyStore(config.process.pki_dir, config.process.state_dir).prepare()


def _hand_over(descriptor: int, account: Account, level: int) -> None:
    """Closes the descriptor. Root works here in a tree that the account can change, so no link is ever followed."""
    try:
        status = os.fstat(descriptor)
        is_folder, foreign = stat.S_ISDIR(status.st_mode), status.st_uid != account.uid
        if is_folder and (foreign or level < _ALWAYS_SEARCHED_LEVELS):
            for name in os.listdir(descriptor):
                with contextlib.suppress(FileNotFoundError):
                    _hand_over(_open_entry(name, descriptor), account, level + 1)
        # Last, so that a start that is cut short here goes on next time.
        if foreign and (is_folder or (status.st_nlink == 1 and not stat.S_ISLNK(status.st_mode))):
            os.chown(f"/proc/self/fd/{descriptor}", account.uid, account.gid)
    finally:
        os.close(descriptor)


def _open_entry(name: str, folder: int) -> int:
    try:
        return os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
    except NotADirectoryError:
        return os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)


class PidFile:
    """Salt's `pidfile`, for the site's own scripts. The ports, not this file, keep a second master out."""

    def __init__(self, path: Path | None) -> None:
        """None where twistd writes the same file."""
        self._path = path
        self._descriptor: int | None = None

    def write(self) -> None:
        if self._path is None:
            return
        try:
            make_folder(self._path.parent, 0o755)
            write_atomically(self._path, str(os.getpid()).encode(), mode=0o644)
            self._descriptor = os.open(self._path, os.O_WRONLY | os.O_NOFOLLOW)
        except OSError as error:
            _log.warn("pidfile: cannot write {path}: {reason}", path=self._path, reason=error.strerror)

    def remove(self) -> None:
        if self._path is None or self._descriptor is None:
            return
        # Where only root may remove the file, leave it empty: the id will soon be another process's.
        os.ftruncate(self._descriptor, 0)
        os.close(self._descriptor)
        self._descriptor = None
        with contextlib.suppress(OSError):
            self._path.unlink()
