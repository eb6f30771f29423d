"""Top-level values of grains and pillar, in a form that is small, hashable and shared between minions."""

from collections.abc import Callable, Iterable
from typing import Any

from tmaster.errors import BadMessage
from tmaster.sansio.targeting.limits import CpuBudget, TargetTooCostly
from tmaster.sansio.targeting.nested import spellings
from tmaster.sansio.targeting.terms import ValueMatch
from tmaster.sansio.wire.codec import unpack
from tmaster.sansio.wire.maps import split_map

# Text and lists of text are what differs between minions, so they are ready to match. The rest stays packed.
Frozen = str | tuple[str, ...] | bytes

# A minion's grains: the keys, and their values. The garbage collector need not walk plain tuples.
Row = tuple[tuple[Any, ...], tuple[Frozen, ...]]

_POOL_BYTES = 2 * 1024 * 1024
_ENTRY_BYTES = 100
_TEXT_OR_SHORT_LIST = frozenset(range(0x90, 0xC0)) | {0xD9}  # First bytes in msgpack.
_SHORT_BYTES = 1024
_VALUES_PER_CHECK = 64
_SECONDS_PER_LARGE_VALUE = 0.25
NO_ROW: Row = ((), ())


class ValuePool:
    """Makes equal values one object. It forgets everything when full, which costs one more copy of each."""

    def __init__(self) -> None:
        self._values: dict[bytes, Frozen] = {}
        self._keys: dict[tuple[Any, ...], tuple[Any, ...]] = {}
        self._size = 0

    def row(self, packed_grains: bytes) -> Row:
        parts = split_map(packed_grains)
        keys, known = tuple(parts), self._values.get
        if keys not in self._keys:
            self._grow(len(keys) * _ENTRY_BYTES)
        values = [known(packed) or self._add(packed) for packed in parts.values()]
        return self._keys.setdefault(keys, keys), tuple(values)

    def _add(self, packed: bytes) -> Frozen:
        frozen: Frozen = packed
        if packed[0] in _TEXT_OR_SHORT_LIST and len(packed) <= _SHORT_BYTES:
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
            self._keys.clear()
            self._size = 0
        self._size += size


def thaw(frozen: Frozen) -> Any:
    if isinstance(frozen, bytes):
        return unpack(frozen)
    return frozen if isinstance(frozen, str) else list(frozen)


def thaw_row(row: Row) -> dict[Any, Any]:
    return {key: thaw(value) for key, value in zip(*row, strict=True)}


def is_plain_key(field: str) -> bool:
    """Whether it stands only for itself, as `80` and `true` do not."""
    return len(spellings(field)) == 1


def column_of(rows: Iterable[Row], field: str) -> list[Frozen | None]:
    wanted = spellings(field)
    return [next((values[keys.index(key)] for key in wanted if key in keys), None) for keys, values in rows]


def matching_values(values: Iterable[Frozen | None], match: ValueMatch, budget: CpuBudget) -> set[Frozen | None]:
    """Tests each distinct value once."""
    distinct = [value for value in dict.fromkeys(values) if value is not None]
    test = match.test
    good: set[Frozen | None] = set()
    for start in range(0, len(distinct), _VALUES_PER_CHECK):
        budget.check()
        some = distinct[start : start + _VALUES_PER_CHECK]
        good.update(
            [
                each
                for each in some
                if (_test_packed(each, match, budget) if type(each) is bytes else test(each, budget))
            ]
        )
    return good


def whole_row_matches(row: Row, match: ValueMatch, budget: CpuBudget) -> object:
    budget.check()
    return _test_apart(lambda: thaw_row(row), match)


def _test_packed(packed: bytes, match: ValueMatch, budget: CpuBudget) -> object:
    if len(packed) > _SHORT_BYTES:
        budget.check()
        return _test_apart(lambda: unpack(packed), match)
    try:
        return match.test(unpack(packed), budget)
    except TargetTooCostly:
        raise
    except (RecursionError, BadMessage):
        return False


def _test_apart(value: Callable[[], Any], match: ValueMatch) -> object:
    """A value that is too odd to read, or too large to search, does not match. It must not fail the target for all."""
    try:
        return match.test(value(), CpuBudget(_SECONDS_PER_LARGE_VALUE))
    except (RecursionError, BadMessage):
        return False
