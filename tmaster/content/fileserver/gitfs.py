"""The `gitfs` back end: branches, tags and commits as environments."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from tmaster.config.files import FilesConfig, is_exposed
from tmaster.config.git import GitConfig, Remote
from tmaster.content.git.mirror import GitMirror, is_commit
from tmaster.content.git.mirrors import GitMirrors
from tmaster.errors import StorageError, TmasterError
from tmaster.fleet.events import EventBus
from tmaster.runtime.cache import Cache
from tmaster.runtime.tasks import SingleFlight
from tmaster.runtime.threads import Threads
from tmaster.worker.git.trees import Blob, GitError, Refs, tree_name

from .blobs import Blobs
from .file import File, Grounds
from .listing import Listing

UPDATE_TAG = "salt/fileserver/gitfs/update"
_MAX_INDEXED_NAMES = 500_000
_MAX_RESOLVED_ENVS = 1000


@dataclass(frozen=True, slots=True)
class _Mount:
    """What one remote contributes to one environment."""

    remote: Remote
    mirror: GitMirror
    tree: str
    mountpoint: str


@dataclass(frozen=True, slots=True)
class _TreeIndex:
    listing: Listing
    blobs: Mapping[str, Blob]


class _Snapshot:
    """All that follows from one set of refs. A request stays with the one that it began with."""

    def __init__(self, remotes: Sequence[tuple[Remote, GitMirror]]) -> None:
        self.remotes = remotes
        self.refs = [mirror.refs for _, mirror in remotes]
        self.complete = False
        self.envs: frozenset[str] = frozenset()
        self.mounts: Cache[str, list[_Mount]] = Cache(_MAX_RESOLVED_ENVS)

    def find_envs(self) -> None:
        self.envs = frozenset(
            env
            for (remote, _), refs in zip(self.remotes, self.refs, strict=True)
            for env in _envs_of(remote, refs or Refs({}, {}))
            if _exposes(remote, env)
        )
        self.complete = True


class GitFs:
    def __init__(
        self, files: FilesConfig, git: GitConfig, mirrors: GitMirrors, blobs: Blobs, threads: Threads, events: EventBus
    ) -> None:
        self._mirrors = mirrors
        self._blobs = blobs
        self._threads = threads
        self._events = events
        self._state = _Snapshot([])
        self._indexes: Cache[tuple[str, str], _TreeIndex] = Cache(_MAX_INDEXED_NAMES)
        self._indexing: SingleFlight[tuple[str, str], _TreeIndex] = SingleFlight()
        self._completing: SingleFlight[_Snapshot, None] = SingleFlight()
        mirrors.after_each_round(self._announce)
        self.reconfigure(files, git)

    def reconfigure(self, files: FilesConfig, git: GitConfig) -> None:
        self._fire_events = files.fileserver_events
        self._mirrors.reconfigure(git.file_remotes() if "gitfs" in files.fileserver_backend else (), git.fetch_seconds)

    async def envs(self) -> Collection[str]:
        return (await self._current()).envs

    async def listings(self, env: str) -> Sequence[Listing]:
        return [(await self._index(mount)).listing for mount in await self._mounts(env)]

    async def find(self, path: str, env: str) -> File | None:
        for mount in await self._mounts(env):
            if path.startswith(mount.mountpoint) and (blob := (await self._index(mount)).blobs.get(path)):
                try:
                    content = await self._blobs.content(mount.mirror.folder, blob.id)
                except (TmasterError, OSError) as error:
                    raise _unreadable(mount, error) from None
                return File("gitfs", path, f"{mount.mirror.folder}/{blob.id}", (blob.mode,), content)
        return None

    def grounds(self, path: str, env: str) -> Grounds | None:
        state = self._state

        def hold() -> bool:
            pairs = zip(state.remotes, state.refs, strict=True)
            return state.remotes is self._mirrors.remotes and all(
                mirror.is_settled and mirror.refs is refs for (_, mirror), refs in pairs
            )

        return None if is_commit(env) else hold

    async def update(self, remotes: Collection[str] | None = None, *, hold_readers: bool = False) -> bool:
        chosen = [
            mirror
            for remote, mirror in self._mirrors.remotes
            if not remotes or remote.name in remotes or remote.id in remotes
        ]
        if remotes and not chosen:
            raise TmasterError("no gitfs remote has that name or address")
        return False not in (await self._mirrors.fetch(chosen, hold_readers=hold_readers)).values()

    async def _current(self) -> _Snapshot:
        remotes = self._mirrors.remotes
        for _, mirror in remotes:
            await mirror.settled()
        state = self._state
        if state.remotes is not remotes or any(
            mirror.refs is not refs for (_, mirror), refs in zip(remotes, state.refs, strict=True)
        ):
            state = self._state = _Snapshot(remotes)
        if not state.complete:
            await self._completing.run(state, partial(self._threads.run, state.find_envs))
        return state

    async def _mounts(self, env: str) -> list[_Mount]:
        state = await self._current()
        mounts = state.mounts.get(env)
        if mounts is None:
            known = env in state.envs or is_commit(env)
            serving = [pair for pair in state.remotes if (known or pair[0].fallback) and _exposes(pair[0], env)]
            mounts = [mount for remote, mirror in serving if (mount := await _mount(remote, mirror, env))]
            if not is_commit(env):  # A fetch can bring a commit without changing the tree of any ref.
                state.mounts.put(env, mounts)
        return mounts

    async def _index(self, mount: _Mount) -> _TreeIndex:
        key = (mount.tree, mount.mountpoint)
        index = self._indexes.get(key)
        if index is None:
            try:
                index = await self._indexing.run(key, partial(self._threads.run, _read_index, mount))
            except GitError as error:
                raise _unreadable(mount, error) from None
            self._indexes.put(key, index, len(index.listing) + 10)
        return index

    def _announce(self, changed: bool) -> None:
        if self._fire_events:
            self._events.fire(UPDATE_TAG, {"backend": "gitfs", "changed": changed})


def _exposes(remote: Remote, env: str) -> bool:
    return is_exposed(env, remote.saltenv_whitelist, remote.saltenv_blacklist)


def _envs_of(remote: Remote, refs: Refs) -> Iterator[str]:
    mapped = {env: settings["ref"] for env, settings in remote.saltenv.items() if "ref" in settings}
    yield from mapped
    if is_commit(remote.base):
        yield "base"
    taken = set(mapped.values())
    for kind, names in (("branch", refs.branches), ("tag", refs.tags)):
        for name in names.keys() - taken if kind in remote.ref_types else ():
            if name == remote.base:
                yield "base"
            elif not remote.disable_saltenv_mapping:
                yield name


async def _mount(remote: Remote, mirror: GitMirror, env: str) -> _Mount | None:
    settings = remote.saltenv.get(env, {})
    own_ref = remote.base if env == "base" else settings.get("ref", "" if remote.disable_saltenv_mapping else env)
    if not (ref := remote.all_saltenvs or own_ref):
        return None
    try:
        tree = await mirror.tree(ref, remote.ref_types, is_configured=ref != env)
        tree = tree or await mirror.tree(remote.fallback, remote.ref_types, is_configured=True)
    except GitError as error:
        raise StorageError(f"cannot read {remote.id!r}: {error}") from None
    if tree is None:
        return None
    root = settings.get("root", remote.root)
    return _Mount(remote, mirror, tree_name(tree, root), settings.get("mountpoint", remote.mountpoint))


def _read_index(mount: _Mount) -> _TreeIndex:
    from tmaster.worker.git.reader import TreeReader

    tree = TreeReader(mount.mirror.folder, mount.tree, mount.mountpoint).listing()
    return _TreeIndex(Listing(tree.files, tree.dirs, (), tree.links), tree.blobs)


def _unreadable(mount: _Mount, error: Exception) -> StorageError:
    mount.mirror.suspect_damage()
    return StorageError(f"cannot read {mount.remote.id!r}: {error}")
