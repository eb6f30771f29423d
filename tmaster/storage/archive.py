"""A backup's format: a tar file in gzip, whose checksum covers all of it.

Its members are regular files below `pki/`, `cache/` and `audit/`. The last is `MANIFEST`, which counts the others.
"""

import contextlib
import gzip
import io
import json
import tarfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

from tmaster.errors import StorageError

FORMAT = 1
SECTIONS = ("pki", "cache", "audit")
_MANIFEST = "MANIFEST"
_MAX_MANIFEST_BYTES = 65536


class Member(NamedTuple):
    section: str
    name: str
    mode: int
    modified: float
    size: int
    content: IO[bytes]


def write_archive(
    file: IO[bytes], members: Iterator[Member], about: Mapping[str, Any], on_file: Callable[[], object]
) -> None:
    counts = Counter[str]()
    with gzip.GzipFile("", "wb", 3, file) as packed, tarfile.open(fileobj=packed, mode="w|") as tar:
        for member in members:
            _add(tar, f"{member.section}/{member.name}", member)
            counts[member.section] += 1
            on_file()
        manifest = json.dumps({**about, "format": FORMAT, "files": counts}).encode()
        _add(tar, _MANIFEST, Member("", "", 0o600, 0, len(manifest), io.BytesIO(manifest)))


class ArchiveReader:
    """The members are only known to be sound once the last has been read, and then `manifest` is set."""

    def __init__(self, file: IO[bytes], path: Path) -> None:
        self._file = file
        self._path = path
        self.manifest: dict[str, Any] = {}

    def verify(self) -> dict[str, Any]:
        for _ in self.members():
            pass
        return self.manifest

    def members(self) -> Iterator[Member]:
        self._file.seek(0)
        counts, manifest = Counter[str](), None
        with self._reading(), gzip.GzipFile("", "rb", fileobj=self._file) as packed:
            with tarfile.open(fileobj=packed, mode="r|") as tar:
                while entry := tar.next():
                    _forget_members(tar)
                    section, _, name = entry.name.partition("/")
                    if manifest is not None or not entry.isreg() or (content := tar.extractfile(entry)) is None:
                        raise ValueError(f"{entry.name!r:.100} has no place in it")
                    if entry.name == _MANIFEST:
                        manifest = dict(json.loads(content.read(_MAX_MANIFEST_BYTES)))
                    elif section not in SECTIONS or {"", ".", ".."} & set(name.split("/")):
                        raise ValueError(f"{entry.name!r:.100} has no place in it")
                    else:
                        counts[section] += 1
                        yield Member(section, name, entry.mode & 0o755, entry.mtime, entry.size, content)
            while packed.read(1 << 20):  # The checksum is at the very end.
                pass
            if manifest and manifest.get("format") != FORMAT:
                raise StorageError(f"{self._path} is from a newer tmaster")
            if manifest is None or manifest.get("files") != counts:
                raise ValueError("its files are not those that its manifest counts")
        self.manifest = manifest

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValueError, TypeError) as error:
            raise StorageError(f"{self._path} is damaged, or no backup of tmaster: {error}") from None


def _add(tar: tarfile.TarFile, name: str, member: Member) -> None:
    entry = tarfile.TarInfo(name)
    entry.mode, entry.mtime, entry.size = member.mode, member.modified, member.size
    tar.addfile(entry, member.content)
    _forget_members(tar)


def _forget_members(tar: tarfile.TarFile) -> None:
    """A job cache has millions."""
    vars(tar)["members"].clear()
