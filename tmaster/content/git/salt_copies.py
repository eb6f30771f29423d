"""Keeps Salt's own copies of the git remotes as fresh as ours.

Salt's code, in the helper or in a stock tool, reads gitfs and git pillar from copies of its own under `cachedir`, and
counts on salt-master to fetch them. Their layout differs between releases, so a Salt helper fetches. It does
so when one of our fetches has moved a ref, and after any of ours if Salt's copy is in doubt: since a start or a reload,
since a fetch of its own that failed, or since another release of Salt has wiped it.
"""

from pathlib import Path

from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from tmaster.config.git import without_credentials
from tmaster.content.pool import NoSuchFunction, Workers
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.patience import patiently
from tmaster.runtime.tasks import Tasks
from tmaster.runtime.threads import Threads
from tmaster.runtime.turns import Turns

PATIENCE_SECONDS = 10.0  # Less than requests are held for a fetch.


class SaltCopies:
    """`folder` is Salt's, and is named `gitfs` or `git_pillar`."""

    def __init__(self, folder: Path, helper: Workers, threads: Threads, clock: IReactorTime, tasks: Tasks) -> None:
        self._folder = folder
        self._helper = helper
        self._threads = threads
        self._clock = clock
        self._tasks = tasks
        self._log = ThrottledLog(clock, Logger())
        self._turn = Turns(1)
        self._fresh: set[str] = set()  # Addresses of remotes.
        self._due: set[str] = set()
        self._last_wiped = 0

    def doubt(self) -> None:
        self._fresh.clear()

    async def follow(self, url: str, changed: bool) -> None:
        """A new commit is served only after this, so that minions and Salt's code get it at the same moment."""
        work = self._tasks.spawn("salt-git-fetch", self._catch_up(url, changed))
        if changed:
            await patiently(self._clock, PATIENCE_SECONDS, work)

    async def _catch_up(self, url: str, changed: bool) -> None:
        if changed or url not in self._fresh:
            self._due.add(url)
        async with self._turn:
            if await self._threads.run(self._wiped_at) != self._last_wiped:
                self._due |= self._fresh
            due, self._due = self._due, set()
            self._fresh -= due
            if due and await self._fetch(sorted(due)):
                self._fresh |= due
                self._last_wiped = await self._threads.run(self._wiped_at)

    async def _fetch(self, urls: list[str]) -> bool:
        """Whether there is no need to try again."""
        order = {"kind": "git", "name": self._folder.name, "args": [urls], "secret": True}
        try:
            problems = (await self._helper.call("git", order))["return"]
        except NoSuchFunction as error:
            self._log.warn("Salt's own code cannot read {role}: {reason}", role=self._folder.name, reason=str(error))
            return True
        for problem in map(without_credentials, problems):
            self._log.error("Salt cannot fetch its copy for {role}: {reason!r}", role=self._folder.name, reason=problem)
        return not problems

    def _wiped_at(self) -> int:
        """Salt rewrites this file when it wipes the folder."""
        try:
            return (self._folder / "cache_version").stat().st_mtime_ns
        except OSError:
            return 0
