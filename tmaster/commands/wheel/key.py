"""`key.*` for minions' keys: listing them and moving them between states."""

import os
import re
from collections.abc import Awaitable, Callable, Iterable
from fnmatch import translate
from pathlib import Path
from typing import Any, NamedTuple

from twisted.internet.defer import Deferred, FirstError, gatherResults

from tmaster.access.functions import BadArguments, Functions
from tmaster.commands.runners import arguments
from tmaster.config.schema import one_of
from tmaster.fleet.keys.directory import KeyDirectory
from tmaster.runtime.threads import Threads
from tmaster.sansio.crypto.fingerprints import fingerprint, has_fingerprint
from tmaster.sansio.targeting.patterns import has_wildcard
from tmaster.storage.files.disk import read_regular
from tmaster.storage.key_store import KeyChooser, KeyRecord, KeyState

Names = dict[str, list[str]]  # By the folder of each state.

MAX_KEY_FILE_BYTES = 64 * 1024
_MAX_GLOB_CHARACTERS = 4096
_KEYS_AT_ONCE = 64
_STATE_PREFIXES = {
    "acc": KeyState.ACCEPTED,
    "pre": KeyState.PENDING,
    "un": KeyState.PENDING,
    "rej": KeyState.REJECTED,
    "den": KeyState.DENIED,
}
_hash_type = one_of("md5", "sha1", "sha224", "sha256", "sha384", "sha512")


class Selector(NamedTuple):
    """Only the files that `name` picks are read."""

    name: KeyChooser
    key: Callable[[KeyRecord], object] = bool


class KeyWheel:
    def __init__(
        self, keys: KeyDirectory, master_pem: Callable[[], str], pki_dir: Path, hash_type: str, threads: Threads
    ) -> None:
        self._keys = keys
        self._master_pem = master_pem
        self._pki_dir = pki_dir
        self._hash_type = hash_type
        self._threads = threads

    def register(self, functions: Functions) -> None:
        for run in (
            self.list_all,
            self.glob_match,
            self.details,
            self.finger,
            self.finger_master,
            self.master_key_str,
            self.accept,
            self.accept_dict,
            self.reject,
            self.reject_dict,
            self.delete,
            self.delete_dict,
        ):
            functions.add_wheel(f"key.{run.__name__}", run)
        functions.add_wheel("key.list", self.list_state)
        functions.add_wheel("key.name_match", self.glob_match)
        functions.add_wheel("key.print", self.key_str)

    async def list_all(self) -> Names:
        empty: Names = {state.value: [] for state in KeyState}
        return (
            empty
            | await self._names(Selector(lambda state, minion: True))
            | {"local": await self._threads.run(self._local_names)}
        )

    async def list_state(self, match: Any) -> Names:
        wanted, names = arguments.text("match", match), await self.list_all()
        states = [state.value for prefix, state in _STATE_PREFIXES.items() if wanted.startswith(prefix)]
        return names if wanted.startswith("all") else {state: names[state] for state in states}

    async def glob_match(self, match: Any) -> Names:
        return await self._names(_by_globs(match))

    async def key_str(self, match: Any) -> dict[str, dict[str, str]]:
        return _by_state(await self._select(_by_globs(match)), lambda pem: pem)

    async def details(self, match: Any = "*") -> list[dict[str, Any]]:
        """Not in Salt: what an operator needs to judge a key."""

        def describe(record: KeyRecord) -> dict[str, Any]:
            return {
                "id": record.minion,
                "state": record.state.value,
                "fingerprint": fingerprint(record.pem, self._hash_type),
                "address": record.address,
                "first_seen": record.first_seen,
            }

        return await self._threads.run(list, map(describe, await self._select(_by_globs(match))))

    async def finger(self, match: Any, hash_type: Any = None) -> dict[str, dict[str, str]]:
        digest, is_wanted = self._digest(hash_type), _name_matcher(match)
        records = await self._select(_by_globs(match))

        def compute() -> dict[str, dict[str, str]]:
            local = {
                name: fingerprint(self._local_pem(name), digest) for name in filter(is_wanted, self._local_names())
            }
            return _by_state(records, lambda pem: fingerprint(pem, digest)) | ({"local": local} if local else {})

        return await self._threads.run(compute)

    def finger_master(self, hash_type: Any = None) -> dict[str, dict[str, str]]:
        return {"local": {"master.pub": fingerprint(self._master_pem(), self._digest(hash_type))}}

    def master_key_str(self) -> dict[str, dict[str, str]]:
        return {"local": {"master.pub": f"{self._master_pem()}\n"}}

    async def accept(self, match: Any, include_rejected: Any = False, include_denied: Any = False) -> Names:
        wanted = _by_globs(match)
        await self._move(self._keys.accept, wanted, _sources(rejected=include_rejected, denied=include_denied))
        return await self._names(wanted)

    async def accept_dict(
        self, match: Any, include_rejected: Any = False, include_denied: Any = False, fingerprints: Any = None
    ) -> Names:
        """A key whose id is in `fingerprints` is taken only with that fingerprint, and then as the id's one key."""
        is_listed, is_genuine = _by_listing(match), self._by_fingerprints(fingerprints)
        vouched = set(map(str, fingerprints or ()))

        async def accept(minion: str, source: KeyState) -> bool:
            is_accepted = await self._keys.accept(minion, source)
            for state in (KeyState.PENDING, KeyState.REJECTED) if is_accepted and minion in vouched else ():
                await self._keys.discard(minion, state)  # A rejected one would outrank it.
            return is_accepted

        sources = _sources(rejected=include_rejected, denied=include_denied)
        await self._move(accept, is_listed._replace(key=is_genuine), sources)
        return await self._names(_by_any_listing(match)._replace(key=is_genuine))

    async def reject(self, match: Any, include_accepted: Any = False, include_denied: Any = False) -> Names:
        wanted = _by_globs(match)
        await self._move(self._keys.reject, wanted, _sources(accepted=include_accepted, denied=include_denied))
        return await self._names(wanted)

    async def reject_dict(
        self, match: Any, include_accepted: Any = False, include_denied: Any = False, fingerprints: Any = None
    ) -> Names:
        sources, is_genuine = (
            _sources(accepted=include_accepted, denied=include_denied),
            self._by_fingerprints(fingerprints),
        )
        await self._move(self._keys.reject, _by_listing(match)._replace(key=is_genuine), sources)
        return await self._names(_by_any_listing(match)._replace(key=is_genuine))

    async def delete(self, match: Any) -> Names:
        wanted = _by_globs(match)
        await self._move(self._keys.delete, wanted, KeyState)
        return await self._names(wanted)

    async def delete_dict(self, match: Any, fingerprints: Any = None) -> Names:
        await self._move(
            self._keys.delete, _by_listing(match)._replace(key=self._by_fingerprints(fingerprints)), KeyState
        )
        return await self._names(_by_any_listing(match))

    def _by_fingerprints(self, fingerprints: Any) -> Callable[[KeyRecord], object]:
        expected = {str(id): str(finger) for id, finger in arguments.mapping("fingerprints", fingerprints).items()}
        return lambda key: key.minion not in expected or has_fingerprint(key.pem, expected[key.minion], self._hash_type)

    async def _move(
        self, move: Callable[[str, KeyState], Awaitable[bool]], wanted: Selector, sources: Iterable[KeyState]
    ) -> None:
        async def move_one(record: KeyRecord) -> bool:
            return await move(record.minion, record.state)

        records = await self._select(wanted)
        for state in sources:
            chosen = [record for record in records if record.state is state]
            for start in range(0, len(chosen), _KEYS_AT_ONCE):
                moves = [Deferred.fromCoroutine(move_one(each)) for each in chosen[start : start + _KEYS_AT_ONCE]]
                try:
                    await gatherResults(moves, consumeErrors=True)
                except FirstError as error:
                    error.subFailure.raiseException()

    async def _select(self, wanted: Selector) -> list[KeyRecord]:
        records = await self._keys.records(wanted.name)
        return await self._threads.run(sorted, filter(wanted.key, records), key=lambda record: record.minion.lower())

    async def _names(self, wanted: Selector) -> Names:
        names: Names = {}
        for record in await self._select(wanted):
            names.setdefault(record.state.value, []).append(record.minion)
        return names

    def _digest(self, hash_type: Any) -> str:
        return arguments.parsed("hash_type", _hash_type, hash_type or self._hash_type)

    def _local_names(self) -> list[str]:
        names = (name for name in os.listdir(self._pki_dir) if name.endswith((".pem", ".pub")))
        return sorted((name for name in names if (self._pki_dir / name).is_file()), key=str.lower)

    def _local_pem(self, name: str) -> str:
        return read_regular(self._pki_dir / name, MAX_KEY_FILE_BYTES).decode(errors="replace")


def _sources(**included: Any) -> list[KeyState]:
    others = [KeyState[name.upper()] for name, value in included.items() if arguments.flag(f"include_{name}", value)]
    return [KeyState.PENDING, *others]


def _name_matcher(match: Any) -> Callable[[str], object]:
    patterns = arguments.names("match", match)
    names = set(patterns)
    globs = [pattern for pattern in names if has_wildcard(pattern)]
    if sum(map(len, globs)) > _MAX_GLOB_CHARACTERS:
        raise BadArguments(f"Argument 'match': its globs may have at most {_MAX_GLOB_CHARACTERS} characters.")
    matches_glob = re.compile("|".join(map(translate, globs)) or "(?!)").match
    return lambda name: name in names or matches_glob(name)


def _by_globs(match: Any) -> Selector:
    is_wanted = _name_matcher(match)
    return Selector(lambda state, minion: is_wanted(minion))


def _listing(match: Any) -> dict[str, set[str]]:
    listing = arguments.mapping("match", match)
    if listing.keys() - {"local", *(state.value for state in KeyState)}:
        raise BadArguments(f"Argument 'match': its keys are {', '.join(state.value for state in KeyState)}.")
    return {folder: set(arguments.names("match", names)) for folder, names in listing.items()}


def _by_listing(match: Any) -> Selector:
    listing = _listing(match)
    return Selector(lambda state, minion: minion in listing.get(state.value, ()))


def _by_any_listing(match: Any) -> Selector:
    names = set[str]().union(*_listing(match).values())
    return Selector(lambda state, minion: minion in names)


def _by_state(records: list[KeyRecord], show: Callable[[str], str]) -> dict[str, dict[str, str]]:
    shown: dict[str, dict[str, str]] = {}
    for record in records:
        shown.setdefault(record.state.value, {})[record.minion] = show(record.pem)
    return shown
