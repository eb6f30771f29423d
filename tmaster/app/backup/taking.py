"""What goes into a backup, and how it is read while a master writes.

Keys are read until two passes agree. Every other file is replaced whole or only grows, and the journal, which is read
last, mends a return that was half written. So a backup holds all that was acknowledged when it began.
"""

import contextlib
import glob
import io
import os
import socket
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from tmaster import __version__
from tmaster.app.accounts import account_to_become, acting_as
from tmaster.config.model import Config
from tmaster.errors import StorageError
from tmaster.storage.archive import ArchiveReader, Member, write_archive
from tmaster.storage.files.disk import open_regular, sync_folder
from tmaster.storage.files.master_keys import master_key_name

_MADE_AGAIN = (
    *("gitfs", "git_pillar", "hgfs", "svnfs", "s3cache", "file_lists", "roots", "files", "extmods", "pillar_cache"),
    *("tmaster/git", "tmaster/site", "tmaster/downloads", "tmaster/diagnostics", "tmaster/copied*", ".backup-*"),
    "lost+found",
)
# An old AES key would be known to minions that were removed since, and its serial would go backwards.
_OF_THE_MOMENT = ("tmaster/secrets", "tmaster/unread", "sessions", "proc", ".*_key", ".dfn")
_JOURNAL, _RECORD = "tmaster/journal", "tmaster/record.sqlite"
_NO_KEYS = (".tmaster-copied", ".tmaster-audit")
_KEY_PASSES = 20


def take_backup(config: Config, path: Path, on_file: Callable[[], object]) -> dict[str, Any]:
    """Gives the manifest. The file appears only once it has been read back."""
    if os.path.lexists(path):
        raise StorageError(f"{path} exists already")
    about = {"version": __version__, "host": socket.gethostname(), "at": time.time()}
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.") as draft:
        # With no more than the master's rights, so that a link in its folders gives nothing away.
        with acting_as(account_to_become(config.process.user)), _as_files(config) as files:
            write_archive(draft, _members(files, config.process.pki_dir, config.audit_path), about, on_file)
        draft.flush()
        os.fsync(draft.fileno())
        manifest = ArchiveReader(draft, path).verify()
        os.link(draft.name, path)
    sync_folder(path.parent)
    return manifest


@contextlib.contextmanager
def _as_files(config: Config) -> Iterator[Config]:
    """A cluster's database is exported first, so that an archive fits either store."""
    if config.cluster.database is None:
        yield config
        return
    from tmaster.storage.postgres.moving import export_store

    with tempfile.TemporaryDirectory(dir=config.process.cachedir, prefix=".backup-") as scratch:
        process = replace(config.process, pki_dir=Path(scratch, "pki"), cachedir=Path(scratch, "cache"))
        exported = replace(config, process=process)
        for _ in export_store(exported):
            pass
        yield exported


def _members(config: Config, own_pki_dir: Path, audit: Path | None) -> Iterator[Member]:
    pki_dir, cachedir = config.process.pki_dir, config.process.cachedir
    if not (key := pki_dir / f"{master_key_name(config.process)}.pem").exists():
        raise StorageError(f"there is nothing to back up: {key} does not exist")
    yield from _keys(pki_dir)
    if own_pki_dir != pki_dir:  # The database lacks such files as the key of salt-ssh.
        exported = (*map(glob.escape, os.listdir(pki_dir)), ".tmaster-*", "minions*")
        yield from _read("pki", own_pki_dir, _walk(own_pki_dir, "", exported))
    left_out = (*_MADE_AGAIN, *_OF_THE_MOMENT, _JOURNAL, f"{_RECORD}*", os.path.relpath(pki_dir, cachedir))
    yield from _read("cache", cachedir, _walk(cachedir, "", left_out))
    yield from _read("cache", cachedir, _walk(cachedir, f"{_JOURNAL}/", ()))
    yield from _record(cachedir)
    if audit and not audit.is_relative_to(cachedir) and audit.parent.is_dir():
        names = (name for name in sorted(os.listdir(audit.parent)) if name.startswith(audit.name))
        for member in _read("audit", audit.parent, names):
            yield member._replace(name="audit.jsonl" + member.name.removeprefix(audit.name))


def _keys(pki_dir: Path) -> list[Member]:
    """A key that is accepted during one pass could be in neither folder."""
    names = list(_walk(pki_dir, "", _NO_KEYS))
    for _ in range(_KEY_PASSES):
        members, before = list(_read("pki", pki_dir, iter(names))), names
        if (names := list(_walk(pki_dir, "", _NO_KEYS))) == before:
            return members
    raise StorageError(f"the keys in {pki_dir} keep changing; try again later")


def _walk(root: Path, prefix: str, left_out: tuple[str, ...]) -> Iterator[str]:
    """Backwards, so that a run which ends meanwhile is seen in `open` or else in `ended`."""
    try:
        with os.scandir(root / prefix) as found:
            entries = sorted(found, key=lambda entry: entry.name, reverse=True)
    except FileNotFoundError:
        return
    patterns = [pattern for pattern in left_out if pattern.count("/") == prefix.count("/")]
    for entry in entries:
        name = prefix + entry.name
        if entry.name.startswith(".tmp-") or any(fnmatchcase(name, pattern) for pattern in patterns):
            continue
        if entry.is_dir(follow_symlinks=not prefix):  # Sites move the job cache to another disk with a link.
            yield from _walk(root, f"{name}/", left_out)
        elif entry.is_file():
            yield name


def _read(section: str, root: Path, names: Iterator[str]) -> Iterator[Member]:
    for name in names:
        try:
            descriptor = open_regular(root / name)
        except FileNotFoundError:  # It has expired.
            continue
        with open(descriptor, "rb") as file:
            status, content = os.fstat(descriptor), file.read()
        yield Member(section, name, status.st_mode & 0o777, status.st_mtime, len(content), io.BytesIO(content))


def _record(cachedir: Path) -> Iterator[Member]:
    if not (cachedir / _RECORD).exists():
        return
    with tempfile.TemporaryDirectory(dir=cachedir, prefix=".backup-") as scratch:
        copy = Path(scratch, "record")
        try:
            with contextlib.closing(sqlite3.connect(cachedir / _RECORD)) as live:
                live.execute("VACUUM INTO ?", [str(copy)])
        except sqlite3.Error as error:
            raise StorageError(f"cannot copy {cachedir / _RECORD}: {error}") from None
        with copy.open("rb") as file:
            yield Member("cache", _RECORD, 0o600, time.time(), copy.stat().st_size, file)
