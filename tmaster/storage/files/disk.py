"""The ways in which the master touches files."""

import glob
import os
import stat
from collections.abc import Iterable
from pathlib import Path

from tmaster.errors import BadMessage, LimitExceeded


def confine(root: Path | str, relative: str, *, follow_links: bool = True) -> Path:
    """`relative` below `root`, or BadMessage. Without `follow_links` only the name is judged, not where it leads."""
    if "\0" in relative or relative.startswith("/") or ".." in relative.split("/"):
        raise BadMessage(f"the path {relative[:200]!r} leaves its folder")
    joined = Path(root, relative)
    if follow_links and not Path(os.path.realpath(joined)).is_relative_to(os.path.realpath(root)):
        raise BadMessage(f"the path {relative[:200]!r} leaves its folder through a link")
    return joined


def expand_roots(roots: Iterable[str]) -> list[str]:
    """Each of `file_roots` and `pillar_roots` may be a glob. One that is not stays, whether it exists or not."""
    return [folder for root in roots for folder in (sorted(glob.glob(root)) if glob.has_magic(root) else [root])]


def open_regular(path: Path | str, *, follow_links: bool = True) -> int:
    """A descriptor for reading. Anything but a regular file is an OSError, and a FIFO does not block."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY | (0 if follow_links else os.O_NOFOLLOW))
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(f"{os.fspath(path)!r} is not a regular file")
    return descriptor


def read_regular(path: Path | str, limit: int, *, follow_links: bool = True) -> bytes:
    with open(open_regular(path, follow_links=follow_links), "rb", buffering=0) as file:
        if os.fstat(file.fileno()).st_size > limit:
            raise LimitExceeded(f"{os.fspath(path)!r} is larger than {limit} bytes")
        return file.readall()


def write_atomically(
    path: Path | str, content: bytes, *, mode: int = 0o600, sync: bool = False, via: Path | str | None = None
) -> None:
    """Readers see the old content or the new, and a link at `path` is replaced, not followed.

    `via` is the folder for the temporary file, where a stray entry beside `path` would mislead stock tools.
    """
    folder = os.path.dirname(path)
    temporary = os.path.join(via or folder, f".tmp-{os.urandom(8).hex()}")
    descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        try:
            if mode != 0o600:
                os.fchmod(descriptor, mode)
            write_all(descriptor, content)
            if sync:
                os.fsync(descriptor)
        finally:
            os.close(descriptor)
        os.replace(temporary, path)
    except OSError:
        os.unlink(temporary)
        raise
    if sync:
        sync_folder(folder)


def write_all(descriptor: int, content: bytes) -> None:
    written = os.write(descriptor, content)
    while written < len(content):
        written += os.write(descriptor, memoryview(content)[written:])


def sync_folder(folder: Path | str) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(folder: Path, mode: int) -> None:
    """Gives a new folder that mode, and new parents 0755, whatever the umask. An existing one is left as it is."""
    if folder.is_dir():
        return
    make_folder(folder.parent, 0o755)
    try:
        folder.mkdir(mode)
    except FileExistsError:
        if not folder.is_dir():
            raise
    else:
        folder.chmod(mode)


def changed_at(path: Path) -> float | None:
    try:
        return path.stat().st_ctime
    except FileNotFoundError:
        return None
