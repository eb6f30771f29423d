"""Top-level values of grains and pillar, in a form that is small, hashable and shared between minions."""

from collections.abc import Collection, Mapping, Sequence
from itertools import compress
from typing import Any

from tmaster.errors import BadMessage
from tmaster.targeting.limits import Budget
from tmaster.targeting.nested import spellings
from tmaster.targeting.terms import ValueMatch
from tmaster.wire.codec import unpack
from tmaster.wire.maps import split_map

# Text and lists of text are what differs between minions, so they are ready to match. The rest stays packed.
Frozen = str | tuple[str, ...] | bytes

# A minion's grains: the position of each key, then None for every other key, then the values.
Row = tuple[Any, ...]

_POOL_BYTES = 2 * 1024 * 1024
_ENTRY_BYTES = 100
_TEXT_OR_SHORT_LIST = frozenset(range(0x90, 0xC0)) | {0xD9}  # First bytes in msgpack.
_ABSENT = 1
_NO_ROW: Row = ({}, None)


class Pool:
    """Makes equal values one object. It forgets everything when full, which costs one more copy of each."""

    def __init__(self) -> None:
        self._values: dict[bytes, Frozen] = {}
        self._positions: dict[tuple[Any, ...], dict[Any, int]] = {}
        self._size = 0

    def row(self, packed_grains: bytes) -> Row:
        parts = split_map(packed_grains)
        keys, known = tuple(parts), self._values.get
        if (positions := self._positions.get(keys)) is None:
            self._grow(len(keys) * _ENTRY_BYTES)
            positions = self._positions[keys] = {key: index for index, key in enumerate(keys, _ABSENT + 1)}
        return (positions, None, *[known(packed) or self._add(packed) for packed in parts.values()])

    def _add(self, packed: bytes) -> Frozen:
        frozen: Frozen = packed
        if packed[0] in _TEXT_OR_SHORT_LIST:
            value = unpack(packed)
            if value and type(value) is str:
                frozen = value
            elif value and type(value) is list and all(type(item) is str for item in value):
                frozen = tuple(value)
        self._grow(len(packed) + _ENTRY_BYTES)
        self._values[packed] = frozen
        return frozen

    def _grow(self, size: int) -> None:
        if self._size > _POOL_BYTES:
            self._values.clear()
            self._positions.clear()
            self._size = 0
        self._size += size


def thaw(frozen: Frozen) -> Any:
    if isinstance(frozen, bytes):
        return unpack(frozen)
    return frozen if isinstance(frozen, str) else list(frozen)


def thaw_row(row: Row) -> dict[Any, Any]:
    return {key: thaw(row[index]) for key, index in row[0].items()}


def rows_matching(rows: Mapping[str, Row], ids: Collection[str], match: ValueMatch, budget: Budget) -> set[str]:
    find, field = rows.get, match.field
    if field is None:
        return {name for name in ids if _whole_row_matches(find(name, _NO_ROW), match, budget)}
    if len(keys := spellings(field)) == 1:
        values = [(row := find(name, _NO_ROW))[row[0].get(field, _ABSENT)] for name in ids]
    else:
        values = [(row := find(name, _NO_ROW))[row[0].get(field) or row[0].get(keys[1], _ABSENT)] for name in ids]
    return values_matching(ids, values, match, budget)


def values_matching(
    ids: Collection[str], values: Sequence[Frozen | None], match: ValueMatch, budget: Budget
) -> set[str]:
    """Tests each distinct value once."""
    test, check = match.test, budget.check
    good: set[Frozen | None] = set()
    for value in dict.fromkeys(values):
        check()
        if value is not None and test(value if type(value) is str else _thaw_or_nothing(value), budget):
            good.add(value)
    return set(compress(ids, map(good.__contains__, values)))


def _whole_row_matches(row: Row, match: ValueMatch, budget: Budget) -> bool:
    return match.test({key: _thaw_or_nothing(row[index]) for key, index in row[0].items()}, budget)


def _thaw_or_nothing(frozen: Frozen) -> Any:
    """An empty map matches nothing. One minion's unreadable value must not fail the target for the rest."""
    try:
        return thaw(frozen)
    except BadMessage:
        return {}
