"""Joining and leaving the cluster, and the upkeep of this master's copy in between."""

import contextlib
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from twisted.application.service import IService, Service
from twisted.internet.defer import maybeDeferred
from twisted.internet.interfaces import IReactorTime

from tmaster.config.jobs import JobsConfig
from tmaster.errors import StorageError
from tmaster.fleet.jobs.cache import EXPIRY_SLICE
from tmaster.fleet.retention import Cutoff
from tmaster.runtime.tasks import Chore, Tasks
from tmaster.runtime.threads import Threads
from tmaster.runtime.watcher import Watcher
from tmaster.storage.files.disk import make_folder
from tmaster.storage.key_store import KeyState
from tmaster.storage.postgres.feed import ChangeFeed, News
from tmaster.storage.postgres.key_tables import key_name
from tmaster.storage.postgres.records import RecordKind
from tmaster.storage.postgres.store import SharedStore

from .link import ClusterLink
from .local_changes import LocalChanges
from .messages import Messages

MARK_SECONDS = 30


class Membership(Service):
    """It starts before anything reads a store, and stops after the last write."""

    name = "cluster"

    def __init__(
        self,
        clock: IReactorTime,
        config: JobsConfig,
        store: SharedStore,
        feed: ChangeFeed,
        link: ClusterLink,
        messages: Messages,
        cutoff: Cutoff,
        watcher: Watcher,
        database: Threads,
        disk: Threads,
        tasks: Tasks,
    ) -> None:
        self._keep_seconds = config.keep_seconds
        self._store = store
        self._feed = feed
        self._link = link
        self._messages = messages
        self._cutoff = cutoff
        self._watcher = watcher
        self._database = database
        self._disk = disk
        self._key_changes = LocalChanges(clock, store.key_replica.push, database, tasks)
        self._token_changes = LocalChanges(clock, store.token_replica.push_files, database, tasks)

    def startService(self) -> None:
        super().startService()
        self._link.join()
        self._watch_tokens()

    async def stopService(self) -> None:
        super().stopService()
        self._link.begin_closing()
        for changes in (self._key_changes, self._token_changes):
            with contextlib.suppress(StorageError):  # The next start finds the same changes.
                await changes.stop()
        await self._messages.flush()
        await self._link.leave()

    def reconfigure(self, config: JobsConfig) -> None:
        self._keep_seconds = config.keep_seconds

    def key_file_read(self, state: KeyState, minion: str) -> None:
        self._key_changes.note(key_name(state, minion))

    def push_keys(self) -> Awaitable[None]:
        return self._key_changes.flush()

    def status(self) -> dict[str, Any]:
        members = self._link.members
        return {
            "masters": sorted(members.alive.values()),
            "leader": members.alive.get(members.leader),
            "ready": not self._link.problems(),
        }

    def chores(self, loop_interval: float) -> list[Chore]:
        return [
            Chore("cluster-files", 1, self._push_and_mark),
            Chore("cluster-history", 1, self._copy_history),
            Chore("cluster-marks", MARK_SECONDS, self._save_marks),
            Chore("expire-job-copies", loop_interval, self._expire_job_copies),
            Chore("cluster-expiry", loop_interval, self._prune, once_per_cluster=True),
        ]

    def _watch_tokens(self) -> None:
        folder = self._store.token_replica.folder
        make_folder(folder, 0o700)
        self._watcher.watch(folder, self._token_file_changed)

    def _token_file_changed(self, name: str | None) -> None:
        if name is not None:
            self._token_changes.note(name)

    async def _push_and_mark(self, now: float) -> None:
        if self._link.is_current():
            await self._key_changes.flush()
            await self._token_changes.flush()
            await self._database.run(self._feed.save_marks, self._feed.progress(), everything=False)

    async def _save_marks(self, now: float) -> None:
        self._watch_tokens()
        await self._database.run(self._feed.save_marks, self._feed.progress(), everything=True)

    async def _copy_history(self, now: float) -> None:
        while self._feed.lacks_history and self._link.is_current() and not self._link.is_closing:
            await self._database.run(self._feed.copy_history)

    async def _expire_job_copies(self, now: float) -> None:
        expire = partial(self._disk.run, self._store.jobs.expire_copies, self._cutoff(self._keep_seconds), EXPIRY_SLICE)
        while self._keep_seconds and not self._link.is_closing and await expire() == EXPIRY_SLICE:
            pass

    async def _prune(self, now: float) -> None:
        jobs_before = self._cutoff(self._keep_seconds) if self._keep_seconds else 0
        await self._database.run(self._store.prune_records, jobs_before)
        while not self._link.is_closing and await self._database.run(self._store.log.prune):
            pass


class ClosingNotice(Service):
    """The first service to stop, so that no other waits for a lost database to come back."""

    name = "cluster-closing"

    def __init__(self, link: ClusterLink, take_leave: Callable[[], Awaitable[object]]) -> None:
        self._link = link
        self._take_leave = take_leave

    async def stopService(self) -> None:
        super().stopService()
        self._link.begin_closing()
        await self._take_leave()


class BatchHandover:
    """A master that no longer leads drops the batches that it ran, and a new leader takes them up."""

    def __init__(self, link: ClusterLink, batches: IService, adopt: Callable[[], object], tasks: Tasks) -> None:
        self._link = link
        self._batches = batches
        self._adopt = adopt
        self._tasks = tasks
        self._led = False
        link.on_current(self._check)

    def _check(self, news: News) -> None:
        if self._batches.running and self._led != self._link.is_leader():
            self._led = not self._led
            self._tasks.spawn("batches", self._restart())
        elif self._led and any(record.kind == RecordKind.BATCH for record in news.records):
            self._tasks.spawn("batches", maybeDeferred(self._adopt))

    async def _restart(self) -> None:
        await maybeDeferred(self._batches.stopService)
        if not self._link.is_closing:
            self._batches.startService()
