"""The file server and git pillar's repositories."""

import importlib.util
import os
from dataclasses import dataclass
from pathlib import Path

from twisted.logger import Logger

from tmaster.commands.requests.files import FileCommands
from tmaster.config.model import Config
from tmaster.content.fileserver.blobs import Blobs
from tmaster.content.fileserver.cues import UpdateCues
from tmaster.content.fileserver.disk import FolderReader, ReadingThreads
from tmaster.content.fileserver.downloads import Downloads
from tmaster.content.fileserver.gitfs import GitFs
from tmaster.content.fileserver.minionfs import MinionFs
from tmaster.content.fileserver.policy import Policy
from tmaster.content.fileserver.quota import Quota
from tmaster.content.fileserver.roots import Roots
from tmaster.content.fileserver.server import FileServer
from tmaster.content.fileserver.uploads import Uploads
from tmaster.content.fileserver.witness import Mounts
from tmaster.content.git.mirrors import Mirrors
from tmaster.content.git.pillar import GitPillar
from tmaster.content.git.salt_copies import SaltCopies
from tmaster.errors import ConfigError, Problem
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.service import OrderedService
from tmaster.runtime.tasks import Chore
from tmaster.runtime.watcher import Watcher

from .base import Area, Base
from .workers import GitPools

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
    disk = FolderReader(watcher, ReadingThreads(mounts, base.disk, base.slow), mounts, hash_type, log)
    roots = Roots(config.files, _policy(config), disk, base.events)
    minionfs = MinionFs(config.files, pushed, disk)
    pools = GitPools(base)
    gitfs, git_pillar, git_service = _build_git(base, pools)
    backends = config.files.fileserver_backend
    server = FileServer({"roots": roots, "gitfs": gitfs, "minionfs": minionfs}, backends, base.disk)

    cues = UpdateCues(server, gitfs, git_pillar, base.events, base.reactor, base.tasks)
    downloads = Downloads(server)
    base.metrics.gauge("file_downloads", "Downloads under way.", lambda: len(downloads))
    uploads = Uploads(config.files, pushed, Quota(base.reactor, base.disk), base.disk, minionfs.invalidate)
    commands = FileCommands(
        config.files, config.opts, hash_type, server, downloads, uploads, base.disk, base.metrics, log
    )

    def reload(new: Config) -> None:
        roots.configure(new.files, _policy(new))
        minionfs.configure(new.files)
        gitfs.configure(new.files, new.git)
        git_pillar.configure(new.git)
        server.enable(new.files.fileserver_backend)
        uploads.configure(new.files)
        commands.configure(new.files, new.opts)

    return FilesArea(
        server=server,
        git_pillar=git_pillar,
        services=[
            watcher,
            git_service,
            cues,
            downloads,
        ],
        chores=[
            Chore("file-rescan", config.files.roots_update_interval, lambda now: server.update(["-gitfs"])),
            Chore("file-downloads", _ABANDONED_DOWNLOAD_SECONDS, downloads.sweep),
        ],
        minion_commands=commands.table(),
        reloaders=[pools.reconfigure, reload],
    )


def check_files(config: Config) -> None:
    """Raises ConfigError if this installation cannot serve that configuration."""
    uses_gitfs = "gitfs" in config.files.fileserver_backend and config.git.gitfs_remotes
    if (uses_gitfs or config.git.git_pillar_entries) and not importlib.util.find_spec("pygit2"):
        raise ConfigError([Problem("gitfs and git pillar need pygit2: install tmaster[git]")])
    for remote in config.git.with_depth():
        _log.warn("`depth` is not honoured for {remote!r}: its whole history is fetched", remote=remote)


def _build_git(base: Base, pools: GitPools) -> tuple[GitFs, GitPillar, OrderedService]:
    config, folder, fetchers = base.config, base.config.process.state_dir / "git", pools.fetchers

    def mirrors(name: str, salts_name: str) -> Mirrors:
        salts = config.process.cachedir / salts_name
        copies = SaltCopies(salts, pools.helpers, base.disk, base.reactor, base.tasks) if pools.helpers else None
        return Mirrors(folder / name, fetchers, copies, base.disk, base.reactor, base.tasks, base.metrics)

    for_files, for_pillar = mirrors("files", "gitfs"), mirrors("pillar", "git_pillar")
    blobs = Blobs(folder / "blobs", config.process.hash_type, base.disk, fetchers)
    base.metrics.gauge(
        "git_failing_remotes", "Remotes whose latest fetch failed.", lambda: for_files.failing() + for_pillar.failing()
    )
    service = OrderedService("git", fetchers, *filter(None, [pools.helpers]), blobs, for_files, for_pillar)
    gitfs = GitFs(config.files, config.git, for_files, blobs, base.disk, base.events)
    return gitfs, GitPillar(config.git, for_pillar, base.disk), service


def _policy(config: Config) -> Policy:
    private = [config.process.pki_dir, config.process.state_dir, Path("/proc"), *config.files_read]
    if config.source:
        private.append(config.source.parent / "master.d")  # Also what has been put there since.
    if keyring := config.opts.get("gpg_keydir") or (config.source and config.source.parent / "gpgkeys"):
        private.append(Path(str(keyring)))
    remotes = [*config.git.file_remotes(), *(each for group in config.git.pillar_remotes().values() for each in group)]
    private += [Path(remote.source.privkey) for remote in remotes if remote.source.privkey]
    return Policy(config.files, dict.fromkeys(map(os.path.abspath, private)), [str(config.process.cachedir)])
