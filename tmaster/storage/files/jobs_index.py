"""What is in the job cache, without reading all of it each time.

Stock `salt-run` adds jobs too, so the folders stay the truth. Jobs lie in 256 shards, and adding or removing one
changes its shard's modification time: a refresh is 256 `stat` calls, and a listing of the shards that changed.
"""

import contextlib
import os
import shutil
import sys
import threading
import time
from bisect import bisect_left, insort
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import attrgetter

from tmaster.storage.jobs import JobFilter, names_in

from . import jobs_layout as layout

# A change this recent could be followed by another with the same time stamp.
_SETTLED_NS = 2_000_000_000
_BY_JID = attrgetter("jid")


@dataclass(slots=True, eq=False)
class _IndexEntry:
    touched: float
    jid: str = ""  # Empty until the job has a load.
    functions: str = ""  # One to a line.
    user: str = ""


@dataclass(slots=True)
class _Shard:
    listed: int | None = None  # Its modification time then.
    entries: dict[str, _IndexEntry] = field(default_factory=dict)
    incomplete: set[str] = field(default_factory=set)


class JobIndex:
    def __init__(self, jobs: layout.JobLayout, closing: threading.Event) -> None:
        self._layout = jobs
        self._closing = closing
        self._shards: dict[str, _Shard] = {}
        self._ordered: list[_IndexEntry] = []

    def candidates(self, wanted: JobFilter) -> Iterator[str]:
        """The jids that the index cannot rule out, from the highest down."""
        self._refresh()
        end = bisect_left(self._ordered, wanted.before, key=_BY_JID) if wanted.before else len(self._ordered)
        verdicts: dict[tuple[str, str], bool] = {}
        for position in reversed(range(bisect_left(self._ordered, wanted.since, key=_BY_JID), end)):
            entry = self._ordered[position]
            call = (entry.functions, entry.user)
            if call not in verdicts:
                verdicts[call] = wanted.admits_call(entry.functions.split("\n"), entry.user)
            if verdicts[call] and not self._closing.is_set():
                yield entry.jid

    def expire(self, before: float, limit: int) -> int:
        self._refresh()
        removed = 0
        problem: OSError | None = None
        for prefix, shard in self._shards.items():
            for name in [name for name, entry in shard.entries.items() if entry.touched < before]:
                if removed >= limit or self._closing.is_set():
                    return removed
                try:
                    removed += self._expire_job(shard, prefix, name, before)
                except OSError as error:  # One folder that we may not remove must not keep the others.
                    problem = error
        if problem:
            raise problem
        return removed

    def _expire_job(self, shard: _Shard, prefix: str, name: str, before: float) -> bool:
        folder = f"{self._layout.root}/{prefix}/{name}"
        touched = shard.entries[name].touched = _touched(folder)
        if touched >= before:
            return False
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            shutil.rmtree(folder)
        self._forget(shard, name)
        return True

    def _refresh(self) -> None:
        prefixes = {name for name in layout.entries(self._layout.root) if len(name) == 2}
        for prefix in prefixes | self._shards.keys():
            if self._closing.is_set():
                return
            self._refresh_shard(self._shards.setdefault(prefix, _Shard()), f"{self._layout.root}/{prefix}")

    def _refresh_shard(self, shard: _Shard, folder: str) -> None:
        try:
            modified = os.stat(folder).st_mtime_ns
        except FileNotFoundError:
            modified = 0
        if modified != shard.listed:
            settled = abs(time.time_ns() - modified) > _SETTLED_NS
            names = set(layout.entries(folder))
            for name in shard.entries.keys() - names:
                self._forget(shard, name)
            for name in names - shard.entries.keys():
                shard.entries[name] = _IndexEntry(_touched(f"{folder}/{name}"))
                shard.incomplete.add(name)
            shard.listed = modified if settled else None
        for name in list(shard.incomplete):
            with contextlib.suppress(PermissionError):
                self._complete(shard, name, f"{folder}/{name}")
        if not shard.incomplete:
            shard.incomplete = set()  # An emptied set keeps its table.

    def _complete(self, shard: _Shard, name: str, folder: str) -> None:
        load = layout.read_load(folder)
        if load is None:
            return
        shard.incomplete.discard(name)
        if self._layout.folder(load["jid"]) == folder:  # Else it is from another `hash_type`, and only expires.
            entry = shard.entries[name]
            entry.jid = load["jid"]
            entry.functions = sys.intern("\n".join(names_in(load.get("fun")))[:1024])
            entry.user = sys.intern(str(load.get("user", "root"))[:256])
            insort(self._ordered, entry, key=_BY_JID)

    def _forget(self, shard: _Shard, name: str) -> None:
        shard.incomplete.discard(name)
        if jid := shard.entries.pop(name).jid:
            del self._ordered[bisect_left(self._ordered, jid, key=_BY_JID)]


def _touched(folder: str) -> float:
    """A folder without a `jid` file may be one that is being made, so it counts by its own age."""
    for path in (f"{folder}/{layout.JID}", folder):
        with contextlib.suppress(OSError):
            return os.stat(path).st_mtime
    return 0
