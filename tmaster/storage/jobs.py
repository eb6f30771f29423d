"""Where jobs and their returns are kept. Every method blocks, and raises StorageError."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import islice
from typing import Any, NamedTuple, Protocol

from tmaster.errors import BadMessage
from tmaster.sansio.wire.codec import PackedValue, pack, unpack
from tmaster.sansio.wire.fields import Load
from tmaster.sansio.wire.maps import split_map

_LISTED_BYTES = 2048


class JobWrite(NamedTuple):
    """Saving a jid again adds to its minions."""

    jid: str
    load: bytes  # Packed.
    minions: Sequence[str]
    nocache: bool = False  # Its returns are not to be kept.
    replace: bool = True  # False keeps a load that is already there.


class MinionsWrite(NamedTuple):
    """Minions that a syndic expects to answer."""

    jid: str
    syndic: str
    minions: Sequence[str]


class ReturnWrite(NamedTuple):
    jid: str
    minion: str
    result: bytes  # The packed map of `return`, `retcode` and `success`.
    load: bytes  # Packed. It stands in for the job if that is unknown, as one from `salt-call` is.
    out: str = ""
    endtime: str = ""
    syndic: str = ""
    details: bytes = b""  # Packed. The rest of its event, for a store that passes the event on to other masters.


Write = JobWrite | MinionsWrite | ReturnWrite


@dataclass(frozen=True, slots=True)
class StoredJob:
    jid: str
    load: Load  # fun, arg, tgt, tgt_type, user and so on. One that Salt wrote may lack any of them.
    minions: list[str]  # Sorted, with those that syndics reported. Empty in the results of a search.
    endtime: str = ""

    @property
    def arguments(self) -> Any:
        """Salt gives a runner's job none. They are in its event, with the keywords as a plain map."""
        event = self.load.get("return")
        given = (event if isinstance(event, dict) else self.load).get("fun_args")
        if not (str(self.load.get("fun")).startswith(("runner.", "wheel.")) and isinstance(given, list) and given):
            return self.load.get("arg")
        return [*given[:-1], given[-1] | {"__kwarg__": True}] if isinstance(given[-1], dict) else given

    @property
    def metadata(self) -> Any:
        kwargs = self.load.get("kwargs")
        return self.load.get("metadata", kwargs.get("metadata") if isinstance(kwargs, dict) else None)


@dataclass(frozen=True, slots=True)
class JobFilter:
    """A job must meet every condition that is given, and any one item within a condition."""

    functions: Sequence[str] = ()  # Globs.
    without_functions: Sequence[str] = ()  # Names.
    targets: Sequence[str] = ()  # Globs, on the target as it was written.
    metadata: Mapping[str, Any] = field(default_factory=dict)
    user: str | None = None
    since: str = ""  # The lowest jid. A jid starts with its time, so a part such as "20260131" will do.
    before: str = ""  # Only lower jids. The next page is the one before the last jid of this one.
    limit: int | None = None

    def admits_call(self, functions: Sequence[str], user: str) -> bool:
        return (
            self.user in (None, user)
            and not any(function in self.without_functions for function in functions)
            and _any_match(functions, self.functions)
        )

    def admits_details(self, job: StoredJob) -> bool:
        if self.metadata:
            metadata = job.metadata if isinstance(job.metadata, dict) else {}
            if not any(key in metadata and metadata[key] == value for key, value in self.metadata.items()):
                return False
        return _any_match(names_in(job.load.get("tgt")), self.targets)


def names_in(value: object) -> tuple[str, ...]:
    """A job's `fun` or `tgt`, each of which is text or a list."""
    return tuple(item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str))


def with_packed_return(result: bytes) -> Load:
    if "return" not in (fields := split_map(result)):
        raise BadMessage("a result has no return")
    return {name: PackedValue(packed) if name == "return" else unpack(packed) for name, packed in fields.items()}


def abridged(value: Any) -> Any:
    """For a list of jobs. Each item is cut by itself, so that a long one does not hide `test=True`."""
    if len(pack(value)) <= _LISTED_BYTES:
        return value

    def short(item: Any) -> Any:
        return item if len(pack(item)) <= _LISTED_BYTES // 8 else "…"

    def short_keywords(item: dict[Any, Any]) -> Any:
        return {
            name: short(item[name])
            for name in (*islice(item, 8), "test", "__kwarg__")
            if name in item and short(name) == name
        }

    if not isinstance(value, list):
        return "…"
    items = value if len(value) <= 8 else [*value[:6], "…", value[-1]]
    return [short_keywords(item) if isinstance(item, dict) and "__kwarg__" in item else short(item) for item in items]


def _any_match(names: Sequence[str], globs: Sequence[str]) -> bool:
    return not globs or any(fnmatchcase(name, glob) for name in names for glob in globs)


class JobStore(Protocol):
    """Jids and ids have been checked for form. Calls of `write` do not overlap, nor do `search` and `expire`."""

    def open(self) -> None:
        """Recovers from a crash. Its time does not depend on the number of jobs."""

    def write(self, writes: Sequence[Write]) -> list[bool | Exception]:
        """In order and durably. False for a return that was already there, which stays as it is."""

    def job(self, jid: str) -> StoredJob | None: ...

    def summaries(self, jids: Sequence[str]) -> list[StoredJob]:
        """Those that are there, without their minions."""

    def returned(self, jid: str) -> dict[str, int]:
        """The size of each return, by minion, sorted."""

    def packed_returns(self, jid: str) -> dict[str, Load]:
        """As `returns`, with each `return` a PackedValue."""

    def returns(self, jid: str, minions: Sequence[str] | None = None) -> dict[str, Load]:
        """By minion: `return`, and `retcode`, `success` and `out` where the return had them."""

    def search(self, wanted: JobFilter) -> list[StoredJob]:
        """From the highest jid down."""

    def expire(self, before: float, limit: int) -> int:
        """Removes up to `limit` jobs that nothing was added to since `before`, and says how many."""

    def checkpoint(self) -> None:
        """Called every few seconds, for whatever keeps recovery short."""

    def close(self) -> None:
        """Also cuts short a `search` or `expire` that is under way."""
