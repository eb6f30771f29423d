"""Keys by state."""

from itertools import groupby
from operator import attrgetter

from tmaster.access import Operations
from tmaster.access.audit import AuditLog
from tmaster.errors import BadMessage
from tmaster.fleet.keys.ring import KeyRing
from tmaster.runtime.threads import Threads
from tmaster.runtime.turns import Turns
from tmaster.sansio.crypto.fingerprints import fingerprint
from tmaster.sansio.wire.fields import Load
from tmaster.storage.key_store import KeyRecord, KeyState
from tmaster.web.exchange import HttpError, HttpReply, Request, Route

from .paging import page_of

KeyListing = dict[str, list[Load]]  # By state.


class KeyOverview:
    """Reading 10,000 key files takes half a second, so the listing is kept until one of them changes."""

    def __init__(
        self, operations: Operations, keys: KeyRing, hash_type: str, audit: AuditLog, threads: Threads
    ) -> None:
        self._operations = operations
        self._keys = keys
        self._hash_type = hash_type
        self._audit = audit
        self._threads = threads
        self._listing: KeyListing = {}
        self._is_current = False
        self._reading = Turns(1)

    def routes(self) -> list[Route]:
        return [Route("GET", "/master/keys", self._list)]

    def key_changed(self, state: KeyState, minion: str) -> None:
        self._is_current = False

    async def _list(self, request: Request) -> HttpReply:
        if not (await self._operations.view(request.operator)).sees_fingerprints:
            self._audit.refused(request.operator, "read", "the ACL hides the keys")
            raise HttpError(403, "the ACL hides the keys")
        state, part = request.query.get("state", "pending"), request.query.get("search", "").strip().lower()
        found = {
            name: [row for row in rows if part in row["id"].lower() or part in row["fingerprint"]] if part else rows
            for name, rows in (await self._current()).items()
        }
        if state not in found:
            raise BadMessage("parameter 'state' is accepted, pending, rejected or denied")
        counts = {name: len(rows) for name, rows in found.items()}
        return HttpReply({"keys": page_of(request, found[state]), "total": counts[state], "counts": counts})

    async def _current(self) -> KeyListing:
        async with self._reading:
            self._keys.accepted()  # It takes in what the watcher has seen.
            if not (self._is_current and self._listing):
                self._is_current, self._listing = True, {}  # First, so that a change during the read counts.
                self._listing = await self._threads.run(self._arrange, await self._keys.records())
            return self._listing

    def _arrange(self, records: list[KeyRecord]) -> KeyListing:
        """`others` are the states of the id's other keys."""
        listing: KeyListing = {state.name.lower(): [] for state in KeyState}
        for minion, own in groupby(sorted(records, key=attrgetter("minion")), attrgetter("minion")):
            by_state = {record.state.name.lower(): record for record in own}
            for state, record in by_state.items():
                row = {"id": minion, "fingerprint": fingerprint(record.pem, self._hash_type), "address": record.address}
                others = [other for other in by_state if other != state]
                listing[state].append(row | {"first_seen": record.first_seen, "others": others})
        return listing
