"""Puts a backup into empty folders, and from there into an unused database."""

import contextlib
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tmaster.app.accounts import account_to_become, acting_as
from tmaster.app.daemon.process import prepare_folder
from tmaster.config.access import BESIDE_THE_LOG
from tmaster.config.model import Config
from tmaster.errors import StorageError
from tmaster.storage.archive import ArchiveReader, Member
from tmaster.storage.files.disk import make_folder
from tmaster.storage.files.journal import sync_file_system

_STAGE = ".restoring"
_UNFINISHED = ("tmaster/held/", "tmaster/runs/open/", "batch_active.p")


def restore(config: Config, path: Path, on_file: Callable[[], object], *, resume: bool) -> dict[str, Any]:
    """Gives the manifest, and how many `unfinished` files it has. They may have run since, so they need `resume`."""
    account, process = account_to_become(config.process.user), config.process
    folders = {"audit": _audit_folder(config), "cache": process.cachedir, "pki": process.pki_dir}
    with path.open("rb") as file:
        archive = ArchiveReader(file, path)
        manifest = archive.verify()
        for folder in (process.pki_dir, process.cachedir):
            _require_empty(folder)
        if config.cluster.database:
            from tmaster.storage.postgres.moving import require_unused

            with acting_as(account):
                require_unused(config)
        for section, folder in reversed(folders.items()):  # The audit log's may be inside `pki_dir`.
            prepare_folder(folder, 0o755 if section == "cache" else 0o700, account, follow_link=section != "audit")
        with acting_as(account):
            unfinished = _unpack(archive, folders, on_file, resume=resume)
            if config.cluster.database:
                from tmaster.storage.postgres.moving import import_store

                for _ in import_store(config):
                    pass
    return manifest | {"unfinished": unfinished}


def _audit_folder(config: Config) -> Path:
    """Where the master will go on writing, unless it has begun a log, or shares a folder that the operator chose."""
    log = config.audit_path
    is_ours = config.access.audit_file == BESIDE_THE_LOG
    if log and is_ours and not log.is_relative_to(config.process.cachedir) and not log.exists():
        return log.parent
    return config.process.cachedir / f"audit-restored-{time.strftime('%Y%m%d%H%M%S')}"


def _require_empty(folder: Path) -> None:
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != _STAGE]
        if found := files or [name for name in folders if Path(parent, name).is_symlink()]:
            raise StorageError(f"{folder} is in use: it has {Path(parent, found[0])}. Move it aside first")


def _unpack(archive: ArchiveReader, folders: dict[str, Path], on_file: Callable[[], object], *, resume: bool) -> int:
    stages, unfinished = {section: folder / _STAGE for section, folder in folders.items()}, 0
    try:
        for stage in stages.values():
            shutil.rmtree(stage, ignore_errors=True)
            stage.mkdir(0o700)
        make_folder(stages["cache"] / "tmaster", 0o700)
        for member in archive.members():
            is_unfinished = member.section == "cache" and member.name.startswith(_UNFINISHED)
            unfinished += is_unfinished
            if resume or not is_unfinished:
                _write(stages[member.section], member)
                on_file()
        for section, stage in stages.items():  # The keys come last, so that a master cannot start on half.
            sync_file_system(stage)
            for entry in list(stage.iterdir()):
                if (target := folders[section] / entry.name).is_dir() and not target.is_symlink():
                    shutil.rmtree(target)  # It has only empty folders.
                entry.rename(target)
            sync_file_system(stage)
    finally:
        for stage in stages.values():
            shutil.rmtree(stage, ignore_errors=True)
        with contextlib.suppress(OSError):
            folders["audit"].rmdir()
    return unfinished


def _write(stage: Path, member: Member) -> None:
    path = stage / member.name
    is_private = member.section != "cache" or member.name.startswith(("tmaster/", "tokens/"))
    make_folder(path.parent, 0o700 if is_private else 0o755)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        shutil.copyfileobj(member.content, file)
    path.chmod(member.mode)
    os.utime(path, (member.modified, member.modified))
