"""`fileserver.*` and `git_pillar.update`."""

from typing import Any

from tmaster.access.functions import FunctionCall, Functions
from tmaster.config.files import BACKEND_ALIASES
from tmaster.content.fileserver.listing import Listing
from tmaster.content.fileserver.server import FileServer
from tmaster.content.git.pillar import GitPillar
from tmaster.errors import TmasterError

from . import arguments


class FileServerRunners:
    def __init__(self, server: FileServer, git_pillar: GitPillar) -> None:
        self._server = server
        self._git_pillar = git_pillar

    def register(self, functions: Functions) -> None:
        for run in (
            self.envs,
            self.file_list,
            self.dir_list,
            self.empty_dir_list,
            self.symlink_list,
            self.update,
            self.clear_file_list_cache,
            self.clear_cache,
            self.clear_lock,
            self.lock,
        ):
            functions.add_runner(f"fileserver.{run.__name__}", run)
        functions.add_runner("git_pillar.update", self.update_git_pillar)

    async def update_git_pillar(self, branch: Any = None, repo: Any = None) -> dict[str, bool | None]:
        return await self._git_pillar.update(arguments.maybe_text("branch", branch), arguments.maybe_text("repo", repo))

    async def envs(self, backend: Any = None, sources: Any = False) -> list[str]:
        if arguments.flag("sources", sources):  # Salt sorts its map of them, which leaves the back ends' names.
            return sorted(await self._envs_by_backend(backend))
        return sorted(await self._server.envs(arguments.names("backend", backend)))

    async def file_list(self, saltenv: Any = "base", backend: Any = None) -> list[str]:
        return list((await self._listing(saltenv, backend)).files)

    async def dir_list(self, saltenv: Any = "base", backend: Any = None) -> list[str]:
        return list((await self._listing(saltenv, backend)).dirs)

    async def empty_dir_list(self, saltenv: Any = "base", backend: Any = None) -> list[str]:
        return list((await self._listing(saltenv, backend)).empty_dirs)

    async def symlink_list(self, saltenv: Any = "base", backend: Any = None) -> dict[str, str]:
        return dict((await self._listing(saltenv, backend)).links)

    async def update(self, call: FunctionCall, /, backend: Any = None, **kwargs: Any) -> bool:
        chosen = arguments.names("remotes", kwargs.get("remotes")) or None
        updated = await self._server.update(arguments.names("backend", backend), chosen)
        call.retcode = 0 if updated else 1
        return updated

    async def clear_file_list_cache(
        self, call: FunctionCall, saltenv: Any = None, backend: Any = None
    ) -> dict[str, list[str]]:
        """Lists are kept current, so the nearest thing is to build them anew."""
        await self.update(call, backend)
        wanted = arguments.names("saltenv", saltenv)
        by_backend = await self._envs_by_backend(backend)
        chosen = {name: [env for env in envs if env in wanted or not wanted] for name, envs in by_backend.items()}
        return {name: envs for name, envs in chosen.items() if envs}

    async def clear_cache(self, call: FunctionCall, backend: Any = None) -> str:
        """The caches are keyed by content and cannot go stale. Whoever asks wants fresh files, so this fetches."""
        await self.update(call, backend)
        return "No cache was cleared"

    def clear_lock(self, backend: Any = None, remote: Any = None) -> str:
        """tmaster's git caches have no lock files that could be left behind."""
        return "No locks were removed"

    async def lock(self, backend: Any = None, remote: Any = None) -> str:
        """Salt's own would lock a cache that tmaster does not use, and report success."""
        if "gitfs" not in await self._envs_by_backend(backend):
            return "No locks were set"
        raise TmasterError("tmaster has no update locks; to hold a remote still, map its environment to a commit")

    async def _listing(self, saltenv: Any, backend: Any) -> Listing:
        return await self._server.listing(arguments.text("saltenv", saltenv), arguments.names("backend", backend))

    async def _envs_by_backend(self, backend: Any) -> dict[str, list[str]]:
        chosen = arguments.names("backend", backend)
        named = {BACKEND_ALIASES.get(name.lstrip("-"), name.lstrip("-")) for name in chosen}
        subtract = all(name.startswith("-") for name in chosen)
        names = [name for name in self._server.backend_names if (name in named) != subtract]
        return {name: sorted(await self._server.envs([name])) for name in names}
