"""Each minion's grains, pillar and mine, for as long as its key lasts.

Data belongs to a key, not to an id: a host that takes over an id must not read its predecessor's pillar or be
targeted by its grains. So a revocation erases the data. Where it is to be kept (`preserve_minion_cache`, or a key file
that is only corrupt), the key's fingerprint is stored beside it. The data counts again if that same key is accepted,
and is erased if another is.
"""

import hashlib
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from typing import Any

from twisted.application.service import Service
from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from tmaster.config.minions import MinionsConfig
from tmaster.errors import BadMessage, LimitExceeded, StorageError
from tmaster.fleet.events import BusEvent, Origin
from tmaster.fleet.keys.directory import Change, KeyChange, KeyDirectory
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.tasks import Tasks
from tmaster.runtime.threads import Threads
from tmaster.sansio.wire.codec import pack, unpack
from tmaster.storage.minions import Document, MinionChanges, MinionStore, Update

from .cache import MinionCache
from .fields import FieldCache
from .values import NO_ROW, Row, ValuePool, thaw_row

_EVERYTHING = (Document.GRAINS, Document.PILLAR, Document.MINE, Document.FORMER_KEY)
_MINIONS_PER_READ = 32
_UNKNOWN = "unknown"  # In place of a fingerprint.


class MinionData(Service):
    name = "minion-data"

    def __init__(
        self,
        config: MinionsConfig,
        store: MinionStore,
        changes: MinionChanges,
        keys: KeyDirectory,
        clock: IReactorTime,
        disk: Threads,
        tasks: Tasks,
        metrics: Metrics,
    ) -> None:
        self._config = config
        self._store = store
        self._keys = keys
        self._disk = disk
        self._tasks = tasks
        self._log = ThrottledLog(clock, Logger())
        self._cache = MinionCache(store, changes, keys, clock, disk, tasks, self._changed, self._report)
        self._edition = 0
        self._recorded: dict[str, bytes] = {}  # A digest of the last grains and pillar.
        self._former_keys: dict[str, str] = {}  # Whose data `preserve_minion_cache` keeps under an id.
        self._failures = metrics.counter("minion_data_failures_total", "Failed reads and writes of minion data.")
        self.index = self._cache.index
        metrics.gauge("minions_cached", "Minions whose grains are in memory.", lambda: self.index.with_grains)
        self.pillar_fields = FieldCache(Document.PILLAR, store, disk, self._report)
        self.mine_fields = FieldCache(Document.MINE, store, disk, self._report)

    @property
    def edition(self) -> int:
        """Rises with each change to a key or to anyone's data."""
        self._keys.accepted()  # It takes in what the watcher has seen.
        return self._edition

    def note_change(self) -> None:
        self._edition += 1

    def startService(self) -> None:
        super().startService()
        self._store.open()
        holders = self._store.holders(Document.FORMER_KEY)
        for minion, packed in zip(holders, self._store.read(Document.FORMER_KEY, holders), strict=True):
            self._former_keys.setdefault(minion, str(self._unpacked(packed).get("fingerprint")))
        for minion in list(self._former_keys):
            if fingerprint := self._keys.fingerprint(minion):
                self._inherit(minion, fingerprint)
        if not self._config.preserve_minion_cache:  # Salt 3008 leaves the mine behind when it deletes a key.
            for minion in set(self._store.holders(Document.MINE)) - self._keys.accepted():
                self._former_keys.setdefault(minion, _UNKNOWN)
        self._cache.start()

    async def stopService(self) -> None:
        super().stopService()
        await self._cache.stop()

    async def grains(self, minion: str) -> dict[str, Any] | None:
        if not self._config.minion_data_cache:
            return None
        await self._cache.catch_up(minion)
        row = self.index.grains(minion)
        return None if row is NO_ROW else thaw_row(row)

    async def stored_rows(self, minions: Sequence[str]) -> dict[str, Row]:
        """The last grains of minions that are not in memory, for matching only."""
        found = await self._disk.run(self._store.read, Document.GRAINS, minions)
        row = ValuePool().row
        return {minion: row(pack(self._unpacked(packed))) for minion, packed in zip(minions, found, strict=True)}

    async def pillar(self, minion: str) -> dict[str, Any] | None:
        return (await self.documents(Document.PILLAR, [minion])).get(minion)

    async def documents(self, document: Document, minions: Iterable[str]) -> dict[str, dict[Any, Any]]:
        """Of those accepted minions that have one."""
        return {minion: self._unpacked(packed) async for minion, packed in self.packed(document, minions)}

    async def packed(self, document: Document, minions: Iterable[str]) -> AsyncIterator[tuple[str, bytes]]:
        if not (self._config.keeps_mine if document is Document.MINE else self._config.minion_data_cache):
            return
        wanted = self.readable(minions)
        for start in range(0, len(wanted), _MINIONS_PER_READ):
            some = wanted[start : start + _MINIONS_PER_READ]
            for minion, packed in zip(some, await self._disk.run(self._store.read, document, some), strict=True):
                if isinstance(packed, StorageError):
                    self._report(packed)
                elif packed is not None:
                    yield minion, packed

    async def record(
        self, minion: str, grains: Mapping[str, Any], pillar: Mapping[str, Any] | bytes, fingerprint: str | None = None
    ) -> None:
        """`pillar` may be packed. Nothing is stored if the key with that fingerprint has gone meanwhile."""
        current = self._keys.fingerprint(minion)
        if not self._config.minion_data_cache or current is None or fingerprint not in (None, current):
            return
        packed_grains = pack(grains)
        if len(packed_grains) > self._config.grains_bytes:
            raise LimitExceeded(f"the grains exceed tmaster.limits.grains_bytes ({self._config.grains_bytes})")
        packed_pillar = pillar if isinstance(pillar, bytes) else pack(pillar)
        hasher = hashlib.sha256(packed_grains)
        hasher.update(packed_pillar)
        digest = hasher.digest()[:16]
        if self._cache.is_current(minion) and self._recorded.get(minion) == digest:
            return
        await self.write(minion, {Document.GRAINS: packed_grains, Document.PILLAR: packed_pillar}, digest)

    async def write(self, minion: str, documents: dict[Document, bytes | None], digest: bytes | None = None) -> None:
        if digest:
            self._recorded[minion] = digest
        elif Document.GRAINS in documents or Document.PILLAR in documents:
            self._recorded.pop(minion, None)
        try:
            await self._cache.write(Update(minion, documents))
        except (StorageError, LimitExceeded):
            self._failures.inc()
            self._recorded.pop(minion, None)
            raise

    async def catch_up(self, minion: str | None = None) -> None:
        """Brings the index and the field caches up to date, for that minion or for all."""
        await self._cache.catch_up(minion)

    def readable(self, minions: Iterable[str]) -> list[str]:
        """Those whose stored documents belong to their present, accepted key."""
        accepted = self._keys.accepted()
        return [minion for minion in minions if minion in accepted and minion not in self._cache.hidden]

    async def sweep(self, now: float) -> None:
        for minion, former_key in list(self._former_keys.items()):
            if former_key != _UNKNOWN and not self._is_preserved(minion):
                del self._former_keys[minion]
                self._tasks.spawn("minion-data", self._erase(minion))
        for minion in list(self._cache.hidden):
            await self._erase(minion)
        await self._cache.sweep()

    def stored_elsewhere(self, minion: str | None) -> None:
        """Another master of the cluster has changed that minion's data. None stands for any."""
        self._cache.mark_stale(minion)

    def runner_finished(self, event: BusEvent) -> None:
        """`salt-run cache.clear_*` of 3006 and 3007 changes files that no watch covers, but it does fire an event."""
        by_tool = event.origin is Origin.TOOL and event.tag.endswith("/ret")
        if by_tool and str(event.data.get("fun")).startswith("runner.cache."):
            self._cache.mark_stale(None)

    def key_changed(self, change: KeyChange) -> None:
        minion = change.minion
        self.note_change()
        if change.change is Change.ACCEPTED:
            self.index.add(minion)
            self._inherit(minion, change.fingerprint)
            self._cache.mark_stale(minion)
            return
        self._cache.drop(minion)
        self.index.remove(minion)
        if self._is_preserved(minion):
            self._former_keys[minion] = change.fingerprint
            self._write_soon(minion, {Document.FORMER_KEY: pack({"version": 1, "fingerprint": change.fingerprint})})
        else:
            self._tasks.spawn("minion-data", self._erase(minion))

    def _is_preserved(self, minion: str) -> bool:
        """A corrupt key file may be mended, so its data waits as well."""
        return self._config.preserve_minion_cache or minion in self._keys.unusable()

    def _inherit(self, minion: str, fingerprint: str) -> None:
        former = self._former_keys.pop(minion, None)
        if former == fingerprint:
            self._write_soon(minion, {Document.FORMER_KEY: None})
        elif former is not None:
            self._tasks.spawn("minion-data", self._erase(minion))

    async def _erase(self, minion: str) -> None:
        """If it fails, each sweep tries again."""
        await self._cache.erase(minion, lambda: self.write(minion, dict.fromkeys(_EVERYTHING)))

    def _write_soon(self, minion: str, documents: dict[Document, bytes | None]) -> None:
        self._tasks.spawn("minion-data", self.write(minion, documents))

    def _changed(self, minion: str, document: Document, by_us: bool) -> None:
        self.note_change()
        (self.mine_fields if document is Document.MINE else self.pillar_fields).forget(minion)
        if document is Document.PILLAR and not by_us:
            self._recorded.pop(minion, None)

    def _unpacked(self, packed: bytes | StorageError | None) -> dict[Any, Any]:
        try:
            if isinstance(packed, StorageError):
                raise packed
            value = {} if packed is None else unpack(packed)
        except (BadMessage, StorageError) as error:
            self._report(error)
            return {}
        return value if isinstance(value, dict) else {}

    def _report(self, error: Exception) -> None:
        self._failures.inc()
        self._log.error("ignoring cached minion data: {reason}", reason=str(error))
