"""Pillar from git remotes, read from the fixed trees that the master names."""

from collections.abc import Callable, Iterable
from typing import Any

from tmaster.errors import TmasterError
from tmaster.runtime.cache import SizedCache

from ..engine import RenderEngine
from ..scope import RenderScope
from ..sources import Overlay, SourceFile, Tree, decode, sls_name

TREE_CACHE_BYTES = 1 << 20

CompileWithin = Callable[[str, Overlay], dict[Any, Any]]  # The pillar of a tree with a top file of its own.


class GitTree:
    def __init__(self, env: str, repository: str, tree: str, mountpoint: str) -> None:
        from tmaster.worker.git.reader import TreeReader  # pygit2 is an extra.

        self._reader = TreeReader(repository, tree, mountpoint)
        self._label = f"git:{env}@{tree[:10]}"
        self._sources: SizedCache[str, SourceFile] = SizedCache(TREE_CACHE_BYTES)
        self._names: list[str] | None = None

    def read(self, name: str) -> SourceFile | None:
        source = self._sources.get(name)
        if source is None and (content := self._reader.read(name)) is not None:
            source = decode(f"{self._label}/{name}", content)
            self._sources.put(name, source, len(content))
        return source

    def has(self, name: str) -> bool:
        return self._reader.find(name) is not None

    def sls_names(self, prefix: str) -> Iterable[str]:
        if self._names is None:
            self._names = [sls_name(path) for path in self._reader.listing().files if path.endswith(".sls")]
        return [name for name in self._names if name.startswith(prefix)]


def git_pillar(scope: RenderScope, position: int, compile_within: CompileWithin) -> dict[Any, Any]:
    """Each remote without a mount point has its own top file, and may include from the others of its environment."""
    engine, subject = scope.engine, scope.subject
    if position >= len(engine.config.ext_pillar):
        raise TmasterError("git remotes cannot be named on demand")
    # The saltenv picks the branch of an `__env__` remote, whose `env` may then file it under a permitted name.
    saltenv = subject.saltenv if subject.may_read(subject.saltenv or "base") else None
    question = {"position": position, "pillarenv": subject.pillarenv, "saltenv": saltenv, "refs": subject.git_refs}
    rows = list(dict.fromkeys(tuple(row) for row in engine.ask("git_trees", question) if subject.may_read(row[0])))
    pillar: dict[Any, Any] = {}
    for row in rows:
        env, _, _, mountpoint = row
        if not mountpoint:
            others = [other for other in rows if other != row and other[0] == env and engine.settings.git_includes]
            files = Overlay([_tree(engine, each) for each in (row, *others)])
            pillar = engine.merger.merge(pillar, compile_within(env, files))
    return pillar


def _tree(engine: RenderEngine, row: tuple[str, ...]) -> Tree:
    tree = engine.git_trees.get(row)
    if tree is None:
        tree = GitTree(*row)
        engine.git_trees.put(row, tree, TREE_CACHE_BYTES)
    return tree
