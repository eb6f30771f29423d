"""Local files that are kept equal to one kind of record, though stock tools change them too.

Where the two differ, one position tells who is right: the one up to which this master had copied every change. A
record that changed after it wins. Otherwise the file was changed here, and goes up. A master that has never copied,
or not since the deletions that the database has forgotten, has no say at all.
"""

import contextlib
import threading
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

from tmaster.errors import Conflict

from .records import NO_VALUE, Record, RecordKind, Records

_PUSHED_TOGETHER = 500


class Unsettled(Exception):
    """The file is half written or corrupt, which is neither a value nor a deletion."""


class Replica:
    """A subclass says how to reach the files."""

    kind: RecordKind

    def __init__(self, records: Records) -> None:
        self.records = records
        self.lock = threading.RLock()
        self.known: dict[str, tuple[int, object]] = {}  # The position and gist of each value that both sides have.
        self._ahead: dict[str, int] = {}  # Copied out of turn, so that the feed may yet bring something older.

    def names(self) -> Iterable[str]:
        raise NotImplementedError

    def read(self, name: str) -> bytes | None:
        raise NotImplementedError

    def write(self, name: str, value: bytes | None) -> None:
        raise NotImplementedError

    def gist(self, value: bytes) -> object:
        """Equal for values that mean the same."""
        raise NotImplementedError

    def discard(self, name: str) -> None:
        """Removes a file that the database knows nothing of."""
        self.write(name, None)

    def commit(self, records: list[Record]) -> int:
        return self.records.put(records)

    def put(self, values: Mapping[str, bytes | None]) -> None:
        """The database first, and then the files."""
        with self.lock:
            position = self._commit(values)
            self.take([Record(self.kind, name, value, position) for name, value in values.items()], force=True)

    def take(self, records: Sequence[Record], *, force: bool = False) -> None:
        with self.lock:
            for _, name, value, position in records:
                before = self.known.get(name, (0, None))
                if position <= max(before[0], self._ahead.get(name, 0)):
                    continue
                self._note(name, value, position)
                try:
                    if force or self.known.get(name, (0, None))[1] != before[1]:
                        self.write(name, value)
                except OSError:
                    self._ahead.pop(name, None)
                    self.known.pop(name, None)
                    if before[0]:
                        self.known[name] = before
                    raise

    def passed(self, position: int) -> None:
        if self._ahead:
            with self.lock:
                self._ahead = {name: at for name, at in self._ahead.items() if at > position}

    def push(self, names: Iterable[str]) -> None:
        """Sends up those of these files that were changed here."""
        waiting = iter(names)
        while some := list(islice(waiting, _PUSHED_TOGETHER)):
            with self.lock:
                while changed := self._changed_here(some):
                    try:
                        position = self._commit(changed)
                    except Conflict:
                        self._reload(list(changed))
                    else:
                        for name, value in changed.items():
                            self._note(name, value, position)

    def reconcile(self, copied: int | None) -> None:
        """Compares everything. `copied` is None for a master that has no say."""
        with self.lock:
            before, self.known, self._ahead = self.known, {}, {}
            unmatched, ours = set(self.names()), []
            try:
                for record in self.records.every(self.kind):
                    unmatched.discard(record.name)
                    has_say = copied is not None and record.position <= max(copied, before.get(record.name, (0,))[0])
                    if self._compare(record, has_say):
                        ours.append(record.name)
            except BaseException:
                self.known = before
                raise
            if copied is None:
                for name in unmatched:
                    self.discard(name)
            else:
                self.push([*ours, *unmatched])

    def _compare(self, record: Record, has_say: bool) -> bool:
        """True if the file differs and is right. Otherwise it is made equal, also if it is corrupt."""
        _, name, value, position = record
        self._note(name, value, position)
        with contextlib.suppress(Unsettled):
            if not self._differs(name, self.read(name)):
                return False
            if has_say:
                return True
        self.write(name, value)
        return False

    def _differs(self, name: str, value: bytes | None) -> bool:
        return (value and self.gist(value)) != self.known.get(name, (0, None))[1]

    def _changed_here(self, names: Iterable[str]) -> dict[str, bytes | None]:
        changed = {}
        for name in names:
            with contextlib.suppress(Unsettled):
                if self._differs(name, value := self.read(name)):
                    changed[name] = value
        return changed

    def _reload(self, names: list[str]) -> None:
        """Where another master was first, it wins."""
        for _, name, value, position in self.records.get(self.kind, names):
            gist = self.known.get(name, (0, None))[1]
            self._note(name, value, position)
            if self.known.get(name, (0, None))[1] != gist:
                self.write(name, value)

    def _commit(self, values: Mapping[str, bytes | None]) -> int:
        expected = {name: self.known.get(name, (NO_VALUE,))[0] for name in values}
        return self.commit([Record(self.kind, name, value, expected[name]) for name, value in values.items()])

    def _note(self, name: str, value: bytes | None, position: int) -> None:
        if value is None:
            self.known.pop(name, None)
            self._ahead[name] = position
        else:
            self.known[name] = (position, self.gist(value))
