"""The folders and files of Salt's `local_cache`, and how to read them."""

import contextlib
import hashlib
import os
import stat
from collections.abc import Callable, Sequence, Set
from pathlib import Path
from typing import Any

from tmaster.errors import BadMessage
from tmaster.sansio.wire.codec import unpack
from tmaster.sansio.wire.fields import Load
from tmaster.sansio.wire.names import is_minion_id
from tmaster.storage.jobs import StoredJob, names_in, with_packed_return

JID = "jid"
LOAD = ".load.p"
MINIONS = ".minions.p"
ENDTIME = "endtime"
NOCACHE = "nocache"
RETURN = "return.p"
OUT = "out.p"
SYNDIC_RECORD = b"recorded by tmaster\n"  # salt-master leaves its own empty.
# Before the id of a minion whose folder would collide with a file of its job. Stock tools pass over hidden names.
COLLIDING = ".minion."


class JobLayout:
    def __init__(self, root: Path, hash_type: str, on_damage: Callable[[str], object] = lambda path: None) -> None:
        self.root = root
        self._on_damage = on_damage
        self._hash_type = hash_type

    def folder(self, jid: str) -> str:
        digest = hashlib.new(self._hash_type, jid.encode(errors="replace"), usedforsecurity=False).hexdigest()
        return f"{self.root}/{digest[:2]}/{digest[2:]}"

    def summary(self, jid: str) -> StoredJob | None:
        folder = self.folder(jid)
        load = read_load(folder)
        if load is None:
            self._note_if_damaged(f"{folder}/{LOAD}", read_load)
            return None
        endtime = read_bytes(f"{folder}/{ENDTIME}") or b""
        return StoredJob(jid, load, [], endtime.decode(errors="replace").strip())

    def job(self, jid: str) -> StoredJob | None:
        job = self.summary(jid)
        if job is not None:
            folder = self.folder(jid)
            lists = [name for name in entries(folder) if name.startswith(".minions.") and name.endswith(".p")]
            job.minions.extend(sorted({minion for name in lists for minion in read_minions(f"{folder}/{name}")}))
        return job

    def returned(self, jid: str) -> dict[str, int]:
        folder, sizes = self.folder(jid), {}
        for name in entries(folder):
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                sizes[name.removeprefix(COLLIDING)] = os.stat(f"{folder}/{name}/{RETURN}").st_size
        return {minion: sizes[minion] for minion in sorted(sizes) if not minion.startswith(".")}

    def returns(
        self, jid: str, minions: Sequence[str] | None = None, read: Callable[[str], Load | None] | None = None
    ) -> dict[str, Load]:
        folder = self.folder(jid)
        found = {}
        ids = filter(is_minion_id, minions or ())
        for name in entries(folder) if minions is None else [each for id in ids for each in (id, COLLIDING + id)]:
            if (minion := name.removeprefix(COLLIDING)).startswith("."):
                continue
            if (result := (read or read_result)(f"{folder}/{name}")) is None:
                self._note_if_damaged(f"{folder}/{name}/{RETURN}", read_result)
                continue
            if isinstance(out := read_packed(f"{folder}/{name}/{OUT}"), str):
                result["out"] = out
            found[minion] = result
        return dict(sorted(found.items()))

    def _note_if_damaged(self, path: str, read: Callable[[str], object]) -> None:
        """It is read again, since it may have been written just now."""
        if os.path.isfile(path) and read(os.path.dirname(path)) is None:
            self._on_damage(path)


def entries(folder: Path | str) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def read_bytes(path: str) -> bytes | None:
    """None for what is absent or no regular file. A fault of the system is an OSError."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except (FileNotFoundError, NotADirectoryError):
        return None
    try:
        status = os.fstat(descriptor)
        # These files are replaced whole, so one read will do. The index reads one for each job.
        return os.read(descriptor, status.st_size) if stat.S_ISREG(status.st_mode) else None
    finally:
        os.close(descriptor)


def read_packed(path: str) -> Any:
    """None also for a damaged file, such as a power cut leaves."""
    content = read_bytes(path)
    try:
        return unpack(content) if content else None
    except BadMessage:
        return None


def read_load(folder: str) -> Load | None:
    load = read_packed(f"{folder}/{LOAD}")
    return load if isinstance(load, dict) and isinstance(load.get("jid"), str) else None


def read_minions(path: str) -> tuple[str, ...]:
    return names_in(read_packed(path))


def read_result(minion_folder: str) -> Load | None:
    result = read_packed(f"{minion_folder}/{RETURN}")
    return result if isinstance(result, dict) and "return" in result else None


def read_packed_result(minion_folder: str) -> Load | None:
    try:
        return with_packed_return(read_bytes(f"{minion_folder}/{RETURN}") or b"")
    except BadMessage:
        return None


def read_syndics(folder: Path, *, without: Set[str]) -> dict[str, bool]:
    """The ids that the folder records as syndics, each with whether the record is ours. It removes those `without`."""
    found = {}
    for path in folder.glob("[!.]*"):
        if path.name in without:
            path.unlink(missing_ok=True)
        else:
            found[path.name] = read_bytes(str(path)) == SYNDIC_RECORD
    return found
