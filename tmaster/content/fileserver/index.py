"""Keeps the listing of a tree current.

While every folder is watched and no watch has fired, the listing is trusted, and a request costs the reactor one
read of the watcher and a `stat` of each anchor. Otherwise a thread checks the folders' witnesses, and walks the tree
again if one has changed. So a tree that cannot be watched is slower to list, but no staler.
"""

import dataclasses
from collections.abc import Callable

from tmaster.errors import StorageError
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.threads import Threads
from tmaster.runtime.turns import Turns
from tmaster.runtime.watcher import Watcher

from .listing import EMPTY, Listing
from .scan import Scan
from .witness import Mounts, all_hold

_MAX_ANCHORS_ON_REACTOR = 100
_WATCHES_PER_TURN = 500


class Index:
    def __init__(
        self, name: str, scan: Callable[[], Scan], watcher: Watcher, threads: Threads, mounts: Mounts, log: ThrottledLog
    ) -> None:
        self._name = name
        self._run_scan = scan
        self._watcher = watcher
        self._threads = threads
        self._mounts = mounts
        self._log = log
        self._scan = Scan(EMPTY, (), ())
        self._must_scan = True
        self._trusted = False
        self._quiet = False  # No watch has fired since the latest refresh began.
        self._closed = False
        self._watches: set[int] = set()
        self._refreshing = Turns(1)
        self._begun = self._finished = 0

    async def listing(self) -> Listing:
        """The caller has polled the watcher."""
        if not (self._trusted and self._quiet and all_hold(self._scan.anchors)):
            self._trusted = False
            # A refresh that is under way may have passed the place of a change, so wait for one that begins later.
            begun_before = self._begun
            async with self._refreshing:
                if self._finished <= begun_before:
                    await self._refresh()
        return self._scan.listing

    def invalidate(self) -> None:
        """The next listing walks the tree, whatever the witnesses say."""
        self._must_scan = True
        self._quiet = False

    def close(self) -> None:
        self._closed = True
        self._quiet = False
        self._keep_watches(set())

    def _note_change(self, name: str | None) -> None:
        self._quiet = False

    async def _refresh(self) -> None:
        self._begun += 1
        self._quiet, self._trusted = True, False
        must_scan, self._must_scan = self._must_scan, False
        try:
            self._scan, local = await self._threads.run(self._current_scan, must_scan)
        except OSError as error:
            self._must_scan = True
            raise StorageError(f"cannot list {self._name!r}: {error.strerror or error}") from None
        for folder in self._scan.unreadable[:1]:
            self._log.warn("the master's user may not read {folder!r}, so it is not listed", folder=folder)
        if local and len(self._scan.anchors) <= _MAX_ANCHORS_ON_REACTOR:
            self._trusted = await self._watch_folders()
        self._finished = self._begun

    def _current_scan(self, must_scan: bool) -> tuple[Scan, bool]:
        scan = self._scan
        if must_scan or not all_hold(scan.anchors + scan.folders):
            fresh = self._run_scan()
            same = vars(fresh.listing) == vars(scan.listing)
            scan = dataclasses.replace(fresh, listing=scan.listing) if same else fresh
        return scan, self._mounts.are_local(scan.anchors + scan.folders)

    async def _watch_folders(self) -> bool:
        watches: set[int | None] = set()
        unchanged = True
        for first in range(0, len(self._scan.folders), _WATCHES_PER_TURN):
            folders = self._scan.folders[first : first + _WATCHES_PER_TURN]
            watches.update(self._watcher.watch(folder.path, self._note_change) for folder in folders)
            unchanged &= await self._threads.run(all_hold, folders)  # Between the walk and the watch.
        self._keep_watches({watch for watch in watches if watch is not None})
        if self._closed:
            self.close()
        if None in watches and unchanged and not self._scan.unreadable:
            self._log.warn(
                "cannot watch all of {tree!r}, so listing it is slower; is fs.inotify.max_user_watches too low?",
                tree=self._name,
            )
        return unchanged and None not in watches

    def _keep_watches(self, watches: set[int]) -> None:
        for watch in self._watches - watches:
            self._watcher.unwatch(watch, self._note_change)
        self._watches = watches
