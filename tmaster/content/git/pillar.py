"""Which commits make up a minion's git pillar."""

from collections.abc import Mapping

from tmaster.config.git import ANY_ENV, GitConfig, Remote
from tmaster.runtime.threads import Threads
from tmaster.worker.git.trees import GitError, PillarTree, tree_name

from .mirror import GitMirror
from .mirrors import GitMirrors

_MAX_REMEMBERED_TREES = 1000


class GitPillar:
    def __init__(self, config: GitConfig, mirrors: GitMirrors, threads: Threads) -> None:
        self._mirrors = mirrors
        self._threads = threads
        self._has_root: dict[str, bool] = {}
        self.reconfigure(config)

    def reconfigure(self, config: GitConfig) -> None:
        self._config = config
        entries = config.pillar_remotes()
        self._mirrors.reconfigure((remote for remotes in entries.values() for remote in remotes), config.fetch_seconds)
        paired = iter(self._mirrors.remotes)
        self._entries = {position: [next(paired) for _ in remotes] for position, remotes in entries.items()}

    @property
    def includes(self) -> bool:
        return self._config.git_pillar_includes

    @property
    def has_remotes(self) -> bool:
        return bool(self._mirrors.remotes)

    async def trees(
        self, position: int, pillarenv: str | None, saltenv: str | None, refs: Mapping[str, str] | None = None
    ) -> list[PillarTree]:
        """For the `git` entry at that position of `ext_pillar`. Raises GitError rather than leave a remote out.

        `refs` names, for an environment, a ref that takes the configured one's place in each remote that has it.
        """
        if position not in self._entries:
            raise GitError("the configuration of git pillar has just changed")
        trees = []
        for remote, mirror in self._entries[position]:
            ref, env = self._ref_and_env(remote, pillarenv or saltenv)
            if refs and env in refs and await mirror.tree(refs[env], remote.ref_types):
                ref = refs[env]
            if (not pillarenv or env == pillarenv) and (tree := await self._tree(remote, mirror, ref)):
                trees.append(PillarTree(env, mirror.folder, tree, remote.mountpoint))
        return trees

    async def fetch_proposed(self, env: str, ref: str) -> None:
        """It may have been pushed a moment ago. Raises GitError unless a remote of that environment has it."""
        chosen = [
            (remote, mirror) for remote, mirror in self._mirrors.remotes if self._ref_and_env(remote, env)[1] == env
        ]
        if not chosen:
            raise GitError(f"git pillar has no remote for the environment {env!r}")
        if False in (await self._mirrors.fetch([mirror for _, mirror in chosen])).values():
            raise GitError("a git pillar remote cannot be fetched; the master's log says why")
        if not [remote for remote, mirror in chosen if await mirror.tree(ref, remote.ref_types)]:
            raise GitError(f"no git pillar remote of the environment {env!r} has the ref {ref!r}")

    async def update(
        self, branch: str | None = None, repo: str | None = None, *, hold_readers: bool = False
    ) -> dict[str, bool | None]:
        """Fetches now. For each remote: True if it changed, None if it did not, and False if the fetch failed."""
        chosen = [
            (remote, mirror)
            for remote, mirror in self._mirrors.remotes
            if branch in (None, remote.branch) and repo in (None, remote.source.url, remote.name)
        ]
        if not chosen:
            raise GitError("no git pillar remote " + ("matches" if self._mirrors.remotes else "is configured"))
        results = await self._mirrors.fetch([mirror for _, mirror in chosen], hold_readers=hold_readers)
        return {remote.id: results[mirror] for remote, mirror in chosen}

    def _ref_and_env(self, remote: Remote, asked: str | None) -> tuple[str, str]:
        ref = _ref(remote, asked or "base")
        env = _env(remote, ref, asked or "base")
        return ref, (asked or self._config.git_pillar_base) if env == ANY_ENV else env

    async def _tree(self, remote: Remote, mirror: GitMirror, ref: str) -> str | None:
        await mirror.settled()
        # Minions read these messages, so they name no address.
        label = f"the git pillar remote {remote.name or remote.branch!r}"
        if mirror.refs is None:
            raise GitError(f"{label} has not been fetched yet")
        tree_id = await mirror.tree(ref, remote.ref_types) or await mirror.tree(remote.fallback, remote.ref_types)
        if tree_id and await self._root_exists(mirror, tree := tree_name(tree_id, remote.root)):
            return tree
        if remote.branch == ANY_ENV and not remote.all_saltenvs:
            return None  # Not every environment has a branch.
        raise GitError(f"{label} has no folder {remote.root!r}" if tree_id else f"{label} has no ref {ref!r}")

    async def _root_exists(self, mirror: GitMirror, tree: str) -> bool:
        if tree.endswith(":"):
            return True
        if (exists := self._has_root.get(tree)) is None:
            exists = await self._threads.run(_has_root, mirror.folder, tree)
            if len(self._has_root) >= _MAX_REMEMBERED_TREES:
                self._has_root.clear()
            self._has_root[tree] = exists
        return exists


def _ref(remote: Remote, asked: str) -> str:
    if remote.branch != ANY_ENV:
        return remote.branch
    return remote.all_saltenvs or (remote.base if asked == "base" else asked)


def _env(remote: Remote, ref: str, asked: str) -> str:
    if remote.branch == ANY_ENV and remote.all_saltenvs:
        return asked
    return remote.env or ("base" if ref == remote.base else ref)


def _has_root(folder: str, tree: str) -> bool:
    from tmaster.worker.git.reader import TreeReader

    return TreeReader(folder, tree).has_root()
