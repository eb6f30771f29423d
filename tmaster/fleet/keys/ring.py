"""Minions' keys in memory, kept equal to the store however that is changed: by us, by `salt-key`, or by `rm`.

1. The files are the truth. Our own changes are written first, and then read back like anybody else's.
2. An id counts as accepted while its accepted file holds a key and it has no rejected one. Each change of that key is
   announced to the listeners, a replacement as a revocation and then an acceptance.
3. A file that cannot be read just now says nothing about the key. It is read again each second.
4. Where inotify cannot watch a folder, or loses events, the folders are scanned instead.
"""

import re
from collections.abc import Callable, Mapping, Set
from functools import partial

from twisted.application.service import Service
from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from tmaster.errors import BadMessage
from tmaster.fleet.events import EventBus
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.tasks import Tasks
from tmaster.runtime.threads import Threads
from tmaster.runtime.watcher import Watcher
from tmaster.sansio.crypto.rsa import BadKey, PublicKey
from tmaster.sansio.wire.names import is_minion_id
from tmaster.storage.key_store import KeyChooser, KeyRecord, KeyState, KeyStore

from .decision import Known
from .directory import Change, KeyChange

# A file that is rewritten in place is empty for a moment. That must not count as a revocation.
REWRITE_SECONDS = 1.0
# 3008's `salt-key` writes a key under such a name and then renames it. That is no minion that came and was revoked.
_DRAFT = re.compile(r"tmp[a-z0-9_]{8}")


class KeyRing(Service):
    """Every look-up first takes in the changes that the watcher has seen, so a `salt-key` command counts at once.

    A changed file is read on the reactor: it is one small file, and no request may be judged before it is read.
    """

    name = "keys"

    def __init__(
        self,
        clock: IReactorTime,
        store: KeyStore,
        watcher: Watcher,
        disk: Threads,
        tasks: Tasks,
        events: EventBus,
        metrics: Metrics,
    ) -> None:
        self._clock = clock
        self._store = store
        self._watcher = watcher
        self._disk = disk
        self._tasks = tasks
        self._events = events
        self._log = ThrottledLog(clock, Logger())
        self._keys: dict[KeyState, dict[str, PublicKey | None]] = {state: {} for state in KeyState}  # None: corrupt.
        self._stamps: dict[KeyState, dict[str, int]] = {state: {} for state in KeyState}
        self._accepted: dict[str, PublicKey] = {}
        self._unusable: set[str] = set()
        self._to_reread: dict[tuple[KeyState, str], float] = {}  # And since when.
        self._listeners: list[Callable[[KeyChange], object]] = []
        self._file_listeners: list[Callable[[KeyState, str], object]] = []
        self._watches = {state: partial(self._on_change, state) for state in KeyState}
        self._all_watched = False
        self._rescanning = False
        self._unreadable = metrics.counter("key_read_failures_total", "Key files that were unreadable or corrupt.")
        metrics.gauge("keys", "Minions' keys.", self._counts, "state")

    def startService(self) -> None:
        super().startService()
        self._store.prepare()
        self._watch()
        listeners = self._listeners, self._file_listeners
        self._listeners, self._file_listeners = [], []  # What is there at start is no change.
        for state in KeyState:
            for minion in self._store.stamps(state):
                self._read(state, minion)
        self._listeners, self._file_listeners = listeners

    def accepted(self) -> Set[str]:
        self._watcher.poll()
        return self._accepted.keys()

    def unusable(self) -> Set[str]:
        return self._unusable

    def accepted_key(self, minion: str) -> PublicKey | None:
        self._watcher.poll()
        return self._accepted.get(minion)

    def fingerprint(self, minion: str) -> str | None:
        key = self._accepted.get(minion)
        return key.fingerprint if key else None

    def fingerprints(self) -> dict[str, str]:
        return {minion: key.fingerprint for minion, key in self._accepted.items()}

    def known(self, minion: str) -> Known:
        self._watcher.poll()
        return {state: keys[minion] for state, keys in self._keys.items() if minion in keys}

    def names(self, state: KeyState) -> list[str]:
        self._watcher.poll()
        return list(self._keys[state])

    def count(self, state: KeyState) -> int:
        return len(self._keys[state])

    def subscribe(self, listener: Callable[[KeyChange], object]) -> None:
        self._listeners.append(listener)

    def on_file_read(self, listener: Callable[[KeyState, str], object]) -> None:
        """Called for each key file, in any state, that may have changed."""
        self._file_listeners.append(listener)

    def refresh(self, state: KeyState, minion: str) -> None:
        """For a file that this master has changed, so that it counts also where nothing can be watched."""
        self._watcher.poll()
        if not self._all_watched or (state, minion) in self._to_reread:
            self._read(state, minion)

    def announce_departed(self, before: Mapping[str, str]) -> None:
        for minion, fingerprint in before.items():
            if (current := self.fingerprint(minion)) != fingerprint:
                self._announce(minion, fingerprint, current)

    async def records(self, wanted: KeyChooser | None = None) -> list[KeyRecord]:
        return await self._disk.run(self._store.records, wanted)

    async def accept(self, minion: str, source: KeyState = KeyState.PENDING) -> bool:
        return await self._move(minion, source, KeyState.ACCEPTED, "accept")

    async def reject(self, minion: str, source: KeyState = KeyState.PENDING) -> bool:
        return await self._move(minion, source, KeyState.REJECTED, "reject")

    async def delete(self, minion: str, state: KeyState = KeyState.ACCEPTED) -> bool:
        if removed := await self.discard(minion, state):
            self._events.fire("salt/key", {"result": True, "act": "delete", "id": minion})
        return removed

    async def discard(self, minion: str, state: KeyState) -> bool:
        removed = await self._disk.run(self._store.remove, state, minion)
        self._read(state, minion)
        return removed

    async def put(self, minion: str, pem: str, state: KeyState = KeyState.ACCEPTED) -> None:
        await self.store(minion, pem, state)
        if state is KeyState.ACCEPTED:
            self._events.fire("salt/key", {"result": True, "act": "accept", "id": minion})

    async def store(self, minion: str, pem: str, state: KeyState, address: str | None = None) -> None:
        """Like `discard` it fires no `salt/key`, which stands for an operator's act."""
        try:
            PublicKey.from_pem(pem.encode())
        except BadKey as error:
            raise BadMessage(f"the key for {minion!r:.80}: {error}") from None
        await self._disk.run(self._store.write, state, minion, pem, address)
        self._read(state, minion)

    async def recheck(self, now: float) -> None:
        """Makes up for what the watcher cannot tell. Call it every second or so."""
        for (state, minion), since in list(self._to_reread.items()):
            if not _DRAFT.fullmatch(minion) or now - since >= REWRITE_SECONDS:
                self._read(state, minion)
        if not self._all_watched:
            await self.rescan(now)

    async def rescan(self, now: float) -> None:
        if self._rescanning:
            self._all_watched = False  # That scan may have passed the change already.
            return
        self._rescanning = True
        try:
            self._watch()
            for state in KeyState:
                for minion in await self._disk.run(self._changed, state, self._stamps[state].copy()):
                    self._read(state, minion)
        finally:
            self._rescanning = False

    def _changed(self, state: KeyState, before: dict[str, int]) -> set[str]:
        return {minion for minion, _ in before.items() ^ self._store.stamps(state).items()}

    async def _move(self, minion: str, source: KeyState, destination: KeyState, act: str) -> bool:
        moved = await self._disk.run(self._store.move, minion, source, destination)
        self._read(destination, minion)
        self._read(source, minion)
        if moved:
            self._events.fire("salt/key", {"result": True, "act": act, "id": minion})
        return moved

    def _watch(self) -> None:
        watches = [self._watcher.watch(self._store.folder(state), self._watches[state]) for state in KeyState]
        self._all_watched = None not in watches

    def _on_change(self, state: KeyState, name: str | None) -> None:
        if name is None:
            self._all_watched = False
            self._tasks.spawn("key-rescan", self.rescan(self._clock.seconds()))
        elif _DRAFT.fullmatch(name) and name not in self._keys[state]:
            self._to_reread.setdefault((state, name), self._clock.seconds())
        elif is_minion_id(name):
            self._read(state, name)

    def _read(self, state: KeyState, minion: str) -> None:
        now = self._clock.seconds()
        for listener in self._file_listeners:
            listener(state, minion)
        try:
            found = self._store.read(state, minion)
        except OSError as error:  # Such as no descriptor left: that says nothing about the key.
            self._complain(state, minion, error)
            self._to_reread.setdefault((state, minion), now)
            if isinstance(error, PermissionError) or minion not in self._keys[state]:
                self._keys[state][minion] = None
                self._settle(minion)
            return
        if found is None:
            self._keys[state].pop(minion, None)
            self._stamps[state].pop(minion, None)
        else:
            try:
                self._keys[state][minion] = PublicKey.from_pem(found[0]) if state is not KeyState.DENIED else None
            except BadKey as error:
                if now - self._to_reread.setdefault((state, minion), now) < REWRITE_SECONDS:
                    self._keys[state].setdefault(minion, None)
                    self._settle(minion)
                    return
                self._complain(state, minion, error)
                self._keys[state][minion] = None
            self._stamps[state][minion] = found[1]
        self._to_reread.pop((state, minion), None)
        self._settle(minion)

    def _complain(self, state: KeyState, minion: str, error: Exception) -> None:
        self._unreadable.inc()
        self._log.error(
            "cannot read key {minion!r} in {folder}: {error}", minion=minion, folder=state.value, error=error
        )

    def _settle(self, minion: str) -> None:
        before = self._accepted.get(minion)
        is_accepted = minion in self._keys[KeyState.ACCEPTED] and minion not in self._keys[KeyState.REJECTED]
        after = self._keys[KeyState.ACCEPTED][minion] if is_accepted else None
        self._unusable.discard(minion)
        if after is None:
            self._accepted.pop(minion, None)
            if is_accepted:
                self._unusable.add(minion)
        else:
            self._accepted[minion] = after
        if after != before and self._listeners:
            self._announce(minion, before.fingerprint if before else None, after.fingerprint if after else None)

    def _announce(self, minion: str, before: str | None, after: str | None) -> None:
        for change, fingerprint in ((Change.REVOKED, before), (Change.ACCEPTED, after)):
            for listener in self._listeners if fingerprint else ():
                try:
                    listener(KeyChange(change, minion, fingerprint or ""))
                except Exception:  # noqa: BLE001 (the others must still hear of a revocation)
                    self._log.failure("a listener failed on the key of {minion!r}", minion=minion)

    def _counts(self) -> dict[tuple[str, ...], float]:
        return {(state.name.lower(),): len(keys) for state, keys in self._keys.items()}
