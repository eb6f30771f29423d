"""A private copy of a master's keys and caches, on which tmaster and Salt can compile while that master runs."""

import contextlib
import fnmatch
import os
import shutil
from pathlib import Path
from typing import Any

import yaml

from tmaster.config.loader import load_config
from tmaster.config.mistakes import OURS, our_groups
from tmaster.config.model import Config, declared_options
from tmaster.config.sources import Sources
from tmaster.errors import StorageError

# Large, or of no use to a pillar, or a lock that the running master holds.
_LEFT_OUT = (
    *("jobs", "proc", "files", "file_lists", "roots", "tokens", "sessions", "syndics", "publish_auth", "pillar_cache"),
    *("vault", ".*", "minions/*/files", "*.lk", "*/__pycache__"),
)
_OWN_KEPT = ("tmaster/minions", "tmaster/git")


def copy_master(config: Config, scratch: Path) -> Config:
    """The configuration of the copy. Salt's code reads it from its file, so nothing leads back to the originals."""
    process = config.process
    places = {name: scratch / name for name in ("pki_dir", "cachedir", "extension_modules")}
    _copy(process.pki_dir, places["pki_dir"], ())
    _copy(process.cachedir, places["cachedir"], (*_LEFT_OUT, "tmaster"))
    for name in _OWN_KEPT:
        _copy(process.cachedir / name, places["cachedir"] / name, ())
    _copy(config.workers.extension_modules, places["extension_modules"], ("*/__pycache__",))

    sources = Sources(groups=our_groups(declared_options()))
    sources.read(Path(str(config.source)))
    values: dict[str, Any] = {name: value for name, value in sources.values.items() if name not in ("include", "user")}
    places |= {name: scratch / name for name in ("sock_dir", "pidfile", "log_file", "key_logfile")}
    values |= {name: str(path) for name, path in places.items()}
    values |= {"sqlite_queue_dir": str(places["cachedir"] / "queues"), "root_dir": "/", "default_include": ""}
    values |= {"id": process.id, "config_dir": config.opts["config_dir"], "ipc_mode": "ipc"}
    # A runner that a template calls must store no job outside the copy.
    values |= {"master_job_cache": "local_cache", "ext_job_cache": "", "event_return": ""}
    if config.cluster.database and not any(places["pki_dir"].glob("minions/*")):
        _fetch_fleet(_written(values, scratch))
    ours = values.get(OURS) or {}
    values[OURS] = {
        name: value for name, value in ours.items() if name not in ("database", "database_passphrase", "web")
    }
    return _written(values, scratch)


def _written(values: dict[str, Any], scratch: Path) -> Config:
    (scratch / "master").write_text(yaml.safe_dump(values, sort_keys=False))
    return load_config(scratch / "master")


def _fetch_fleet(config: Config) -> None:
    """A master of a cluster keeps the fleet's data in its files too. This host has never been one."""
    from tmaster.storage.postgres.moving import export_fleet

    export_fleet(config)


def _copy(source: Path, destination: Path, left_out: tuple[str, ...]) -> None:
    def ignored(folder: str, names: list[str]) -> list[str]:
        inner = os.path.relpath(folder, source)
        paths = {name: os.path.normpath(f"{inner}/{name}") for name in names}
        return [name for name, path in paths.items() if any(fnmatch.fnmatchcase(path, glob) for glob in left_out)]

    def copy_file(path: str, copy: str) -> None:
        with contextlib.suppress(FileNotFoundError):  # The master is at work.
            if os.path.isfile(path):
                shutil.copy2(path, copy)

    destination.mkdir(0o700, parents=True, exist_ok=True)
    if not os.path.lexists(source):
        return
    try:
        # Links are followed, or a write would go through them.
        shutil.copytree(source, destination, ignore=ignored, copy_function=copy_file, dirs_exist_ok=True)
    except shutil.Error as error:
        if lasting := [why for path, _, why in error.args[0] if os.path.exists(path)]:
            raise StorageError(f"cannot copy {source}: {lasting[0]}") from None
