"""The tasks of the processes that fetch. A thread that hangs in libgit2 cannot be ended, but a process can."""

import contextlib
import fcntl
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote

import pygit2
from pygit2.enums import CredentialType, FetchPrune, ReferenceType

from tmaster.config.git import GitSource, without_credentials
from tmaster.worker.context import Context

from .reader import export_blob, opened
from .trees import GitError, Refs

CONNECT_SECONDS = 20
SILENCE_SECONDS = 120
MAX_PACKS = 50  # Each fetch adds one, and each one slows every read.


class _Callbacks(pygit2.RemoteCallbacks):
    def __init__(self, source: GitSource) -> None:
        super().__init__()
        self._source = source
        self._offers = self._credentials()

    def certificate_check(self, certificate: None, valid: bool, host: bytes) -> bool:
        """Left to itself, pygit2 accepts any SSH host key."""
        if valid:
            return True
        name = host.decode(errors="replace")
        if self._source.scheme == "ssh":
            raise GitError(f"the host key of {name} is not in {Path.home()}/.ssh/known_hosts, or has changed")
        if self._source.ssl_verify:
            raise GitError(f"the certificate of {name} is not trusted")
        return True

    def credentials(self, url: str, username_from_url: str | None, allowed_types: CredentialType) -> Any:
        if self._source.scheme == "ssh" and not username_from_url and allowed_types == CredentialType.USERNAME:
            return pygit2.Username(self._ssh_user())
        # libgit2 asks again after each refusal, without end.
        if (offer := next(self._offers, None)) is None:
            raise GitError("the server refused the credentials, or wants some and none are configured")
        return offer

    def _credentials(self) -> Iterator[Any]:
        source = self._source
        if source.scheme != "ssh":
            if source.user:
                yield pygit2.UserPass(source.user, source.password)
            elif (login := _login_in(source.url)) and ":" not in login:
                yield pygit2.UserPass(unquote(login), "")  # A token, which libgit2 would not send alone.
        elif source.privkey:
            for key in filter(None, (source.privkey, source.pubkey)):
                if not os.access(key, os.R_OK):
                    raise GitError(f"cannot read the key {key}")
            yield pygit2.Keypair(self._ssh_user(), source.pubkey or None, source.privkey, source.passphrase)
        else:
            for name in ("id_ed25519", "id_ecdsa", "id_rsa"):
                if (default := Path.home() / ".ssh" / name).exists():
                    yield pygit2.Keypair(self._ssh_user(), None, str(default), "")

    def _ssh_user(self) -> str:
        user, separator, _ = self._source.url.split("://", 1)[-1].partition("@")
        return user if separator else self._source.user or "git"


def _login_in(url: str) -> str:
    """Not by `urlsplit`, which refuses some passwords and quotes them in its error."""
    return url.partition("://")[2].partition("/")[0].rpartition("@")[0]


def fetch(folder: str, source: GitSource, check: bool) -> None:
    os.makedirs(folder, 0o700, exist_ok=True)
    with _locked(folder):
        _prepare(Path(folder), check)
        with opened(folder) as repository:
            if _wants_program(source):
                _fetch_with_program(folder, source)
            else:
                _fetch_with_library(repository, source)
            refs = _refs_of(repository)
            if refs != Refs.load(folder):
                refs.save(folder)
            _repack(repository, Path(folder))


@contextlib.contextmanager
def _locked(folder: str) -> Iterator[None]:
    """Against another fetcher that has not ended yet. The kernel releases it, however this process ends."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _prepare(folder: Path, check: bool) -> None:
    leftovers = ("*.lock", ".tmp-*", "refs/**/*.lock", "objects/pack/pack_git2_*", "objects/pack/tmp_*")
    for pattern in leftovers:  # Of a fetch that was killed.
        for leftover in folder.glob(pattern):
            leftover.unlink()
    with contextlib.suppress(pygit2.GitError, KeyError, ValueError, OSError), opened(str(folder)) as repository:
        _refs_of(repository)
        if not (check and _is_damaged(repository)):
            return
    for entry in folder.iterdir():  # New, or damaged.
        if entry.is_dir():
            shutil.rmtree(entry)
        else:
            entry.unlink()
    pygit2.init_repository(folder, bare=True).free()


def _is_damaged(repository: pygit2.Repository) -> bool:
    """Reads everything that is served. What is missing may also show as an exception."""
    refs = _refs_of(repository)
    waiting = [pygit2.Oid(hex=tree) for tree in (*refs.branches.values(), *refs.tags.values())]
    seen = set()
    while waiting:
        if (wanted := waiting.pop()) not in seen:
            seen.add(wanted)
            if (found := repository.get(wanted)) is None:
                return True
            if isinstance(found, pygit2.Tree):
                waiting += [entry.id for entry in found if not isinstance(entry, pygit2.Commit)]
    return False


def _wants_program(source: GitSource) -> bool:
    """Only `git` knows ~/.ssh/config, credential helpers and ~/.netrc, on which a remote without credentials relies."""
    if source.privkey if source.scheme == "ssh" else source.password:
        return False
    if source.scheme in ("http", "https") and ":" in _login_in(source.url):
        return False  # `git` gives the address to its helper as an argument, which every user can see.
    if source.provider:
        return source.provider != "pygit2"
    return source.scheme == "ssh" and shutil.which("git") is not None


def _fetch_with_library(repository: pygit2.Repository, source: GitSource) -> None:
    # libgit2 would hand the password to whichever host the server redirects to. "false" still allows the same host.
    redirects = "false" if source.password or without_credentials(source.url) != source.url else "initial"
    if "http.followRedirects" not in repository.config or repository.config["http.followRedirects"] != redirects:
        repository.config["http.followRedirects"] = redirects
    remote = repository.remotes.create_anonymous(source.url)  # So that the address is stored nowhere.
    proxy: str | Literal[True] = source.proxy or True  # True takes it from the environment.
    try:
        remote.fetch(list(source.refspecs), callbacks=_Callbacks(source), prune=FetchPrune.PRUNE, proxy=proxy)
    except (pygit2.GitError, ValueError, OSError):
        if not _clear_the_way(repository, remote):
            raise
        remote.fetch(list(source.refspecs), callbacks=_Callbacks(source), prune=FetchPrune.PRUNE, proxy=proxy)


def _clear_the_way(repository: pygit2.Repository, remote: pygit2.Remote) -> bool:
    """Whether there were refs that can make every fetch fail.

    libgit2 prunes last, so a deleted branch `fix` blocks a new `fix/one`. From a local remote, it also trips over a tag
    of something that is no commit.
    """
    before = len(repository.raw_listall_references())
    with contextlib.suppress(pygit2.GitError):  # Unless the server was never reached.
        remote.prune()
    for reference in list(repository.references.iterator()):
        if reference.type == ReferenceType.DIRECT and _commit_of(repository, reference) is None:
            reference.delete()
    return len(repository.raw_listall_references()) < before


def _fetch_with_program(folder: str, source: GitSource) -> None:
    settings = {
        "remote.origin.url": source.url,
        "http.sslVerify": str(source.ssl_verify).lower(),
        # Packs only. A power cut can truncate a loose object, and libgit2 then never returns from reading it.
        "fetch.unpackLimit": "1",
        "gc.auto": "0",
        "maintenance.auto": "false",
        **({"http.proxy": source.proxy} if source.proxy else {}),
    }
    environment = {**os.environ, "GIT_TERMINAL_PROMPT": "0", "GIT_CONFIG_COUNT": str(len(settings))}
    for index, (key, value) in enumerate(settings.items()):
        environment |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    command = ["git", f"--git-dir={folder}", "fetch", "--quiet", "--prune", "--", "origin", *source.refspecs]
    done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode:
        raise GitError(" ".join(done.stderr.decode(errors="replace").split()) or "git fetch failed")


def _refs_of(repository: pygit2.Repository) -> Refs:
    branches: dict[str, str] = {}
    tags: dict[str, str] = {}
    for reference in repository.references.iterator():
        if reference.type != ReferenceType.DIRECT or (target := _commit_of(repository, reference)) is None:
            continue
        _, kind, name = [*os.fsdecode(reference.raw_name).split("/", 2), ""][:3]
        if kind == "tags":
            tags[name] = str(target.tree_id)
        elif kind == "remotes":
            branches[name.partition("/")[2] or name] = str(target.tree_id)
    return Refs(branches, tags)


def _commit_of(repository: pygit2.Repository, reference: pygit2.Reference) -> pygit2.Commit | None:
    target = repository[reference.target]
    while isinstance(target, pygit2.Tag):
        target = repository[target.target]
    return target if isinstance(target, pygit2.Commit) else None


def _repack(repository: pygit2.Repository, folder: Path) -> None:
    """Keeps every object, reachable or not: a download or a render may still be reading an old commit."""
    packs = folder / "objects" / "pack"
    old = list(packs.glob("pack-*.idx"))
    if len(old) <= MAX_PACKS:
        return
    repository.pack()
    if set(packs.glob("pack-*.idx")) > set(old):
        for index in old:
            for part in (index, *packs.glob(f"{index.stem}.*")):
                part.unlink(missing_ok=True)


def fetch_task(context: Context, request: dict[str, Any]) -> None:
    with _task(context):
        fetch(request["folder"], GitSource(**request["source"]), request["check"])


def export_task(context: Context, request: dict[str, Any]) -> None:
    with _task(context):
        export_blob(request["folder"], request["blob"], request["destination"])


@contextlib.contextmanager
def _task(context: Context) -> Iterator[None]:
    """An error may quote credentials, so it goes unlogged to the master, which takes them out."""
    context.kept(_set_up)
    try:
        yield
    except Exception as failure:  # noqa: BLE001 (the master reports it)
        raise GitError(str(failure)[:2000] or type(failure).__name__) from None


def _set_up(context: Context) -> None:
    os.umask(0o077)
    pygit2.settings.server_connect_timeout = CONNECT_SECONDS * 1000
    pygit2.settings.server_timeout = SILENCE_SECONDS * 1000
    pygit2.settings.owner_validation = False  # A local remote may be another user's. libgit2 runs none of its hooks.
    pygit2.settings.enable_fsync_gitdir(True)
