"""Where custom modules are looked for, and a folder among those that is kept equal to the file server's `_modules`,
`_runners` and the like, as `saltutil.sync_all` would keep it.
"""

import contextlib
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from tmaster.config.workers import WorkersConfig
from tmaster.content.fileserver.file import File
from tmaster.content.fileserver.listing import Listing
from tmaster.content.fileserver.server import FileServer
from tmaster.content.pool import Handler, Workers
from tmaster.errors import TmasterError
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.patience import patiently
from tmaster.runtime.threads import Threads
from tmaster.runtime.turns import Turns
from tmaster.storage.files.disk import confine, make_folder, write_atomically

# Salt syncs no login modules: whoever can change states must not thereby decide who logs in.
SYNCED = ("modules", "pillar", "tops", "renderers", "runners", "wheel", "returners", "engines", "utils")
SYNCED_FOR_SALT = ("states", "sdb", "serializers")
MAX_MODULE_BYTES = 16 * 2**20
RECHECK_SECONDS = 1.0
PATIENCE_SECONDS = 10.0


def module_folders(config: WorkersConfig, synced: Path) -> dict[str, list[str]]:
    """For each kind, in Salt's order. The synced folder comes before `extension_modules`, which may be older."""
    kinds = {
        "module": ("modules", config.module_dirs),
        "pillar": ("pillar", config.pillar_dirs),
        "top": ("tops", config.top_dirs),
        "renderer": ("renderers", config.render_dirs),
        "runner": ("runners", config.runner_dirs),
        "wheel": ("wheel", config.wheel_dirs),
        "returner": ("returners", config.returner_dirs),
        "engine": ("engines", config.engines_dirs),
        "auth": ("auth", config.auth_dirs),
        "log_handler": ("log_handlers", config.log_handlers_dirs),
        "utils": ("utils", config.utils_dirs),
    }
    return {
        kind: [
            str(folder.absolute())
            for folder in (
                *(parent / entry for parent in reversed(config.module_dirs) for entry in (name, f"_{name}")),
                *([synced / name] if name in SYNCED else []),
                config.extension_modules / name,
                *more,
            )
        ]
        for kind, (name, more) in kinds.items()
    }


class ModuleSync:
    """A file of `file_roots` is linked, so that an edit counts with no work here. One from git is copied."""

    def __init__(
        self, clock: IReactorTime, threads: Threads, server: FileServer, folder: Path, config: WorkersConfig
    ) -> None:
        self._clock = clock
        self._threads = threads
        self._server = server
        self._folder = folder
        self._config = config
        self._log = ThrottledLog(clock, Logger())
        self._overdue: Deferred[None] | None = None
        self._lock = Turns(1)
        self._listings: list[Listing] | None = None
        self._checked = self._trusted_seconds = 0.0
        self._versions: dict[str, str] | None = None

    async def refresh(self) -> None:
        """While the file server cannot tell, or waits on a git remote, the last modules stay."""
        if self._overdue is not None:
            return
        work = Deferred.fromCoroutine(self._refresh())
        if not await patiently(self._clock, PATIENCE_SECONDS, work) and self._overdue is None:
            self._log.warn("the file server is slow to answer: custom modules stay as they were meanwhile")
            self._overdue = work
            work.addBoth(self._caught_up)

    def _caught_up(self, result: Any) -> Any:
        self._overdue = None
        return result

    async def _refresh(self) -> None:
        try:
            if not self._is_current([await self._server.listing(env) for env in self._config.saltenvs]):
                async with self._lock:
                    await self._bring_up_to_date()
        except (TmasterError, OSError) as error:
            self._log.error("cannot take custom modules from the file server: {reason}", reason=str(error))

    def _is_current(self, listings: list[Listing]) -> bool:
        """A listing shows names only. Where a link leads may change behind it, and a copy's source may at any time."""
        return listings == self._listings and self._clock.seconds() - self._checked < self._trusted_seconds

    async def _bring_up_to_date(self) -> None:
        listings = [await self._server.listing(env) for env in self._config.saltenvs]
        if self._is_current(listings):
            return
        files: dict[str, File] = {}
        for env, listing in zip(self._config.saltenvs, listings, strict=True):
            for kind in (*SYNCED, *SYNCED_FOR_SALT):
                for path in listing.under(f"_{kind}/").files:
                    if self._is_wanted(kind, path) and (file := await self._server.find(path, env)):
                        files[path.removeprefix("_")] = file
        versions = {name: _link_of(file) or await file.digest() for name, file in files.items()}
        if versions != self._versions:
            known, self._versions = self._versions or {}, None  # In case the writing fails half-way.
            changed = {name: await _content(file) for name, file in files.items() if known.get(name) != versions[name]}
            await self._threads.run(self._write, changed, versions)
        self._listings, self._versions, self._checked = listings, versions, self._clock.seconds()
        self._trusted_seconds = RECHECK_SECONDS if all(map(_link_of, files.values())) else 0

    def _is_wanted(self, kind: str, path: str) -> bool:
        name = path.partition("/")[2].removesuffix(".py").replace("/", ".")
        allowed, denied = self._config.extmod_whitelist, self._config.extmod_blacklist
        return path.endswith(".py") and name in allowed.get(kind, (name,)) and name not in denied.get(kind, ())

    def _write(self, changed: Mapping[str, str | bytes], names: Collection[str]) -> None:
        for parent, _, entries in os.walk(self._folder, topdown=False):
            for path in (Path(parent, entry) for entry in entries):
                if str(path.relative_to(self._folder)) not in names:
                    path.unlink()
            with contextlib.suppress(OSError):  # Unless it is empty.
                os.rmdir(parent)
        for name, content in changed.items():
            path = confine(self._folder, name, follow_links=False)
            make_folder(self._folder.parent, 0o700)
            make_folder(self._folder, 0o700)
            make_folder(path.parent, 0o700)
            if isinstance(content, bytes):
                write_atomically(path, content)
            else:
                link = path.with_name(f".tmp-{os.urandom(8).hex()}")
                link.symlink_to(content)
                link.replace(path)


def _link_of(file: File) -> str:
    return file.location if file.backend == "roots" else ""


async def _content(file: File) -> str | bytes:
    if file.size > MAX_MODULE_BYTES:
        raise TmasterError(f"salt://{file.path} is larger than {MAX_MODULE_BYTES} bytes")
    return _link_of(file) or await file.content.read(0, MAX_MODULE_BYTES)


class SyncingWorkers:
    """Workers that sync the modules before each call, and can give other workers the same settings and handlers."""

    def __init__(self, workers: Workers, sync: ModuleSync | None) -> None:
        self._workers = workers
        self._sync = sync
        self._settings: dict[str, Any] = {}
        self._served: dict[str, Handler] = {}

    def call(self, task: str, payload: Any, **options: Any) -> Deferred[Any]:
        return Deferred.fromCoroutine(self._call(task, payload, options))

    async def _call(self, task: str, payload: Any, options: Mapping[str, Any]) -> Any:
        if self._sync is not None:
            await self._sync.refresh()
        return await self._workers.call(task, payload, **options)

    def configure(self, name: str, value: Any) -> None:
        self._settings[name] = value
        self._workers.configure(name, value)

    def serve(self, name: str, handler: Handler) -> None:
        self._served[name] = handler
        self._workers.serve(name, handler)

    def alike(self, workers: Workers) -> Workers:
        for name, value in self._settings.items():
            workers.configure(name, value)
        for name, handler in self._served.items():
            workers.serve(name, handler)
        return SyncingWorkers(workers, self._sync)
