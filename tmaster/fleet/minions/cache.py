"""What memory holds of the minion store, and how it stays current.

Writes, and checks for changes by others, go through one queue, so their results arrive in the order in which they
happened. A minion that may have changed is stale until it has been checked, and readers wait for that. At start every
minion is stale: nothing is read before the listeners open.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from itertools import groupby, islice, takewhile

from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IDelayedCall, IReactorTime
from twisted.internet.task import deferLater

from tmaster.errors import BadMessage, StorageError
from tmaster.fleet.keys.directory import KeyDirectory
from tmaster.runtime.batcher import Batcher
from tmaster.runtime.tasks import Tasks
from tmaster.runtime.threads import Threads
from tmaster.runtime.turns import Turns
from tmaster.storage.minions import NOTHING, Document, MinionChanges, MinionStore, Update, Versions

from .grain_index import GrainIndex
from .values import NO_ROW, Row, ValuePool

_MINIONS_PER_CHECK = 128
_CHECK_DELAY_SECONDS = 0.1
_LINGER_SECONDS = 0.008  # Under load, many writes then share a trip to the thread, and their replies a turn.


@dataclass(frozen=True, slots=True)
class _Check:
    known: dict[str, Versions | None]


@dataclass(frozen=True, slots=True)
class _Finding:
    minion: str
    versions: Versions
    grains_read: bool = False
    grains: Row | StorageError | None = None
    written: Update | None = None


class MinionCache:
    """`changed` is told of each new pillar and mine: the minion, the document, and whether this master wrote it."""

    def __init__(
        self,
        store: MinionStore,
        changes: MinionChanges,
        keys: KeyDirectory,
        clock: IReactorTime,
        disk: Threads,
        tasks: Tasks,
        changed: Callable[[str, Document, bool], None],
        report: Callable[[StorageError], None],
    ) -> None:
        self._store = store
        self._changes = changes
        self._keys = keys
        self._clock = clock
        self._tasks = tasks
        self._changed = changed
        self._report = report
        self._queue: Batcher[Update | _Check, list[_Finding]] = Batcher(
            "minion data", disk, self._perform, linger=lambda: deferLater(clock, _LINGER_SECONDS)
        )
        self._pool = ValuePool()  # Used in the queue's thread only.
        self._versions: dict[str, Versions] = {}
        self._stale: dict[str, int] = {}  # With the serial number of the mark, oldest first.
        self._marks = 0
        self._checking = Turns(1)
        self._timer: IDelayedCall | None = None
        self._running = False
        self.index = GrainIndex()
        self.hidden: dict[str, object] = {}  # Ids under which the store still holds a revoked key's data.

    def start(self) -> None:
        self._running = True
        for minion in sorted(self._keys.accepted()):
            self.index.add(minion)
        self._changes.start(self.mark_stale)
        self.mark_stale(None)

    async def stop(self) -> None:
        self._running = False
        if self._timer and self._timer.active():
            self._timer.cancel()
        await self._queue.when_idle()

    def mark_stale(self, minion: str | None) -> None:
        """Has that minion, or every one, checked before its data is next used."""
        self._marks += 1
        if minion is None:
            self._stale = dict.fromkeys(self.index.slots, self._marks)
        elif minion in self.index.slots:
            self._stale.pop(minion, None)
            self._stale[minion] = self._marks
        if self._running and self._stale and not (self._timer and self._timer.active()):
            self._timer = self._clock.callLater(_CHECK_DELAY_SECONDS, self._catch_up_soon)

    def is_current(self, minion: str) -> bool:
        self._changes.poll()
        return minion not in self._stale

    async def catch_up(self, minion: str | None = None) -> None:
        """Waits until every change made so far, to that minion or to any, shows."""
        self._changes.poll()
        if minion is not None:
            if minion in self._stale:
                await self._check([minion])
            return
        newest = self._marks
        while self._running and self._stale and next(iter(self._stale.values())) <= newest:
            async with self._checking:
                due = takewhile(lambda name: self._stale[name] <= newest, self._stale)
                await self._check(list(islice(due, _MINIONS_PER_CHECK)))

    async def sweep(self) -> None:
        """Finds the changes that nobody reported. Readers do not wait for it."""
        minions = list(self.index.slots)
        for start in range(0, len(minions), _MINIONS_PER_CHECK):
            if self._running:
                await self._check(minions[start : start + _MINIONS_PER_CHECK])

    def write(self, update: Update) -> Deferred[None]:
        return self._queue.add(update).addCallback(self._apply)

    async def erase(self, minion: str, delete: Callable[[], Awaitable[None]]) -> None:
        """Until `delete` succeeds the id stays in `hidden`, so that a new key never reads the old key's data."""
        attempt = self.hidden[minion] = object()
        await delete()
        if self.hidden.get(minion) is attempt:
            del self.hidden[minion]
            self.drop(minion)

    def drop(self, minion: str) -> None:
        """Forgets what memory holds, and leaves the store as it is."""
        self.index.set_grains(minion, NO_ROW)
        self._versions.pop(minion, None)
        self._stale.pop(minion, None)
        for document in (Document.PILLAR, Document.MINE):
            self._changed(minion, document, False)

    def _catch_up_soon(self) -> None:
        if not self._checking.locked:
            self._tasks.spawn("minion-data", self.catch_up())
        elif self._stale:
            self._timer = self._clock.callLater(_CHECK_DELAY_SECONDS, self._catch_up_soon)

    async def _check(self, minions: Sequence[str]) -> None:
        if not minions:
            return
        newest = self._marks
        await self._queue.add(_Check({name: self._versions.get(name) for name in minions})).addCallback(self._apply)
        for minion in minions:
            if self._stale.get(minion, newest + 1) <= newest:
                del self._stale[minion]

    def _apply(self, findings: list[_Finding]) -> None:
        for finding in findings:
            minion = finding.minion
            if minion in self.hidden or minion not in self.index.slots:
                continue
            before = self._versions.get(minion, NOTHING)
            written = finding.written.documents if finding.written else {}
            if finding.grains_read:
                self._set_grains(minion, finding.grains)
            if finding.versions.facts != before.facts or Document.PILLAR in written:
                self._changed(minion, Document.PILLAR, Document.PILLAR in written)
            if finding.versions.mine != before.mine or Document.MINE in written:
                self._changed(minion, Document.MINE, Document.MINE in written)
            if finding.grains_read or finding.versions.facts == before.facts:
                self._versions[minion] = finding.versions
            else:
                self._versions[minion] = Versions(before.facts, finding.versions.mine)
                self.mark_stale(minion)

    def _set_grains(self, minion: str, grains: Row | StorageError | None) -> None:
        self.index.set_grains(minion, grains if isinstance(grains, tuple) else NO_ROW)
        if isinstance(grains, StorageError):
            self._report(grains)

    def _perform(self, items: list[Update | _Check]) -> list[list[_Finding] | Exception]:
        """In a thread."""
        results: list[list[_Finding] | Exception] = []
        for _, run in groupby(items, type):
            alike = list(run)
            results += self._perform_writes([item for item in alike if isinstance(item, Update)])
            results += [self._perform_check(item) for item in alike if isinstance(item, _Check)]
        return results

    def _perform_writes(self, updates: list[Update]) -> list[list[_Finding] | Exception]:
        results: list[list[_Finding] | Exception] = []
        for update, versions in zip(updates, self._store.write(updates) if updates else (), strict=True):
            if isinstance(versions, StorageError):
                results.append(versions)
            else:
                grains = self._row(update.minion, update.documents.get(Document.GRAINS))
                results.append([_Finding(update.minion, versions, Document.GRAINS in update.documents, grains, update)])
        return results

    def _perform_check(self, check: _Check) -> list[_Finding]:
        found = dict(zip(check.known, self._store.versions(list(check.known)), strict=True))
        changed = [name for name, known in check.known.items() if found[name] != known]
        unread = [name for name in changed if not (known := check.known[name]) or known.facts != found[name].facts]
        grains = dict(zip(unread, self._store.read(Document.GRAINS, unread), strict=True))
        return [_Finding(name, found[name], name in grains, self._row(name, grains.get(name))) for name in changed]

    def _row(self, minion: str, grains: bytes | StorageError | None) -> Row | StorageError | None:
        try:
            return self._pool.row(grains) if isinstance(grains, bytes) else grains
        except BadMessage as error:
            return StorageError(f"the grains of {minion!r} are {error}")
