"""What the record needs of a database."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from tmaster.errors import StorageError

_ROWS_AT_ONCE = 500


class RecordLost(StorageError):
    """Its file was removed or damaged, and an empty one has taken its place."""


class Statements(Protocol):
    def __call__(self, sql: str, values: Sequence[object] = ()) -> list[Any]:
        """Each `?` stands for a value."""


class RecordDatabase(Protocol):
    def transaction(self, *, writes: bool) -> AbstractContextManager[Statements]:
        """Those that write take turns."""

    def close(self) -> None: ...


def for_rows(run: Statements, sql: str, rows: Sequence[Sequence[object]]) -> list[Any]:
    """`{rows}` in the statement stands for some of them at a time."""
    found = []
    for some in _slices(rows):
        marks = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
        found += run(sql.format(rows=marks), [value for row in some for value in row])
    return found


def for_names(run: Statements, sql: str, names: Sequence[str]) -> list[Any]:
    """Likewise with `{names}`."""
    return [row for some in _slices(names) for row in run(sql.format(names=",".join("?" * len(some))), some)]


def _slices(items: Sequence[Any]) -> Iterator[Sequence[Any]]:
    return (items[start : start + _ROWS_AT_ONCE] for start in range(0, len(items), _ROWS_AT_ONCE))
