"""The audit log: one line of JSON for each attempt to log in, to publish or to call a function.

The file is rotated by size, so whatever is written pushes history out. Three rules keep that history long:

- A line has a bounded size, whatever the arguments and however large the fleet.
- A call that only looks is written once an hour for each caller and subject.
- Refusals past an allowance are only counted, so that callers without rights cannot flood the log.
"""

import contextlib
import datetime
import hashlib
import json
import os
import shutil
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

from twisted.application.service import Service
from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IReactorTime

from tmaster.errors import ConfigError, Problem
from tmaster.runtime.batcher import Batcher
from tmaster.runtime.cache import Cache
from tmaster.runtime.clock import wall_time
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.tasks import Tasks
from tmaster.runtime.threads import Threads
from tmaster.sansio.acl import Invocation
from tmaster.sansio.wire.job import PARENT
from tmaster.storage.files.disk import make_folder, write_all

from .masking import masked_call
from .operator import Operator

FORMAT_VERSION = 1
OLDER_FILES = 4
MAX_TEXT = 1024
MAX_ITEMS = 100
MAX_CHARACTERS = 16_000  # Of all the values in a line.
MAX_ID_CHARACTERS = 2048
SAMPLE_IDS = 10
MAX_DEPTH = 8
CUT = "..."
REFUSALS_PER_MINUTE = 100
LOOK_SECONDS = 3600
MAX_LOOKS = 10_000

Entry = dict[str, Any]


class AuditFile:
    """Opened for each batch, so that logrotate needs no signal. Its methods block."""

    def __init__(self, path: Path, max_bytes: int, former: Path | None = None) -> None:
        """`former` is where an earlier release kept it."""
        self._path = path
        self._former = former
        self._max_bytes = max_bytes

    def prepare(self) -> None:
        try:
            make_folder(self._path.parent, 0o700)
            self._bring_along()
            self.append([])
        except OSError as error:
            raise ConfigError([Problem(f"cannot write the audit log {self._path}: {error.strerror}")]) from None

    def append(self, entries: list[Entry]) -> list[None]:
        lines = "".join(json.dumps(entry, separators=(",", ":")) + "\n" for entry in entries).encode()
        descriptor = os.open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        try:
            size = os.fstat(descriptor).st_size
            if size and os.pread(descriptor, 1, size - 1) != b"\n":  # A full disk cut the last line short.
                lines = b"\n" + lines
            write_all(descriptor, lines)
        finally:
            os.close(descriptor)
        if 0 < self._max_bytes <= size + len(lines):
            self._rotate()
        return [None] * len(entries)

    def _bring_along(self) -> None:
        for ending in ("", *(f".{age}" for age in range(1, OLDER_FILES + 1))) if self._former else ():
            old, new = Path(f"{self._former}{ending}"), Path(f"{self._path}{ending}")
            if old.is_file() and not new.exists():
                # Under another name first, since a copy to another file system can be cut short.
                shutil.copy2(old, draft := new.with_name(".moving"))
                draft.rename(new)
                old.unlink()

    def _rotate(self) -> None:
        for age in range(OLDER_FILES - 1, 0, -1):
            with contextlib.suppress(FileNotFoundError):
                os.replace(f"{self._path}.{age}", f"{self._path}.{age + 1}")
        os.replace(self._path, f"{self._path}.1")


class AuditLog(Service):
    name = "audit"

    def __init__(
        self, file: AuditFile | None, clock: IReactorTime, disk: Threads, tasks: Tasks, metrics: Metrics
    ) -> None:
        self._file = file
        self._batcher = Batcher[Entry, None]("the audit log", disk, file.append if file else lambda _: [])
        self._clock = clock
        self._tasks = tasks
        self._decisions = metrics.counter("access_total", "Requests that were allowed or refused.", "action", "outcome")
        self._minute = 0
        self._refusals: Counter[tuple[str, ...]] = Counter()
        self._left_out = 0
        self._looks: Cache[int, float] = Cache(MAX_LOOKS)  # When each was last written.

    def startService(self) -> None:
        super().startService()
        if self._file:
            self._file.prepare()

    def stopService(self) -> Deferred[None]:
        super().stopService()
        return self._batcher.when_idle()

    def count(self, action: str) -> None:
        """For what was allowed and is not worth a line."""
        self._decisions.inc(action, "allowed")

    def allowed(self, operator: Operator, action: str, calls: Sequence[Invocation] = (), **facts: Any) -> None:
        self.count(action)
        self._write(_entry(operator, action, "allowed", calls, facts))

    def looked(self, operator: Operator, action: str, calls: Sequence[Invocation] = (), **facts: Any) -> None:
        """Like `allowed`, for what changes nothing and is repeated."""
        self.count(action)
        entry, now = _entry(operator, action, "allowed", calls, facts), self._clock.seconds()
        subject = hash(repr(entry | {"jid": None} if calls else entry))  # Each repeat of a call has a new jid.
        last = self._looks.get(subject)
        if last is None or now - last >= LOOK_SECONDS:
            self._looks.put(subject, now)
            self._write(entry)

    def refused(
        self, operator: Operator, action: str, reason: str, calls: Sequence[Invocation] = (), **facts: Any
    ) -> None:
        self._decisions.inc(action, "refused")
        if (minute := int(self._clock.seconds() // 60)) != self._minute:
            self._minute, self._refusals = minute, Counter()
        # Each kind has its own allowance, so that a flood of one hides no other. A reason's start is fixed text.
        kind = (action, operator.proof.value, *reason.split()[:3])
        self._refusals[kind] += 1
        if self._refusals[kind] > REFUSALS_PER_MINUTE:
            self._left_out += 1
        else:
            self._write(_entry(operator, action, "refused", calls, {"reason": reason, **facts}))

    def _write(self, entry: Entry) -> None:
        if self._file is None:
            return
        time = datetime.datetime.fromtimestamp(wall_time(self._clock), datetime.UTC).isoformat()
        entry = {"v": FORMAT_VERSION, "time": time, **entry}
        if self._left_out:
            entry["refusals_left_out"], self._left_out = self._left_out, 0
        self._tasks.spawn("audit log", self._batcher.add(entry))


def _entry(operator: Operator, action: str, outcome: str, calls: Sequence[Invocation], facts: Entry) -> Entry:
    entry: Entry = {"action": action, "outcome": outcome, "user": operator.name, "proof": operator.proof.value}
    entry |= {"eauth": operator.eauth, "address": operator.address}
    entry |= {PARENT: operator.parent} if operator.parent else {}
    abridger = _Abridger()
    for name, fact in facts.items():
        is_ids = name == "minions" or (name == "target" and isinstance(fact, list))
        entry |= _ids(name, fact) if is_ids else {name: abridger.plain(fact)}
    return entry | ({"calls": [abridger.describe(call) for call in calls]} if calls else {})


def _ids(name: str, ids: Sequence[str]) -> Entry:
    """A long list gives way to its start, its length, and a digest by which a list from elsewhere can be checked."""
    if len(ids) <= MAX_ITEMS and sum(map(len, ids)) <= MAX_ID_CHARACTERS:
        return {name: list(ids)}
    digest = hashlib.sha256("\n".join([*sorted(ids), ""]).encode(errors="replace")).hexdigest()
    sample = [each[:MAX_ITEMS] for each in ids[:SAMPLE_IDS]]
    return {name: [*sample, CUT], f"{name}_count": len(ids), f"{name}_sha256": digest}


class _Abridger:
    """Makes of values what JSON can hold, in a size that a person can read. One line's values share an allowance."""

    def __init__(self) -> None:
        self._left = MAX_CHARACTERS

    def describe(self, call: Invocation) -> Entry:
        # Cut first, so that masking costs little however large the arguments are.
        safe = masked_call(Invocation(call.fun, self.plain(list(call.args)), self.plain(call.kwargs)))
        return {"fun": safe.fun[:MAX_TEXT], "args": safe.args, "kwargs": safe.kwargs}

    def plain(self, value: Any, depth: int = 0) -> Any:
        self._left -= 40  # So that many small values count too.
        if value is None or isinstance(value, bool | int):
            return value
        if isinstance(value, Mapping):
            kept = {self._text(str(name)): self.plain(value[name], depth + 1) for name in self._some(value, depth)}
            return kept | ({CUT: CUT} if len(kept) < len(value) else {})
        if isinstance(value, list | tuple):
            items = [self.plain(item, depth + 1) for item in self._some(value, depth)]
            return items + [CUT] * (len(items) < len(value))
        return self._text(f"<{len(value)} bytes>" if isinstance(value, bytes) else str(value))

    def _text(self, text: str) -> str:
        self._left -= min(len(text), MAX_TEXT)
        return text if len(text) <= MAX_TEXT else text[:MAX_TEXT] + CUT

    def _some(self, items: Iterable[Any], depth: int) -> Iterable[Any]:
        return takewhile(lambda _: self._left > 0 and depth < MAX_DEPTH, islice(items, MAX_ITEMS))
