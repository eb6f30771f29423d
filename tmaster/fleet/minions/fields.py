"""Pillars and mines are too large to hold. The few top-level keys that are asked for are kept, for every minion."""

from collections.abc import AsyncIterator, Callable, Collection, Sequence

from tmaster.errors import BadMessage, StorageError
from tmaster.runtime.threads import Threads
from tmaster.runtime.turns import Turns
from tmaster.sansio.targeting.nested import ABSENT, entry
from tmaster.sansio.wire.maps import split_map
from tmaster.storage.minions import Document, MinionStore

MAX_CACHED_BYTES = 64 * 1024 * 1024
MAX_CACHED_FIELDS = 64
_CELL_BYTES = 80
_DOCUMENTS_PER_READ = 32

Cells = dict[str, bytes | None]  # A packed value for each minion, or None if it has none.


class _Column:
    def __init__(self) -> None:
        self.cells: Cells = {}
        self.size = 0


class FieldCache:
    """When it is full, the field that was asked for longest ago goes. One that does not fit alone is read each time."""

    def __init__(
        self, document: Document, store: MinionStore, disk: Threads, report: Callable[[StorageError], None]
    ) -> None:
        self._document = document
        self._store = store
        self._disk = disk
        self._report = report
        self._columns: dict[str | None, _Column] = {}
        self._reading = Turns(1)  # So that a crowd with one question reads each document once.
        self._changed_while_reading: set[str] = set()

    def forget(self, minion: str) -> None:
        if self._reading.locked:
            self._changed_while_reading.add(minion)
        for column in self._columns.values():
            if minion in column.cells:
                column.size -= _size(column.cells.pop(minion))

    async def scan(self, field: str | None, minions: Collection[str]) -> AsyncIterator[Cells]:
        """The values under `field`, some minions at a time. A field of None stands for the whole document."""
        cells = self._column(field).cells
        unknown = [minion for minion in minions if minion not in cells]
        yield {minion: cells[minion] for minion in minions if minion in cells}
        for start in range(0, len(unknown), _DOCUMENTS_PER_READ):
            async with self._reading:
                found = await self._fetch(field, unknown[start : start + _DOCUMENTS_PER_READ])
            yield found

    async def _fetch(self, field: str | None, minions: Sequence[str]) -> Cells:
        column = self._column(field)
        found = {minion: column.cells[minion] for minion in minions if minion in column.cells}
        if not (unknown := [minion for minion in minions if minion not in found]):
            return found
        self._changed_while_reading.clear()
        for minion, value in zip(unknown, await self._disk.run(self._read, field, unknown), strict=True):
            if isinstance(value, StorageError):
                self._report(value)
                found[minion] = None
                continue
            found[minion] = value
            if minion not in self._changed_while_reading and self._make_room(column, _size(value)):
                column.cells[minion] = value
                column.size += _size(value)
        return found

    def _read(self, field: str | None, minions: Sequence[str]) -> list[bytes | StorageError | None]:
        values = self._store.read(self._document, minions)
        shared: dict[bytes, bytes] = {}
        for index, packed in enumerate(values):
            if isinstance(packed, bytes):
                try:
                    parts = split_map(packed)
                except BadMessage as error:
                    values[index] = StorageError(f"the {self._document.value} of {minions[index]!r} is {error}")
                    continue
                value = packed if field is None else entry(parts, field)
                values[index] = None if value is ABSENT else shared.setdefault(value, value)
        return values

    def _column(self, field: str | None) -> _Column:
        column = self._columns[field] = self._columns.pop(field, _Column())
        if len(self._columns) > MAX_CACHED_FIELDS:
            del self._columns[next(iter(self._columns))]
        return column

    def _make_room(self, column: _Column, size: int) -> bool:
        if column.size + size > MAX_CACHED_BYTES:
            return False
        while sum(each.size for each in self._columns.values()) + size > MAX_CACHED_BYTES:
            del self._columns[next(field for field, each in self._columns.items() if each is not column)]
        return True


def _size(value: bytes | None) -> int:
    return _CELL_BYTES + len(value or b"")
