"""Finds a file among folders, and remembers the answer for as long as it is true."""

import os
from dataclasses import dataclass
from functools import partial
from stat import S_ISREG

from tmaster.errors import StorageError
from tmaster.runtime.cache import ENTRY_BYTES, Cache
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.tasks import SingleFlight
from tmaster.runtime.threads import Threads
from tmaster.storage.files.disk import open_regular

from .file import SMALL_FILE_BYTES, Content, File, Grounds, InMemory, OnDisk
from .policy import Policy
from .witness import ABSENT, Mounts, Witness, all_hold, status_of

CACHE_BYTES = 32 * 1024 * 1024


@dataclass(slots=True)
class _Proof:
    """Apart from the file, so that whoever keeps it does not keep the content too."""

    witnesses: tuple[Witness, ...]
    has_lapsed: bool = False  # For good: a file that came and went again leaves its witness true.

    def holds(self) -> bool:
        self.has_lapsed = self.has_lapsed or not all_hold(self.witnesses)
        return not self.has_lapsed


@dataclass(slots=True)
class _Answer:
    file: File | None
    proof: _Proof
    local: bool
    refusals: tuple[str, ...]


class Finder:
    def __init__(
        self, backend: str, policy: Policy, hash_type: str, threads: Threads, mounts: Mounts, log: ThrottledLog
    ) -> None:
        self._backend = backend
        self._policy = policy
        self._hash_type = hash_type
        self._threads = threads
        self._mounts = mounts
        self._log = log
        self._answers: Cache[tuple[tuple[str, ...], str], _Answer] = Cache(CACHE_BYTES)
        self._searches: SingleFlight[tuple[tuple[str, ...], str], File | None] = SingleFlight()

    async def find(self, roots: tuple[str, ...], relative: str, name: str) -> File | None:
        """`relative` in the first root that has it. Minions know it as `name`."""
        key = (roots, relative)
        if key in self._searches:
            # A fleet asks at once. That search began before this call, so its answer is checked like any kept one.
            await self._searches.run(key, partial(self._find_anew, roots, relative, name))
        known = self._answers.get(key)
        if known:
            is_current = known.proof.holds() if known.local else await self._threads.run(known.proof.holds)
            if is_current:
                return known.file
        anew = partial(self._find_anew, roots, relative, name)
        return await (anew() if key in self._searches else self._searches.run(key, anew))

    async def _find_anew(self, roots: tuple[str, ...], relative: str, name: str) -> File | None:
        key = (roots, relative)
        try:
            answer = await self._threads.run(self._search, roots, relative, name)
        except OSError as error:
            raise StorageError(f"cannot look for {name!r}: {error.strerror or error}") from None
        for refusal in answer.refusals:
            self._log.warn("{name!r} is not served: {reason}", name=name, reason=refusal)
        if not all(witness.settled for witness in answer.proof.witnesses):
            return answer.file
        known = self._answers.get(key)
        if known and not known.proof.has_lapsed and known.proof.witnesses == answer.proof.witnesses:
            return known.file  # Callers that searched side by side share one file, so it is hashed once.
        held = answer.file.content.bytes_held if answer.file else 0
        self._answers.put(key, answer, held + ENTRY_BYTES + len(roots) * (len(relative) + 256))
        return answer.file

    def grounds(self, roots: tuple[str, ...], relative: str) -> Grounds | None:
        known = self._answers.get((roots, relative))
        return known.proof.holds if known and known.local else None

    def _search(self, roots: tuple[str, ...], relative: str, name: str) -> _Answer:
        witnesses, refusals, file = [], [], None
        for root in roots:
            path = os.path.join(root, relative)
            status = status_of(path)
            witnesses.append(Witness.of(path, status))
            if status is None or not S_ISREG(status.st_mode) or self._policy.ignores(path):
                continue
            real = os.path.realpath(path)
            if not self._policy.fence(root).admits(real):
                refusals.append("it is private to the master, or behind a link that may not be followed")
                continue
            try:
                file = File(self._backend, name, path, tuple(map(int, status)), self._load(real))
            except OSError as error:
                if error.errno not in ABSENT:
                    raise
                refusals.append(str(error.strerror))
            break
        return _Answer(file, _Proof(tuple(witnesses)), self._mounts.are_local(witnesses), tuple(refusals))

    def _load(self, real: str) -> Content:
        with open(open_regular(real, follow_links=False), "rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size > SMALL_FILE_BYTES:
                return OnDisk(real, size, self._hash_type, self._threads)
            return InMemory(file.read(size), self._hash_type)
