"""What the master already knows of minions, keys and jobs, a page at a time. No minion is asked anything.

Each answer is cut down to the caller's View.
"""

import math
from collections.abc import Mapping
from typing import Any

from tmaster import __version__
from tmaster.access import Operations, View
from tmaster.access.audit import AuditLog
from tmaster.automation.runs.control import RunControl
from tmaster.config.web import WebConfig
from tmaster.errors import BadMessage
from tmaster.fleet.jobs.cache import JobCache
from tmaster.fleet.keys.directory import KeyDirectory
from tmaster.fleet.keys.ring import KeyRing
from tmaster.fleet.minions.data import MinionData
from tmaster.fleet.minions.presence import Presence
from tmaster.fleet.minions.resolver import TargetResolver
from tmaster.runtime.threads import Threads
from tmaster.runtime.turns import Turns
from tmaster.sansio.crypto.fingerprints import fingerprint
from tmaster.sansio.targeting import Target
from tmaster.sansio.verdict import Verdict, verdict_of
from tmaster.sansio.wire.codec import pack
from tmaster.sansio.wire.fields import Load
from tmaster.storage.jobs import JobFilter, StoredJob
from tmaster.storage.key_store import KeyRecord, KeyState

from .chunks import CLIENTS
from .exchange import HttpError, HttpReply, Request, Route

DEFAULT_PAGE, MAX_PAGE = 100, 1000
MAX_SEARCH_WORDS = 8
RETURNS_BYTES = 4 * 2**20  # Of a job's returns in one reply. The others are fetched one by one.
LISTED_GRAINS = ("os", "osrelease", "kernelrelease", "saltversion", "num_cpus", "mem_total")
_LISTED_BYTES = 2048  # Of a job's arguments, or its target, in a list of jobs.
_CHATTER = ("saltutil.find_job",)

KeyListing = dict[str, list[Load]]  # By state.


def _page(request: Request, items: list[Any]) -> list[Any]:
    offset = request.count("offset", 0, 0, 10**9)
    return items[offset : offset + request.count("limit", DEFAULT_PAGE, 1, MAX_PAGE)]


class MinionOverview:
    def __init__(
        self,
        config: WebConfig,
        master_id: str,
        operations: Operations,
        keys: KeyDirectory,
        presence: Presence,
        data: MinionData,
        resolver: TargetResolver,
        audit: AuditLog,
    ) -> None:
        self._config = config
        self._master_id = master_id
        self._operations = operations
        self._keys = keys
        self._presence = presence
        self._data = data
        self._resolver = resolver
        self._audit = audit

    def reconfigure(self, config: WebConfig) -> None:
        self._config = config

    def routes(self) -> list[Route]:
        return [
            Route("GET", "/master/session", self._session),
            Route("GET", "/master/minions", self._list),
            Route("GET", "/master/minions/{id}", self._show),
        ]

    async def _session(self, request: Request) -> HttpReply:
        view = await self._operations.view(request.operator)
        may = {
            "publish": bool(view.operator.rights.targets()),
            "see_keys": _sees_key_details(view),
            "see_load": view.sees_load,
            "see_all_minions": view.sees_all_minions,
            **{f"{act}_keys": view.may_call("wheel", f"key.{act}_dict") for act in ("accept", "reject", "delete")},
        }
        clients = [client for client in CLIENTS if client in self._config.netapi_enable_clients]
        master = {"id": self._master_id, "version": __version__}
        return HttpReply({"user": view.operator.name, "master": master, "clients": clients, "may": may})

    async def _list(self, request: Request) -> HttpReply:
        view, state = await self._operations.view(request.operator), request.query.get("state", "all")
        if state not in ("all", "connected", "away"):
            raise BadMessage("parameter 'state' is all, connected or away")
        found = await self._search(view, request.query.get("search", "").split())
        present = self._presence.connected()
        connected = [minion for minion in found if minion in present]
        if state == "away":
            chosen = [minion for minion in found if minion not in present]
        else:
            chosen = found if state == "all" else connected
        rows = [await self._describe(view, minion) for minion in _page(request, sorted(chosen))]
        for row in rows:
            row["grains"] = row["grains"] and {name: row["grains"].get(name) for name in LISTED_GRAINS}
        counts = {"all": len(found), "connected": len(connected), "away": len(found) - len(connected)}
        return HttpReply({"minions": rows, "total": len(chosen), "counts": counts})

    async def _search(self, view: View, words: list[str]) -> list[str]:
        """Every word must match: `name:glob` a grain, and any other a part of the id or the start of the address."""
        if len(words) > MAX_SEARCH_WORDS:
            raise BadMessage(f"a search has at most {MAX_SEARCH_WORDS} words")
        accepted = self._keys.accepted()
        found = list(accepted if view.sees_all_minions else filter(view.sees_minion, accepted))
        for word in words:
            part, address = word.lower(), self._presence.address
            by_grain: set[str] = set()
            if ":" in word.strip(":"):
                resolved = await self._resolver.resolve(Target(word, "grain"), certain=True)
                sees_all = view.may_call("runner", "cache.grains")
                by_grain = set(resolved.minions if sees_all else filter(view.sees_grains, resolved.minions))
            found = [
                each
                for each in found
                if each in by_grain or part in each.lower() or (address(each) or "").startswith(part)
            ]
        return found

    async def _show(self, request: Request) -> HttpReply:
        view, minion = await self._operations.view(request.operator), request.parts["id"]
        if minion not in self._keys.accepted() or not view.sees_minion(minion):
            raise HttpError(404, "there is no such minion, or the ACL hides it")
        self._audit.looked(request.operator, "read", minion=minion)
        return HttpReply(await self._describe(view, minion))

    async def _describe(self, view: View, minion: str) -> Load:
        return {
            "id": minion,
            "connected": minion in self._presence.connected(),
            "address": self._presence.address(minion),
            "grains": await self._data.grains(minion) if view.sees_grains(minion) else None,
        }


def _sees_key_details(view: View) -> bool:
    return view.sees_keys and view.may_call("wheel", "key.finger")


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
        if not _sees_key_details(await self._operations.view(request.operator)):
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
        return HttpReply({"keys": _page(request, found[state]), "total": counts[state], "counts": counts})

    async def _current(self) -> KeyListing:
        async with self._reading:
            self._keys.accepted()  # It takes in what the watcher has seen.
            if not (self._is_current and self._listing):
                self._is_current, self._listing = True, {}  # First, so that a change during the read counts.
                self._listing = await self._threads.run(self._arrange, await self._keys.records())
            return self._listing

    def _arrange(self, records: list[KeyRecord]) -> KeyListing:
        listing: KeyListing = {state.name.lower(): [] for state in KeyState}
        for record in sorted(records, key=lambda each: each.minion):
            row = {"id": record.minion, "fingerprint": fingerprint(record.pem, self._hash_type)}
            listing[record.state.name.lower()].append(
                {**row, "address": record.address, "first_seen": record.first_seen}
            )
        return listing


class JobOverview:
    def __init__(
        self, operations: Operations, cache: JobCache, runs: RunControl, audit: AuditLog, threads: Threads
    ) -> None:
        self._runs = runs
        self._operations = operations
        self._cache = cache
        self._audit = audit
        self._threads = threads

    def routes(self) -> list[Route]:
        return [Route("GET", "/master/jobs", self._list), Route("GET", "/master/jobs/{jid}", self._show)]

    async def _list(self, request: Request) -> HttpReply:
        view, limit = await self._operations.view(request.operator), request.count("limit", DEFAULT_PAGE, 1, MAX_PAGE)
        function, target = (request.query.get(name, "") for name in ("function", "target"))
        if max(len(function), len(target)) > 256:
            raise BadMessage("a glob has at most 256 characters")
        wanted = JobFilter(
            functions=[function] if function else (),
            without_functions=() if function else _CHATTER,
            targets=[target] if target else (),
            user=None if view.sees_all_jobs else view.operator.name,
            before=request.query.get("before", ""),
            limit=limit + 1,
        )
        jobs = await self._cache.search(wanted)
        rows = await self._threads.run(list, map(_abridged, jobs[:limit]))
        return HttpReply({"jobs": rows, "next": jobs[limit - 1].jid if len(jobs) > limit else None})

    async def _show(self, request: Request) -> HttpReply:
        view, job = await self._operations.view(request.operator), await self._cache.load(request.parts["jid"])
        run = await self._runs.summary(request.operator, request.parts["jid"])
        if job is None or not view.sees_job(job.load.get("user")):
            if run:  # It may have outlasted its job, or be another user's that this one could steer.
                facts = {
                    "jid": run["jid"],
                    "fun": run["fun"],
                    "arg": run["args"],
                    "tgt": run["target"],
                    "user": run["user"],
                }
                return HttpReply(facts | {"tgt_type": None, "minions": [], "returns": {}, "run": run["kind"]})
            raise HttpError(404, "there is no such job, or the ACL hides it")
        self._audit.looked(request.operator, "read", jid=job.jid)
        returns = await self._cache.returns(job.jid)
        budget: float = RETURNS_BYTES
        if (minion := request.query.get("minion")) is not None:
            returns, budget = {minion: returns[minion]} if minion in returns else {}, math.inf
        returns = await self._threads.run(_judged, returns, budget)
        return HttpReply(_described(job) | {"minions": job.minions, "returns": returns, "run": run and run["kind"]})


def _described(job: StoredJob) -> Load:
    return {"jid": job.jid} | {name: job.load.get(name) for name in ("fun", "arg", "tgt", "tgt_type", "user")}


def _abridged(job: StoredJob) -> Load:
    row = _described(job)
    for name in ("arg", "tgt"):
        if len(pack(row[name])) > _LISTED_BYTES:
            row[name] = f"({len(row[name])} items)" if isinstance(row[name], list) and name == "tgt" else "…"
    return row


def _judged(returns: Mapping[str, Load], budget: float) -> dict[str, Load]:
    """Each with its verdict. The worst get their place in the budget first, and the others come without `return`."""
    verdicts = {minion: verdict_of(result) for minion, result in returns.items()}
    judged, worst_first = {}, list(Verdict)
    for minion in sorted(returns, key=lambda each: (worst_first.index(verdicts[each]), each)):
        result = judged[minion] = returns[minion] | {"verdict": verdicts[minion].value}
        if (size := len(pack(result))) <= budget:
            budget -= size
        else:
            del result["return"]
            result["changed"] = verdicts[minion] in (Verdict.CHANGED, Verdict.WOULD_CHANGE)
    return judged
