"""The file server and git pillar's repositories."""

import importlib.util
import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from twisted.logger import Logger

from tmaster.commands.requests.files import FileCommands
from tmaster.config.files import NATIVE_BACKENDS, SALTS_BACKENDS
from tmaster.config.installed_salt import find_salt
from tmaster.config.model import Config
from tmaster.content.fileserver.blobs import Blobs
from tmaster.content.fileserver.disk import FolderReader, ReadingThreads
from tmaster.content.fileserver.downloads import Downloads
from tmaster.content.fileserver.gitfs import GitFs
from tmaster.content.fileserver.minionfs import MinionFs
from tmaster.content.fileserver.policy import Policy
from tmaster.content.fileserver.quota import Quota
from tmaster.content.fileserver.roots import Roots
from tmaster.content.fileserver.salt_backend import SaltBackend
from tmaster.content.fileserver.server import FileServer, FileserverBackend
from tmaster.content.fileserver.triggers import UpdateTriggers
from tmaster.content.fileserver.uploads import Uploads
from tmaster.content.fileserver.witness import Mounts
from tmaster.content.git.mirrors import GitMirrors
from tmaster.content.git.pillar import GitPillar
from tmaster.content.git.salt_copies import SaltCopies
from tmaster.errors import ConfigError, Problem
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.service import OrderedService
from tmaster.runtime.tasks import Chore
from tmaster.runtime.watcher import Watcher

from .base import Area, Base
from .workers import FilePools

_ABANDONED_DOWNLOAD_SECONDS = 120
_log = Logger()


@dataclass(kw_only=True)
class FilesArea(Area):
    server: FileServer
    git_pillar: GitPillar


def build_files(base: Base) -> FilesArea:
    config, log = base.config, ThrottledLog(base.reactor, _log)
    check_files(config)
    hash_type, pushed = config.process.hash_type, config.process.cachedir / "minions"

    watcher = Watcher(base.reactor, "file-watcher")
    mounts = Mounts()
    disk = FolderReader(watcher, base.reactor, ReadingThreads(mounts, base.disk, base.slow), mounts, hash_type, log)
    roots = Roots(config.files, _policy(config), disk, base.events)
    minionfs = MinionFs(config.files, pushed, disk)
    pools = FilePools(base)
    gitfs, git_pillar, blobs, git_service = _build_git(base, pools)
    salts = [name for name in config.files.fileserver_backend if name not in NATIVE_BACKENDS]
    backends: dict[str, FileserverBackend] = {"roots": roots, "gitfs": gitfs, "minionfs": minionfs}
    backends |= {name: SaltBackend(name, pools.helpers, blobs, log) for name in salts if pools.helpers}
    server = FileServer(_enabled(backends, config), base.disk)

    lists = config.process.cachedir / "file_lists"
    triggers = UpdateTriggers(server, gitfs, git_pillar, lists, base.disk, base.events, base.reactor, base.tasks)
    downloads = Downloads(server)
    base.metrics.gauge("file_downloads", "Downloads under way.", lambda: len(downloads))
    uploads = Uploads(config.files, pushed, Quota(base.reactor, base.disk), base.disk, minionfs.invalidate)
    commands = FileCommands(
        config.files, config.opts, hash_type, server, downloads, uploads, base.disk, base.metrics, log
    )

    def reload(new: Config) -> None:
        roots.reconfigure(new.files, _policy(new))
        minionfs.reconfigure(new.files)
        gitfs.reconfigure(new.files, new.git)
        git_pillar.reconfigure(new.git)
        server.enable(_enabled(backends, new))
        uploads.reconfigure(new.files)
        commands.reconfigure(new.files, new.opts)

    return FilesArea(
        server=server,
        git_pillar=git_pillar,
        services=[
            watcher,
            git_service,
            triggers,
            downloads,
        ],
        chores=[
            Chore("file-rescan", config.files.roots_update_interval, lambda now: server.update(["roots", "minionfs"])),
            *(
                Chore(name, float(config.opts.get(f"{name}_update_interval") or 60), partial(_update, backends[name]))
                for name in salts
            ),
            Chore("file-downloads", _ABANDONED_DOWNLOAD_SECONDS, downloads.sweep),
        ],
        minion_commands=commands.table(),
        reloaders=[pools.reconfigure, reload],
    )


def _enabled(backends: dict[str, FileserverBackend], config: Config) -> dict[str, FileserverBackend]:
    if new := set(config.files.fileserver_backend) - backends.keys():
        _log.warn("the back end {name} is served only after a restart", name=min(new))
    return {name: backends[name] for name in config.files.fileserver_backend if name in backends}


async def _update(backend: FileserverBackend, now: float) -> None:
    await backend.update()


def check_files(config: Config) -> None:
    """Raises ConfigError if this installation cannot serve that configuration."""
    uses_gitfs = "gitfs" in config.files.fileserver_backend and config.git.gitfs_remotes
    if (uses_gitfs or config.git.git_pillar_entries) and not importlib.util.find_spec("pygit2"):
        raise ConfigError([Problem("gitfs and git pillar need pygit2: install tmaster[git]")])
    parents = (config.workers.extension_modules, *config.workers.module_dirs)
    folders = [
        *config.files.fileserver_dirs,
        *(one / name for one in parents for name in ("fileserver", "_fileserver")),
    ]
    for name in (name for name in config.files.fileserver_backend if name not in NATIVE_BACKENDS):
        if name not in SALTS_BACKENDS and not any((folder / f"{name}.py").exists() for folder in folders):
            known = ", ".join((*NATIVE_BACKENDS, *SALTS_BACKENDS))
            raise ConfigError([Problem(f"fileserver_backend: {name!r} is none of {known}, nor a custom module")])
        if why_no_salt := find_salt(config.workers)[1]:
            raise ConfigError([Problem(f"fileserver_backend: {name} needs Salt, but {why_no_salt}")])
    for remote in config.git.with_depth():
        _log.warn("`depth` is not honoured for {remote!r}: its whole history is fetched", remote=remote)


def _build_git(base: Base, pools: FilePools) -> tuple[GitFs, GitPillar, Blobs, OrderedService]:
    config, folder, fetchers = base.config, base.config.process.state_dir / "git", pools.fetchers

    def mirrors(name: str, salts_name: str) -> GitMirrors:
        salts = config.process.cachedir / salts_name
        copies = SaltCopies(salts, pools.helpers, base.disk, base.reactor, base.tasks) if pools.helpers else None
        return GitMirrors(folder / name, fetchers, copies, base.disk, base.reactor, base.tasks, base.metrics)

    for_files, for_pillar = mirrors("files", "gitfs"), mirrors("pillar", "git_pillar")
    blobs = Blobs(folder / "blobs", config.process.hash_type, base.disk, fetchers)
    base.metrics.gauge(
        "git_failing_remotes", "Remotes whose latest fetch failed.", lambda: for_files.failing() + for_pillar.failing()
    )
    service = OrderedService("git", fetchers, *filter(None, [pools.helpers]), blobs, for_files, for_pillar)
    gitfs = GitFs(config.files, config.git, for_files, blobs, base.disk, base.events)
    return gitfs, GitPillar(config.git, for_pillar, base.disk), blobs, service


def _policy(config: Config) -> Policy:
    private = [config.process.pki_dir, config.process.state_dir, Path("/proc"), *config.files_read]
    if config.source:
        private.append(config.source.parent / "master.d")  # Also what has been put there since.
    if keyring := config.opts.get("gpg_keydir") or (config.source and config.source.parent / "gpgkeys"):
        private.append(Path(str(keyring)))
    remotes = [*config.git.file_remotes(), *(each for group in config.git.pillar_remotes().values() for each in group)]
    private += [Path(remote.source.privkey) for remote in remotes if remote.source.privkey]
    return Policy(config.files, dict.fromkeys(map(os.path.abspath, private)), [str(config.process.cachedir)])
