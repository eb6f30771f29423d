"""The accepted minions and their grains, laid out for matching.

Walking 50,000 scattered objects is bound by memory latency, at about a microsecond each. So each minion has a slot,
and each grain has a column: a list with every slot's value. A set of minions is an integer with one byte for each
slot, so `and`, `or` and `not` cost next to nothing. If the fleet has more grains than there are columns, one without
a column gets it when a target names it, from the grain that was named longest ago.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import compress
from operator import is_not

from tmaster.sansio.targeting.limits import CpuBudget
from tmaster.sansio.targeting.terms import GlobTerm, RegexTerm, ValueMatch

from .values import NO_ROW, Frozen, Row, column_of, is_plain_key, matching_values, whole_row_matches

MAX_COLUMNS = 128

Column = list[Frozen | None]


@dataclass(frozen=True, slots=True)
class Snapshot:
    """It does not change with the index, so a thread may use it. The columns that it lacks are made as needed."""

    ids: list[str]
    slots: Mapping[str, int]  # This alone may be newer than the rest.
    rows: list[Row]
    columns: dict[str, Column]
    everyone: int

    @classmethod
    def of(cls, rows: Mapping[str, Row]) -> "Snapshot":
        slots = {name: slot for slot, name in enumerate(rows)}
        return cls(list(rows), slots, list(rows.values()), {}, int.from_bytes(b"\1" * len(rows)))

    def names(self, members: int) -> Iterator[str]:
        return compress(self.ids, self._flags(members))

    def named(self, names: Iterable[str]) -> int:
        flags = bytearray(len(self.ids))
        for name in names:
            if (slot := self.slots.get(name, len(flags))) < len(flags) and self.ids[slot] == name:
                flags[slot] = 1
        return int.from_bytes(flags)

    def by_id(self, term: GlobTerm | RegexTerm, among: int, budget: CpuBudget) -> int:
        return self._keep(among, term.verdicts(self.names(among), budget))

    def by_grains(self, match: ValueMatch, among: int, budget: CpuBudget) -> int:
        if match.field is None:
            rows = compress(self.rows, self._flags(among))
            return self._keep(among, (whole_row_matches(row, match, budget) for row in rows))
        column = self.columns.get(match.field)
        if column is None:
            column = column_of(self.rows, match.field)
            if len(self.columns) < MAX_COLUMNS:
                self.columns[match.field] = column
        good = matching_values(compress(column, self._flags(among)), match, budget)
        return among & int.from_bytes(bytes(map(good.__contains__, column))) if good else 0

    def _flags(self, members: int) -> bytes:
        return members.to_bytes(len(self.ids))

    def _keep(self, among: int, verdicts: Iterable[object]) -> int:
        flags = bytearray(len(self.ids))
        for slot in compress(compress(range(len(flags)), self._flags(among)), verdicts):
            flags[slot] = 1
        return int.from_bytes(flags)


class GrainIndex:
    def __init__(self) -> None:
        self.slots: dict[str, int] = {}
        self.with_grains = 0
        self._ids: list[str] = []
        self._rows: list[Row] = []
        self._taken = bytearray()
        self._free: list[int] = []
        self._columns: dict[str, Column] = {}  # The one used longest ago comes first.
        self._has_every_column = True

    def add(self, minion: str) -> None:
        if minion in self.slots:
            return
        if not self._free:
            self._free.append(len(self._ids))
            self._ids.append("")
            self._rows.append(NO_ROW)
            self._taken.append(0)
            for column in self._columns.values():
                column.append(None)
        slot = self.slots[minion] = self._free.pop()
        self._ids[slot], self._taken[slot] = minion, 1

    def remove(self, minion: str) -> None:
        self.set_grains(minion, NO_ROW)
        if (slot := self.slots.pop(minion, None)) is not None:
            self._ids[slot], self._taken[slot] = "", 0
            self._free.append(slot)

    def grains(self, minion: str) -> Row:
        return self._rows[self.slots[minion]] if minion in self.slots else NO_ROW

    def set_grains(self, minion: str, row: Row) -> None:
        if (slot := self.slots.get(minion)) is None:
            return
        self.with_grains += (row is not NO_ROW) - (self._rows[slot] is not NO_ROW)
        self._rows[slot] = row
        values = dict(zip(*row, strict=True))
        if self._has_every_column and not values.keys() <= self._columns.keys():
            self._add_columns(values)
        for field, column in self._columns.items():
            column[slot] = values.get(field)

    def snapshot(self, fields: Iterable[str | None]) -> Snapshot:
        """For a target that names these grains."""
        wanted = list(fields)
        columns = {field: self._columns[field].copy() for field in wanted if field and field in self._columns}
        needs_rows = len(columns) < len(wanted)
        rows = self._rows.copy() if needs_rows else []
        return Snapshot(self._ids.copy(), self.slots, rows, columns, int.from_bytes(self._taken))

    def learn(self, snapshot: Snapshot) -> None:
        """Keeps the columns that the snapshot made."""
        for field, column in snapshot.columns.items():
            if field in self._columns:
                self._columns[field] = self._columns.pop(field)
            elif snapshot.rows and not self._has_every_column and is_plain_key(field):
                self._columns[field] = self._brought_up_to_date(field, column, snapshot.rows)
        while len(self._columns) > MAX_COLUMNS:
            del self._columns[next(iter(self._columns))]

    def _add_columns(self, fields: Iterable[object]) -> None:
        for field in fields:
            if len(self._columns) >= MAX_COLUMNS:
                self._has_every_column = False
                return
            if isinstance(field, str) and field not in self._columns and is_plain_key(field):
                self._columns[field] = [None] * len(self._ids)

    def _brought_up_to_date(self, field: str, column: Column, rows: list[Row]) -> Column:
        for slot in compress(range(len(rows)), map(is_not, rows, self._rows)):
            (column[slot],) = column_of([self._rows[slot]], field)
        return column + column_of(self._rows[len(rows) :], field)
