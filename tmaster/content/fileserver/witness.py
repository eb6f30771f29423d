"""Proof that something read from disk is still current: the paths that it rests on, and what `stat` said of them.

A `stat` of a local path that was just visited takes a microsecond or two, so the reactor may check a few witnesses
itself. One on a network file system can hang, and is left to a thread.
"""

import errno
import os
import time
from collections.abc import Iterable
from stat import S_IFMT
from typing import NamedTuple

# File times advance in ticks. A change within the tick in which we looked would leave no trace.
_TICK_NANOSECONDS = 30_000_000
_WHOLE_SECONDS_TICK_NANOSECONDS = 2_000_000_000
_SHARED_FILE_SYSTEMS = ("nfs", "cifs", "smb", "fuse", "9p", "virtiofs", "vboxsf", "ceph", "lustre", "gfs2", "ocfs2")
# Unlike an I/O error or a lack of descriptors, these are an answer.
ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.EACCES)

Signature = tuple[int, ...]
_MISSING: Signature = ()
_UNSETTLED: Signature = (-1,)


class Witness(NamedTuple):
    path: str
    signature: Signature
    identity_only: bool = False  # It matters which file the path leads to, not what is in it.

    @classmethod
    def of(cls, path: str, status: os.stat_result | None, *, identity_only: bool = False) -> "Witness":
        """Take `status` before reading whatever it vouches for."""
        if status is not None and not identity_only and _is_recent(status):
            return cls(path, _UNSETTLED)
        return cls(path, _signature(status, identity_only), identity_only)

    @property
    def settled(self) -> bool:
        return self.signature != _UNSETTLED


def status_of(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError as error:
        if error.errno in ABSENT:
            return None
        raise


def all_hold(witnesses: Iterable[Witness]) -> bool:
    try:
        for path, signature, identity_only in witnesses:
            if _signature(status_of(path), identity_only) != signature:
                return False
    except OSError:
        return False
    return True


def _signature(status: os.stat_result | None, identity_only: bool) -> Signature:
    if status is None:
        return _MISSING
    if identity_only:
        return status.st_dev, status.st_ino, S_IFMT(status.st_mode)
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _is_recent(status: os.stat_result) -> bool:
    tick = _TICK_NANOSECONDS if status.st_ctime_ns % 1_000_000_000 else _WHOLE_SECONDS_TICK_NANOSECONDS
    return abs(time.time_ns() - status.st_ctime_ns) < tick


class Mounts:
    """Tells local file systems from those that another machine can change unseen. Its methods block."""

    def __init__(self, table: str = "/proc/self/mountinfo") -> None:
        self._table = table
        self._local: dict[int, bool] = {}
        self.any_shared = False

    def forget(self) -> None:
        """Device numbers are reused after an unmount."""
        self._local = {}

    def are_local(self, witnesses: Iterable[Witness]) -> bool:
        return all(self._is_local(_device(witness)) for witness in witnesses)

    def _is_local(self, device: int) -> bool:
        local = self._local.get(device)
        if local is None:
            local = self._local[device] = not self._kind(device).startswith(_SHARED_FILE_SYSTEMS)
            self.any_shared |= not local
        return local

    def _kind(self, device: int) -> str:
        try:
            with open(self._table, errors="replace") as table:
                for line in table:
                    if line.split()[2] == f"{os.major(device)}:{os.minor(device)}":
                        return line.partition(" - ")[2]
        except FileNotFoundError:
            pass
        return ""  # Subvolumes and overlays have numbers that the table does not show.


def _device(witness: Witness) -> int:
    if len(witness.signature) > 1:
        return witness.signature[0]
    path = os.path.realpath(witness.path)
    while (status := status_of(path)) is None:
        path = os.path.dirname(path)
    return status.st_dev
