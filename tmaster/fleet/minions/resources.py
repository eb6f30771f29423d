"""Resources: things without a key of their own, which a 3008 minion manages and answers for.

Any minion may claim any id, and a claim lets it return results under that id. So an accepted minion's id is never a
resource, and of several claims to one id the oldest holds.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from twisted.application.service import Service
from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from tmaster.errors import BadMessage, LimitExceeded, StorageError, TmasterError
from tmaster.fleet.keys.directory import Change, KeyChange, KeyDirectory
from tmaster.runtime.clock import wall_time
from tmaster.runtime.tasks import Tasks
from tmaster.runtime.threads import Threads
from tmaster.runtime.turns import Turns
from tmaster.sansio.wire.codec import pack, unpack
from tmaster.storage.files.minions import ResourceGrainsBank
from tmaster.storage.minions import Document, MinionStore

from .data import MinionData
from .values import Row, ValuePool, thaw_row

MAX_RESOURCES_PER_MINION = 10_000


@dataclass(frozen=True, slots=True)
class Resource:
    id: str
    host: str
    since: float
    types: frozenset[str]
    grains: Row


class Resources(Service):
    name = "resources"
    _log = Logger()

    def __init__(
        self,
        store: MinionStore,
        bank: ResourceGrainsBank | None,
        data: MinionData,
        keys: KeyDirectory,
        clock: IReactorTime,
        threads: Threads,
        tasks: Tasks,
        limit: int,
    ) -> None:
        """`bank` is None without `minion_data_cache`."""
        self._store = store
        self._bank = bank
        self._unbanked: set[tuple[str, str]] = set()  # The types and ids whose entries in the bank may be out of date.
        self._banking = Turns(1)
        self._data = data
        self._keys = keys
        self._clock = clock
        self._tasks = tasks
        self._limit = limit
        self._threads = threads
        self._by_host: dict[str, dict[str, Resource]] = {}
        self._claims: dict[str, list[Resource]] = {}  # By id, oldest first.

    def startService(self) -> None:
        super().startService()
        hosts = self._store.holders(Document.RESOURCES)
        for host, packed in zip(hosts, self._store.read(Document.RESOURCES, hosts), strict=True):
            try:
                if isinstance(packed, StorageError):
                    raise packed
                self._replace(host, _parse(host, document := unpack(packed or b"")))
                if document["fingerprint"] != self._keys.fingerprint(host):
                    self._forget(host)
            except (TmasterError, LookupError, TypeError, ValueError, AttributeError) as error:
                self._log.error("ignoring the stored resources of {host!r}: {reason!r}", host=host, reason=error)

    def stopService(self) -> Deferred[None]:
        super().stopService()
        return self._banking.run(lambda: None)

    def exist(self) -> bool:
        return bool(self._claims)

    def all(self) -> Iterator[Resource]:
        return filter(None, map(self.find, list(self._claims)))

    def find(self, name: str) -> Resource | None:
        claims = self._claims.get(name)
        return claims[0] if claims and not self._keys.fingerprint(name) and name not in self._keys.unusable() else None

    def owner_of(self, name: str) -> str | None:
        resource = self.find(name)
        return resource.host if resource else None

    def hosts_of(self, ids: Iterable[str]) -> set[str]:
        """The minions that must get a job for these minions and resources."""
        return {self.owner_of(name) or name for name in ids} if self._claims else set(ids)

    async def register(
        self, host: str, fingerprint: str, by_type: Mapping[str, Sequence[str]], grains: Mapping[str, Any]
    ) -> None:
        """Replaces all of that minion's resources. `grains` has keys of the form `type:id`."""
        if sum(map(len, by_type.values())) > MAX_RESOURCES_PER_MINION:
            raise LimitExceeded(f"a minion may have at most {MAX_RESOURCES_PER_MINION} resources")
        known, now = self._by_host.get(host, {}), wall_time(self._clock)
        entries: dict[str, dict[str, Any]] = {}
        for kind, names in by_type.items():
            for name in names:
                since = known[name].since if name in known else now
                own = grains.get(f"{kind}:{name}")
                new = {"since": since, "types": [], "grains": own if isinstance(own, dict) else {}}
                entries.setdefault(name, new)["types"].append(kind)
        if not entries and not known:
            return
        document = {"version": 1, "fingerprint": fingerprint, "resources": entries}
        if len(packed := pack(document)) > self._limit:
            raise LimitExceeded(f"the resources exceed tmaster.limits.grains_bytes ({self._limit})")
        resources = await self._threads.run(_parse, host, document)
        if fingerprint == self._keys.fingerprint(host):
            self._replace(host, resources)
            await self._data.write(host, {Document.RESOURCES: packed if entries else None})

    async def stored_elsewhere(self, host: str, packed: bytes | None) -> None:
        """Takes in what the minion has registered with another master."""
        document = unpack(packed) if packed else None
        resources = await self._threads.run(_parse, host, document) if document else {}
        if not document or document["fingerprint"] == self._keys.fingerprint(host):
            self._replace(host, resources)

    def key_changed(self, change: KeyChange) -> None:
        if change.change is Change.REVOKED and change.minion in self._by_host:
            self._forget(change.minion)

    def _forget(self, host: str) -> None:
        self._replace(host, {})
        self._tasks.spawn("minion-data", self._data.write(host, {Document.RESOURCES: None}))

    def _replace(self, host: str, resources: dict[str, Resource]) -> None:
        names = {*self._by_host.get(host, ()), *resources}
        self._note_for_bank(names)
        for name in self._by_host.pop(host, {}):
            if others := [claim for claim in self._claims.pop(name) if claim.host != host]:
                self._claims[name] = others
        if resources:
            self._by_host[host] = resources
        for name, resource in resources.items():
            self._claims[name] = sorted([*self._claims.get(name, ()), resource], key=lambda claim: claim.since)
        self._note_for_bank(names)
        if self._bank and self._unbanked and not self._banking.locked:
            self._tasks.spawn("resource-grains", self._banking.run(self._update_bank, self._bank))

    def _note_for_bank(self, names: Iterable[str]) -> None:
        if self._bank:
            self._unbanked |= {(kind, name) for name in names for kind in self._types_of(name)}

    def _types_of(self, name: str) -> frozenset[str]:
        return self._claims[name][0].types if name in self._claims else frozenset()

    async def _update_bank(self, bank: ResourceGrainsBank) -> None:
        while self._unbanked:
            due, self._unbanked = self._unbanked, set()
            holders = {
                f"{kind}:{name}": self.find(name) if kind in self._types_of(name) else None for kind, name in due
            }
            await self._threads.run(_write_bank, bank, holders)


def _write_bank(bank: ResourceGrainsBank, holders: Mapping[str, Resource | None]) -> None:
    grains = {name: resource and thaw_row(resource.grains) for name, resource in holders.items()}
    bank.write({name: pack(values) if values else None for name, values in grains.items()})


def _parse(host: str, document: Mapping[str, Any]) -> dict[str, Resource]:
    if document["version"] != 1:
        raise BadMessage("they were stored by a newer tmaster")
    row = ValuePool().row
    return {
        name: Resource(name, host, float(entry["since"]), frozenset(entry["types"]), row(pack(entry["grains"])))
        for name, entry in document["resources"].items()
    }
