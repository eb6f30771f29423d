"""The mine: values that minions leave on the master for one another."""

import contextlib
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from twisted.internet.interfaces import IReactorTime

from tmaster.config.minions import MinionsConfig
from tmaster.errors import BadMessage, LimitExceeded
from tmaster.fleet.keys.directory import KeyDirectory
from tmaster.runtime.cache import ENTRY_BYTES, SizedCache
from tmaster.runtime.pacer import Pacer
from tmaster.runtime.tasks import SingleFlight
from tmaster.runtime.turns import Turns
from tmaster.sansio.targeting import BadTarget, Target
from tmaster.sansio.wire.codec import pack, unpack
from tmaster.sansio.wire.maps import join_map, split_map
from tmaster.storage.minions import Document

from .data import MinionData
from .resolver import TargetResolver

MAX_FUNCTIONS_PER_QUERY = 64
MAX_ANSWER_BYTES = 256 * 1024 * 1024
_MAX_WAITING = 64
_CACHE_BYTES = 64 * 1024 * 1024
_MINIONS_PER_TURN, _READER_COST = 2000, 20

_WRAPPER = "__saltmine_acl__"
_WRAPPER_BYTES = _WRAPPER.encode()


class _Question(NamedTuple):
    target: Target
    functions: tuple[str, ...]
    by_function: bool


class _Answer(NamedTuple):
    packed: bytes
    verdicts: dict[Target, bool]  # On its reader, for each limit that a value has.


class Mine:
    """A fleet asks the same, so an answer is built once for all whom the values' limits treat alike."""

    def __init__(
        self, config: MinionsConfig, keys: KeyDirectory, data: MinionData, resolver: TargetResolver, clock: IReactorTime
    ) -> None:
        self._config = config
        self._keys = keys
        self._data = data
        self._resolver = resolver
        self._turns: dict[tuple[str, str], Turns] = {}
        self._building = Pacer(clock, _MINIONS_PER_TURN)
        self._flights: SingleFlight[tuple[_Question, int], _Answer] = SingleFlight()
        self._answers: SizedCache[tuple[_Question, tuple[bool, ...] | None], _Answer] = SizedCache(_CACHE_BYTES)
        self._edition = -1  # Of the minions' data, when those were built.

    def reconfigure(self, config: MinionsConfig) -> None:
        self._config = config
        self._data.note_change()  # Node groups may have changed.

    async def update(self, minion: str, values: Mapping[str, Any], *, clear: bool = False) -> None:
        packed = {name: pack(value) for name, value in values.items()}
        await self._change(minion, lambda kept: packed if clear else kept | packed)

    async def delete(self, minion: str, function: str) -> None:
        await self._change(minion, lambda kept: {name: value for name, value in kept.items() if name != function})

    async def flush(self, minion: str) -> None:
        await self._change(minion, lambda kept: {})

    async def get(self, reader: str, target: Target, functions: Sequence[str], *, by_function: bool) -> bytes:
        """What `reader` may see, as a packed map by minion, or by function first. One without values is left out."""
        if len(functions) > MAX_FUNCTIONS_PER_QUERY:
            raise LimitExceeded(f"a mine query may name at most {MAX_FUNCTIONS_PER_QUERY} functions")
        rules = self._config.mine_get or {}
        permitted = [each for who, allowed in rules.items() if who.match(reader) for each in allowed]
        wanted = tuple(function for function in functions if any(pattern.match(function) for pattern in permitted))
        if not wanted or not self._config.keeps_mine:
            return join_map({})
        question = _Question(target, wanted, by_function)
        await self._data.catch_up()
        if (edition := self._data.edition) != self._edition:
            self._answers.clear()
            self._edition = edition
        if (first := self._answers.get((question, None))) and not first.verdicts:
            return first.packed
        async with self._turn(reader, "query"):  # So that one minion's slow targets take one thread at most.
            first = first or await self._flights.run((question, edition), partial(self._build, reader, question))
            await self._building.admit(_READER_COST)  # Thousands may have waited for that one answer.
            verdicts = tuple([await self._admits(readers, reader) for readers in first.verdicts])
            if verdicts == tuple(first.verdicts.values()):
                return first.packed
            known = self._answers.get((question, verdicts)) if edition == self._edition else None
            return (known or await self._build(reader, question)).packed

    async def _build(self, reader: str, question: _Question) -> _Answer:
        await self._building.admit(len(self._keys.accepted()))
        edition, verdicts = self._data.edition, dict[Target, bool]()
        found = await self._collect(reader, question, verdicts)
        if question.by_function:
            values = {function: join_map(by_minion) for function, by_minion in found.items()}
        else:
            values = found.get(question.functions[0], {})
        # Minions of all lines take a top-level `serial` for a publish's, and may then discard the whole reply.
        values.pop("serial", None)
        answer = _Answer(join_map(values), dict(sorted(verdicts.items(), key=lambda pair: repr(pair[0]))))
        if edition == self._edition == self._data.edition:
            for key in ((question, None), (question, tuple(answer.verdicts.values()))):
                self._answers.put(key, answer, len(answer.packed) + ENTRY_BYTES * len(verdicts) + len(repr(question)))
        return answer

    async def _collect(
        self, reader: str, question: _Question, verdicts: dict[Target, bool]
    ) -> dict[str, dict[str, bytes]]:
        resolved = await self._resolver.resolve(self._resolver.exact(question.target), certain=True)
        await self._data.catch_up()
        answer: dict[str, dict[str, bytes]] = {}
        size = 0
        for function in question.functions:
            async for cells in self._data.mine_fields.scan(function, self._data.readable(resolved.minions)):
                for minion, value in cells.items():
                    if value and _WRAPPER_BYTES in value:
                        value = await self._unwrap(value, reader, verdicts)
                    if value:
                        answer.setdefault(function, {})[minion] = value
                        size += len(value)
                if size > MAX_ANSWER_BYTES:
                    raise LimitExceeded(f"the answer to a mine query may have at most {MAX_ANSWER_BYTES} bytes")
        return answer

    async def _admits(self, readers: Target, reader: str) -> bool:
        try:
            return await self._resolver.includes(readers, reader)
        except BadTarget:
            return False

    async def _unwrap(self, packed: bytes, reader: str, verdicts: dict[Target, bool]) -> bytes | None:
        """A minion limits who may read a value by wrapping it. A limit that cannot be understood admits nobody."""
        try:
            value = unpack(packed)
            if not isinstance(value, dict) or _WRAPPER not in value:
                return packed
            readers = Target(value["allow_tgt"], value.get("allow_tgt_type", "glob")) if "allow_tgt" in value else None
        except BadMessage:
            return None
        if readers and readers not in verdicts:
            verdicts[readers] = await self._admits(readers, reader)
        return pack(value.get("__data__")) if readers is None or verdicts[readers] else None

    async def _change(self, minion: str, change: Callable[[dict[Any, bytes]], dict[Any, bytes]]) -> None:
        if not self._config.keeps_mine:
            return
        fingerprint = self._keys.fingerprint(minion)
        async with self._turn(minion, "change"):
            kept: dict[Any, bytes] = {}
            async for _, stored in self._data.packed(Document.MINE, [minion]):
                with contextlib.suppress(BadMessage):  # A corrupt mine is replaced.
                    kept = split_map(stored)
            values = change(kept)
            packed = join_map(values)
            if len(packed) > self._config.mine_bytes:
                raise LimitExceeded(f"the mine exceeds tmaster.limits.mine_bytes ({self._config.mine_bytes})")
            if (values or kept) and fingerprint and fingerprint == self._keys.fingerprint(minion):
                await self._data.write(minion, {Document.MINE: packed if values else None})

    @contextlib.asynccontextmanager
    async def _turn(self, minion: str, purpose: str) -> AsyncIterator[None]:
        lock = self._turns.setdefault((minion, purpose), Turns(1))
        if len(lock.waiting) >= _MAX_WAITING:
            raise LimitExceeded(f"{_MAX_WAITING} of this minion's mine requests are waiting")
        try:
            async with lock:
                yield
        finally:
            if not lock.locked:
                self._turns.pop((minion, purpose), None)
