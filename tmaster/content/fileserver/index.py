"""Keeps the listing of a tree current.

While every folder is watched and no watch has fired, the listing is trusted, and a request costs the reactor one
read of the watcher and a `stat` of each anchor. A folder whose watch fires is read again, in a thread, and the others
are not. Without watches, that thread finds the changed folders by their witnesses. So a tree that cannot be watched is
slower to list, but no staler.
"""

from collections.abc import Callable, Container
from functools import partial

from twisted.internet.interfaces import IReactorTime
from twisted.internet.task import deferLater

from tmaster.errors import StorageError
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.threads import Threads
from tmaster.runtime.turns import Turns
from tmaster.runtime.watcher import Listener, Watcher

from .listing import EMPTY, Listing
from .scan import Scan
from .witness import Mounts, Witness, all_hold

Scanner = Callable[[Scan, Container[str]], Scan]  # It gets the last scan, and the folders that have changed since.

_MAX_ANCHORS_ON_REACTOR = 100
_WATCHES_PER_TURN = 500
# During a deploy, a refresh is followed by a rest so many times as long. Requests meanwhile share the next.
_REST_FACTOR, _LONGEST_REST_SECONDS = 5, 0.5


class Index:
    def __init__(
        self,
        name: str,
        scan: Scanner,
        watcher: Watcher,
        clock: IReactorTime,
        threads: Threads,
        mounts: Mounts,
        log: ThrottledLog,
    ) -> None:
        self._name = name
        self._run_scan = scan
        self._watcher = watcher
        self._clock = clock
        self._threads = threads
        self._mounts = mounts
        self._log = log
        self._scan = Scan(EMPTY, (), ())
        self._must_scan = True
        self._trusted = False
        self._closed = False
        self._changed: set[str] = set()  # The folders whose watch has fired since the latest refresh began.
        self._watches: dict[str, tuple[int, Listener]] = {}
        self._refreshing = Turns(1)
        self._begun = self._finished = 0
        self._rested_at = 0.0

    async def listing(self) -> Listing:
        """The caller has polled the watcher."""
        is_settled = self._trusted and self._finished == self._begun and not (self._changed or self._must_scan)
        if not (is_settled and all_hold(self._scan.anchors)):
            # A refresh that is under way may have passed the place of a change, so wait for one that begins later.
            begun_before = self._begun
            async with self._refreshing:
                if self._finished <= begun_before:
                    await self._refresh()
        return self._scan.listing

    def invalidate(self) -> None:
        """The next listing reads every folder, whatever the witnesses say."""
        self._must_scan = True

    def close(self) -> None:
        self._closed = self._must_scan = True
        for path in list(self._watches):
            self._watcher.unwatch(*self._watches.pop(path))

    def _note_change(self, folder: str, name: str | None) -> None:
        self._changed.add(folder)

    async def _refresh(self) -> None:
        if self._changed and (rest := self._rested_at - self._clock.seconds()) > 0:
            await deferLater(self._clock, min(rest, _LONGEST_REST_SECONDS))
        self._begun += 1
        began, earlier, was_trusted, self._trusted = self._clock.seconds(), self._scan, self._trusted, False
        changed, self._changed, must_scan, self._must_scan = self._changed, set(), self._must_scan, False
        try:
            self._scan, local = await self._threads.run(self._current_scan, changed, must_scan, was_trusted)
        except OSError as error:
            self._must_scan = True
            raise StorageError(f"cannot list {self._name!r}: {error.strerror or error}") from None
        unreadable = [path for path, reading in self._scan.readings.items() if reading.is_unreadable]
        for folder in unreadable[:1]:
            self._log.warn("the master's user may not read {folder!r}, so it is not listed", folder=folder)
        if local and len(self._scan.anchors) <= _MAX_ANCHORS_ON_REACTOR:
            read = set(self._scan.folders).difference(earlier.folders if was_trusted else ())
            read.update(folder for folder in self._scan.folders if folder.path in changed or not folder.settled)
            self._trusted = await self._watch(list(read), is_gap_expected=bool(unreadable))
        self._finished = self._begun
        self._rested_at = (now := self._clock.seconds()) + _REST_FACTOR * (now - began)

    def _current_scan(self, changed: set[str], must_scan: bool, is_watched: bool) -> tuple[Scan, bool]:
        scan = self._scan
        if must_scan or not all_hold(scan.anchors):
            scan = self._run_scan(scan, scan.readings.keys())
        elif changed := changed | {each.path for each in scan.folders if not (is_watched or all_hold([each]))}:
            scan = self._run_scan(scan, changed)
        return scan, self._mounts.are_local(scan.anchors + scan.folders)

    async def _watch(self, folders: list[Witness], *, is_gap_expected: bool) -> bool:
        """Whether every change from now on will be heard of."""
        for path in self._watches.keys() - {folder.path for folder in self._scan.folders}:
            self._watcher.unwatch(*self._watches.pop(path))
        for first in range(0, len(folders), _WATCHES_PER_TURN):
            new = [folder for folder in folders[first : first + _WATCHES_PER_TURN] if self._add_watch(folder.path)]
            if new and not await self._threads.run(all_hold, new):  # Between the walk and the watch.
                self._changed.update(folder.path for folder in new)
        is_whole = len(self._watches) == len(self._scan.folders)
        if self._closed:
            self.close()
        elif not (is_whole or is_gap_expected or self._changed):
            self._log.warn(
                "cannot watch all of {tree!r}, so listing it is slower; is fs.inotify.max_user_watches too low?",
                tree=self._name,
            )
        return is_whole

    def _add_watch(self, path: str) -> bool:
        """Whether it is a new one: the path may lead to another folder than before."""
        old, listener = self._watches.pop(path, None) or (None, partial(self._note_change, path))
        watch = self._watcher.watch(path, listener)
        if old is not None and old != watch:
            self._watcher.unwatch(old, listener)
        if watch is not None:
            self._watches[path] = (watch, listener)
        return watch not in (None, old)
