"""Keeps the copies of a list of remotes fetched."""

import shutil
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

from twisted.application.service import Service
from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IReactorTime
from twisted.internet.task import LoopingCall
from twisted.logger import Logger

from tmaster.config.git import Remote, without_credentials
from tmaster.content.pool import Workers
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.tasks import Tasks
from tmaster.runtime.threads import Threads

from .mirror import GitMirror, folder_name
from .salt_copies import SaltCopies


class GitMirrors(Service):
    """There is one for the file server and one for pillar. `folder` is its alone."""

    def __init__(
        self,
        folder: Path,
        fetchers: Workers,
        salt_copies: SaltCopies | None,
        threads: Threads,
        clock: IReactorTime,
        tasks: Tasks,
        metrics: Metrics,
    ) -> None:
        self.setName(f"git-{folder.name}")
        self._folder = folder
        self._fetchers = fetchers
        self._salt_copies = salt_copies
        self._threads = threads
        self._clock = clock
        self._tasks = tasks
        self._log = ThrottledLog(clock, Logger())
        self._fetches = metrics.counter("git_fetches_total", "Fetches of git remotes.", "result")
        self._mirrors: dict[str, GitMirror] = {}
        self._timers: list[LoopingCall] = []
        self._seconds = 0.0
        self.remotes: list[tuple[Remote, GitMirror]] = []
        self._listeners: list[Callable[[bool], object]] = []

    def after_each_round(self, listener: Callable[[bool], object]) -> None:
        """It is told whether any remote changed."""
        self._listeners.append(listener)

    def reconfigure(self, remotes: Iterable[Remote], fetch_seconds: float) -> None:
        """A remote that is still listed keeps its copy, and is served throughout."""
        self._seconds = fetch_seconds
        earlier, self._mirrors, self.remotes = self._mirrors, {}, []
        for remote in remotes:
            name = folder_name(remote.source)
            if name not in self._mirrors:
                self._mirrors[name] = earlier.get(name) or GitMirror(
                    str(self._folder / name),
                    remote.source,
                    self._fetchers,
                    self._salt_copies,
                    self._threads,
                    self._clock,
                    self._report,
                )
                self._mirrors[name].reconfigure(remote.source)
            self.remotes.append((remote, self._mirrors[name]))
        if self._salt_copies:
            self._salt_copies.doubt()
        if self.running:
            self._schedule()

    def startService(self) -> None:
        super().startService()
        for mirror in self._mirrors.values():
            mirror.load()
        if self._folder.is_dir():
            for unused in (entry for entry in self._folder.iterdir() if entry.name not in self._mirrors):
                shutil.rmtree(unused, ignore_errors=True)
        self._schedule()

    def stopService(self) -> None:
        super().stopService()
        self._cancel_timers()

    def failing(self) -> int:
        return sum(mirror.error is not None for mirror in self._mirrors.values())

    async def fetch(
        self, mirrors: Collection[GitMirror], *, hold_readers: bool = False
    ) -> dict[GitMirror, bool | None]:
        """For each: True if it changed, None if it did not, and False if the fetch failed."""
        running = {mirror: Deferred.fromCoroutine(self._fetch(mirror, hold_readers)) for mirror in set(mirrors)}
        results = {mirror: await result for mirror, result in running.items()}
        for listener in self._listeners if results and self.running else ():
            listener(any(results.values()))
        return results

    async def _fetch(self, mirror: GitMirror, hold_readers: bool) -> bool | None:
        before = mirror.refs
        # Without a copy there is nothing to serve, so readers wait for the first attempt.
        first = before is None and mirror.error is None
        await mirror.fetch(self._seconds, hold_readers=hold_readers or first)
        if mirror.error is not None:
            return False
        return None if mirror.refs is before else True

    def _report(self, mirror: GitMirror, changed: bool) -> None:
        if mirror.error is None:
            self._fetches.inc("changed" if changed else "unchanged")
        elif self.running:
            self._fetches.inc("failed")
            url = without_credentials(mirror.source.url)
            self._log.error("cannot fetch {remote!r}: {reason!r}", remote=url, reason=mirror.error)

    def _schedule(self) -> None:
        self._cancel_timers()
        by_interval: dict[float, list[GitMirror]] = {}
        for remote, mirror in self.remotes:
            by_interval.setdefault(remote.update_interval, []).append(mirror)
        for interval, mirrors in by_interval.items():
            timer = LoopingCall(self._begin_round, mirrors)
            timer.clock = self._clock
            self._timers.append(timer)
            timer.start(interval)

    def _begin_round(self, mirrors: Sequence[GitMirror]) -> None:
        self._tasks.spawn("git-fetch", self.fetch([mirror for mirror in mirrors if not mirror.busy]))

    def _cancel_timers(self) -> None:
        while self._timers:
            self._timers.pop().stop()
