"""The master's copy of one repository."""

import dataclasses
import hashlib
import re
from collections.abc import Callable, Sequence

from twisted.internet.interfaces import IDelayedCall, IReactorTime

from tmaster.config.git import GitSource, without_credentials
from tmaster.content.pool import DeadlinePassed, Workers
from tmaster.errors import TmasterError
from tmaster.runtime.threads import Threads
from tmaster.runtime.turns import Turns
from tmaster.runtime.waiters import Waiters
from tmaster.worker.git.trees import Refs

from .salt_copies import SaltCopies

HOLD_SECONDS = 15  # Well within the time for which a minion waits for a reply.
_FETCHES_PER_CHECK = 60  # Damage that only a pillar worker meets is not reported here.
_MAX_REMEMBERED_COMMITS = 1000
_COMMIT = re.compile(r"[0-9a-fA-F]{4,40}")


def is_commit(name: str) -> bool:
    return _COMMIT.fullmatch(name) is not None


def folder_name(source: GitSource) -> str:
    """A new password keeps the copy. A stricter check of the server does not."""
    identity = (without_credentials(source.url), source.refspecs, source.user, source.privkey, source.ssl_verify)
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:32]


class GitMirror:
    """`report` hears of each fetch, and whether it moved a ref."""

    def __init__(
        self,
        folder: str,
        source: GitSource,
        fetchers: Workers,
        salt_copies: SaltCopies | None,
        threads: Threads,
        clock: IReactorTime,
        report: Callable[["GitMirror", bool], None],
    ) -> None:
        self.folder = folder
        self.source = source
        self.refs: Refs | None = None  # None until a fetch has finished, in this run or an earlier one.
        self.error: str | None = None  # Of the latest fetch.
        self._suspect = False  # A read failed, so the next fetch checks the objects first.
        self._fetchers = fetchers
        self._salt_copies = salt_copies
        self._threads = threads
        self._clock = clock
        self._report = report
        self._fetching = Turns(1)
        self._begun = self._finished = 0
        self._commits: dict[str, str | None] = {}
        self._hold: IDelayedCall | None = None
        self._hold_until_finished = 0
        self._readers = Waiters()

    @property
    def busy(self) -> bool:
        return self._fetching.locked

    @property
    def is_settled(self) -> bool:
        return not self._hold

    def load(self) -> None:
        """What an earlier run fetched. It blocks."""
        self.refs = Refs.load(self.folder)

    def reconfigure(self, source: GitSource) -> None:
        self.source = source

    def suspect_damage(self) -> None:
        self._suspect = True

    async def settled(self) -> None:
        """Readers call this first."""
        if self._hold:
            await self._readers.wait()

    async def fetch(self, seconds: float, *, hold_readers: bool = False) -> None:
        """Returns after a fetch that began after this call; `error` tells how it went."""
        begun_before = self._begun
        if hold_readers:
            self._hold_until_finished = begun_before + 1
            self._hold = self._hold or self._clock.callLater(HOLD_SECONDS, self._release_readers)
        async with self._fetching:
            if self._finished > begun_before:
                return
            self._begun += 1
            before = self.refs
            try:
                await self._fetch(seconds)
                self._report(self, self.refs is not before)
            finally:
                self._finished = self._begun
                if self._finished >= self._hold_until_finished:
                    self._release_readers()

    async def tree(self, ref: str, ref_types: Sequence[str], *, is_configured: bool = False) -> str | None:
        """The id of the tree that a ref stands for. The name is only ever looked up: it never becomes a path.

        A minion can name a commit only by its id. The configuration may use any revision, such as `v2~1`.
        """
        if self.refs is None:
            return None
        for kind in ref_types:
            if kind == "sha":
                tree = await self._tree_of_commit(ref) if is_commit(ref) or (ref and is_configured) else None
            else:
                tree = (self.refs.branches if kind == "branch" else self.refs.tags).get(ref)
            if tree:
                return tree
        return None

    async def _tree_of_commit(self, commit: str) -> str | None:
        commits = self._commits
        if commit in commits:
            return commits[commit]
        tree = await self._threads.run(_tree_of_commit, self.folder, commit)
        if len(commits) >= _MAX_REMEMBERED_COMMITS:
            commits.clear()
        commits[commit] = tree
        return tree

    async def _fetch(self, seconds: float) -> None:
        suspect, self._suspect = self._suspect or self._begun % _FETCHES_PER_CHECK == 0, False
        request = {"folder": self.folder, "source": dataclasses.asdict(self.source), "check": suspect}
        error = None
        try:
            await self._fetchers.call("git.fetch", request, deadline=seconds)
        except TmasterError as failure:
            limit = " (tmaster.limits.git_fetch_seconds)" if isinstance(failure, DeadlinePassed) else ""
            error = self._without_secrets(str(failure)) + limit
            self._suspect |= suspect
        # Also after a failure, which may have come later, in merging the packs.
        refs = await self._threads.run(Refs.load, self.folder)
        self.error = error or (None if refs else "the fetched refs cannot be read back")
        changed = bool(refs) and refs != self.refs
        if self._salt_copies and (changed or not self.error):
            await self._salt_copies.follow(self.source.url, changed)
        if changed:
            self.refs = refs
        self._commits = {}

    def _without_secrets(self, message: str) -> str:
        for secret in filter(None, (self.source.password, self.source.passphrase)):
            message = message.replace(secret, "***")
        return without_credentials(message)

    def _release_readers(self) -> None:
        if self._hold and self._hold.active():
            self._hold.cancel()
        self._hold = None
        self._readers.release()


def _tree_of_commit(folder: str, commit: str) -> str | None:
    from tmaster.worker.git.reader import tree_of_commit

    return tree_of_commit(folder, commit)
