"""`saltutil.sync_*`: copies the file server's modules into `extension_modules`, where Salt's own tools look."""

import contextlib
import os
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from tmaster.access.functions import Functions
from tmaster.config import schema
from tmaster.config.model import Config
from tmaster.content.fileserver.server import FileServer
from tmaster.content.module_sync import MAX_MODULE_BYTES
from tmaster.runtime.threads import Threads
from tmaster.runtime.turns import Turns
from tmaster.storage.files.disk import confine, make_folder, write_atomically

from . import arguments

# The keys of `sync_all`, in its order. Each names its folder and its function too, but for the two exceptions.
_KINDS = (
    *("clouds", "modules", "states", "grains", "renderers", "returners", "output", "proxymodules", "runners", "wheel"),
    *("engines", "thorium", "queues", "pillar", "utils", "sdb", "cache", "fileserver", "tops", "tokens"),
    *("serializers", "executors", "wrapper", "roster"),
)
_FOLDERS = {"proxymodules": "proxy"}
_FUNCTIONS = {"tokens": "eauth_tokens"}
_SUFFIXES = (".py", ".pyx", ".so", ".zip")


class SyncRunners:
    def __init__(self, config: Callable[[], Config], server: FileServer, threads: Threads) -> None:
        self._config = config
        self._server = server
        self._threads = threads
        self._turn = Turns(1)

    def register(self, functions: Functions) -> None:
        functions.add_runner("saltutil.sync_all", self.sync_all)
        for kind in _KINDS:
            functions.add_runner(f"saltutil.sync_{_FUNCTIONS.get(kind, kind)}", partial(self.sync, kind))

    async def sync_all(
        self, saltenv: Any = "base", extmod_whitelist: Any = None, extmod_blacklist: Any = None
    ) -> dict[str, list[str]]:
        return {kind: await self.sync(kind, saltenv, extmod_whitelist, extmod_blacklist) for kind in _KINDS}

    async def sync(
        self, kind: str, /, saltenv: Any = "base", extmod_whitelist: Any = None, extmod_blacklist: Any = None
    ) -> list[str]:
        """The names of the modules that are new or changed."""
        form, config = _FOLDERS.get(kind, kind), self._config().workers
        allowed = _listed("extmod_whitelist", extmod_whitelist, config.extmod_whitelist, form)
        denied = _listed("extmod_blacklist", extmod_blacklist, config.extmod_blacklist, form) or ()
        folder, served, changed = config.extension_modules / form, {}, []
        for env in arguments.names("saltenv", "base" if saltenv is None else saltenv):
            for path in (await self._server.listing(env)).under(f"_{form}/").files:
                relative = path.partition("/")[2]
                name = os.path.splitext(relative)[0].replace("/", ".")
                if path.endswith(_SUFFIXES) and (allowed is None or name in allowed) and name not in denied:
                    served[relative] = (name, path, env)
        async with self._turn:
            for relative, (name, path, env) in served.items():
                content = await self._server.read(path, env, MAX_MODULE_BYTES)
                if content is not None and await self._threads.run(_copy, folder, relative, content):
                    changed.append(f"{form}.{name}")
            if config.clean_dynamic_modules:
                await self._threads.run(_remove_others, folder, served)
        return changed


def _listed(name: str, given: Any, configured: Mapping[str, Collection[str]], form: str) -> Collection[str] | None:
    if given is None:
        return configured.get(form)
    if isinstance(given, str):
        return arguments.names(name, given)
    return arguments.parsed(name, schema.map_of(schema.list_of(schema.text)), given).get(form)


def _copy(folder: Path, relative: str, content: bytes) -> bool:
    path = confine(folder, relative, follow_links=False)
    if path.is_file() and path.read_bytes() == content:
        return False
    make_folder(folder, 0o700)
    make_folder(path.parent, 0o700)
    write_atomically(path, content)
    return True


def _remove_others(folder: Path, kept: Collection[str]) -> None:
    for parent, _, names in os.walk(folder, topdown=False):
        for path in (Path(parent, name) for name in names):
            if str(path.relative_to(folder)) not in kept:
                path.unlink()
        if parent != str(folder):
            with contextlib.suppress(OSError):  # Unless it is empty.
                os.rmdir(parent)
