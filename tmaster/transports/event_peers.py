"""Who is at the other end of an event socket.

A listener sends nothing, and yet what it can read depends on its patch release. So we find its process, the Python
environment which that runs in, and the Salt installed there. All of it may fail, and then the host's Salt decides.
"""

import contextlib
import fcntl
import glob
import os
import re
import shutil
import socket
import struct
import termios
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from tmaster.sansio.wire.events import EventFraming

Release = tuple[int, int]

_PACKAGES = re.compile(rb" (/[^\n]*?/(?:site|dist)-packages)/")
_METADATA = re.compile(r"salt-(\d{4})(?:\.(\d+))?.*\.(?:dist|egg)-info")
_ONEDIR = "/opt/saltstack/salt"
# These wait for events rather than poll, and would pass fillers on to people and to upper masters.
_NEVER_POLLS = (b"salt-syndic", b"state.event")

# From <linux/sock_diag.h> and <linux/inet_diag.h>.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _REQUEST = 4, 20, 1
_DIAG_QUEUE_UID_AND_INODE = struct.Struct("=72xI4xII")


@dataclass(frozen=True, slots=True)
class Needs:
    framing: EventFraming
    filler: bool
    trusted: bool = False  # It could read the master's own key anyway, and does not exist to pass events on.


def needs_of(connection: socket.socket) -> Needs:
    """Blocks, as it reads /proc."""
    pid = _pid_of(connection)
    command = _read(f"/proc/{pid}/cmdline")
    release = _release_in(_packages_of(pid, command)) or _release_in(_packages_of_host())
    trusted = _uid_of(connection) in (0, os.geteuid()) and not any(name in command for name in _NEVER_POLLS)
    return replace(needs_of_release(release, command), trusted=trusted)


def needs_of_release(release: Release | None, command: bytes = b"") -> Needs:
    prefixed = release is not None and (3006, 26) <= release < (3007, 0)
    may_stall = release is None or release[0] == 3007
    return Needs(
        EventFraming.PREFIXED if prefixed else EventFraming.BARE,
        may_stall and not any(name in command for name in _NEVER_POLLS),
    )


def has_unread(connection: socket.socket) -> bool:
    """Whether the kernel still holds something that we sent."""
    with contextlib.suppress(OSError):
        if struct.unpack("i", fcntl.ioctl(connection, termios.TIOCOUTQ, bytes(4)))[0]:
            return True
        return connection.family != socket.AF_UNIX and _far_end(connection)[0] > 0
    return False


def _uid_of(connection: socket.socket) -> int | None:
    with contextlib.suppress(OSError):
        if connection.family == socket.AF_UNIX:
            return _credentials_of(connection)[1]
        _, uid, inode = _far_end(connection)
        return uid if inode else None  # A socket that its process has closed counts as root's.
    return None


def _credentials_of(connection: socket.socket) -> tuple[int, int]:
    """The pid and the uid."""
    pid, uid, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return pid, uid


def _pid_of(connection: socket.socket) -> int:
    """0 if it cannot be told."""
    with contextlib.suppress(OSError):
        if connection.family == socket.AF_UNIX:
            return _credentials_of(connection)[0]
        wanted = f"socket:[{_far_end(connection)[2]}]"
        # A tool is most likely among the newest processes.
        for pid in sorted((int(name) for name in os.listdir("/proc") if name.isdecimal()), reverse=True):
            if wanted in _descriptors_of(pid):
                return pid
    return 0


def _descriptors_of(pid: int) -> Iterator[str]:
    with contextlib.suppress(OSError):
        for name in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(FileNotFoundError):
                yield os.readlink(f"/proc/{pid}/fd/{name}")


def _far_end(connection: socket.socket) -> tuple[int, int, int]:
    """The unread bytes, the owner and the inode of the other socket of a loopback connection."""
    family, theirs, ours = connection.family, connection.getpeername(), connection.getsockname()
    addresses = (socket.inet_pton(family, end[0]) for end in (theirs, ours))
    query = struct.pack("=BBxxi", family, socket.IPPROTO_TCP, -1)
    query += struct.pack("!HH16s16sIq", theirs[1], ours[1], *addresses, 0, -1)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(struct.pack("=IHHII", 16 + len(query), _SOCK_DIAG_BY_FAMILY, _REQUEST, 0, 0) + query)
        reply = kernel.recv(1024, socket.MSG_DONTWAIT)
    if struct.unpack_from("=H", reply, 4)[0] != _SOCK_DIAG_BY_FAMILY:
        raise OSError("the kernel does not know the other end")
    unread, uid, inode = _DIAG_QUEUE_UID_AND_INODE.unpack_from(reply)
    return unread, uid, inode


def _packages_of(pid: int, command: bytes) -> Iterator[str]:
    yield from map(os.fsdecode, dict.fromkeys(_PACKAGES.findall(_read(f"/proc/{pid}/maps"))))
    # Another user's maps are closed to us, but the command line is not.
    yield from _packages_beside(os.fsdecode(re.split(rb"[\0 ]", command)[0]))


def _packages_of_host() -> Iterator[str]:
    if tool := shutil.which("salt"):
        yield from _packages_beside(os.path.realpath(tool))
    yield from _packages_beside(f"{_ONEDIR}/bin/python3")


def _packages_beside(program: str) -> list[str]:
    if not os.path.isabs(program):
        return []
    prefix = glob.escape(os.path.dirname(os.path.dirname(program)))
    return glob.glob(f"{prefix}/lib*/python3*/*-packages")


def _release_in(folders: Iterable[str]) -> Release | None:
    for folder in folders:
        with contextlib.suppress(OSError):
            for name in os.listdir(folder):
                if match := _METADATA.fullmatch(name):
                    return int(match[1]), int(match[2] or 0)
    return None


def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError:
        return b""
