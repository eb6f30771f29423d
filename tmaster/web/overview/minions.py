"""The fleet and its health, and what the user may do with it."""

from collections.abc import Mapping

from tmaster import __version__
from tmaster.access import Operations, View
from tmaster.access.audit import AuditLog
from tmaster.config.web import WebConfig
from tmaster.errors import BadMessage
from tmaster.fleet.minions.data import MinionData
from tmaster.fleet.minions.resolver import TargetResolver
from tmaster.fleet.record.health import CONDITIONS, UNSEEN_SECONDS, FleetHealth
from tmaster.runtime.threads import Threads
from tmaster.storage.record.reading import Row
from tmaster.web.chunks import CLIENTS
from tmaster.web.exchange import HttpError, HttpReply, Request, Route

from .paging import page_of
from .search import search_fleet

LISTED_GRAINS = ("os", "osrelease", "kernelrelease", "saltversion", "num_cpus", "mem_total")
_OF_STATES = {"last_run": None, "last_highstate": None, "last_dry_run": None, "has_failed": False, "has_drifted": False}
_MAX_SECONDS = 10**10


class MinionOverview:
    def __init__(
        self,
        config: WebConfig,
        master_id: str,
        operations: Operations,
        health: FleetHealth,
        data: MinionData,
        resolver: TargetResolver,
        audit: AuditLog,
        threads: Threads,
    ) -> None:
        self._config = config
        self._master_id = master_id
        self._operations = operations
        self._health = health
        self._data = data
        self._resolver = resolver
        self._audit = audit
        self._threads = threads

    def reconfigure(self, config: WebConfig) -> None:
        self._config = config

    def routes(self) -> list[Route]:
        return [
            Route("GET", "/master/session", self._session),
            Route("GET", "/master/health", self._summarise),
            Route("GET", "/master/minions", self._list),
            Route("GET", "/master/minions/{id}", self._show),
        ]

    async def _session(self, request: Request) -> HttpReply:
        view = await self._operations.view(request.operator)
        may = {
            "publish": bool(view.operator.rights.targets()),
            "see_keys": view.sees_fingerprints,
            "see_states": view.sees_all_jobs,
            "see_load": view.sees_load,
            "see_all_minions": view.sees_all_minions,
            **{f"{act}_keys": view.may_call("wheel", f"key.{act}_dict") for act in ("accept", "reject", "delete")},
        }
        clients = [client for client in CLIENTS if client in self._config.netapi_enable_clients]
        master = {"id": self._master_id, "version": __version__}
        return HttpReply({"user": view.operator.name, "master": master, "clients": clients, "may": may})

    async def _summarise(self, request: Request) -> HttpReply:
        view, seconds = await self._operations.view(request.operator), request.count("seconds", 86400, 1, _MAX_SECONDS)
        counts = await self._threads.run(self._health.counts, await self._visible(view))
        history = await self._health.history(seconds) if view.sees_keys and view.sees_all_jobs else None
        return HttpReply({"counts": counts, "history": history, "is_filling": self._health.is_filling})

    async def _list(self, request: Request) -> HttpReply:
        view, state = await self._operations.view(request.operator), request.query.get("state", "all")
        if state not in CONDITIONS:
            raise BadMessage(f"parameter 'state' is one of {', '.join(CONDITIONS)}")
        unseen, rows = request.count("unseen", UNSEEN_SECONDS, 0, _MAX_SECONDS), await self._visible(view)
        if search := request.query.get("search", "").strip():
            addresses = {minion: row["last_address"] or "" for minion, row in rows.items()}
            rows = {minion: rows[minion] for minion in await search_fleet(search, addresses, view, self._resolver)}
        counts = await self._threads.run(self._health.counts, rows, unseen)
        chosen = await self._threads.run(self._health.having, state, rows, unseen)
        page = [await self._describe(view, minion, rows[minion]) for minion in page_of(request, chosen)]
        for row in page:
            row["grains"] = row["grains"] and {name: row["grains"].get(name) for name in LISTED_GRAINS}
        return HttpReply({"minions": page, "total": len(chosen), "counts": counts})

    async def _show(self, request: Request) -> HttpReply:
        view, minion = await self._operations.view(request.operator), request.parts["id"]
        if (row := (await self._visible(view, minion)).get(minion)) is None:
            raise HttpError(404, "there is no such minion, or the ACL hides it")
        self._audit.looked(request.operator, "read", minion=minion)
        return HttpReply(await self._describe(view, minion, row))

    async def _visible(self, view: View, only: str | None = None) -> Mapping[str, Row]:
        rows = await self._health.minions(only)
        return rows if view.sees_keys and view.sees_all_jobs else await self._threads.run(_cut_down, rows, view)

    async def _describe(self, view: View, minion: str, row: Row) -> Row:
        sees_grains = view.sees_grains(minion)
        return row | {
            "id": minion,
            "address": row["last_address"] if row["connected"] else None,
            "version": row["version"] if sees_grains else None,
            "grains": await self._data.grains(minion) if sees_grains and row["is_accepted"] else None,
        }


def _cut_down(rows: Mapping[str, Row], view: View) -> dict[str, Row]:
    visible = {}
    for minion, row in rows.items():
        if view.sees_keys or (row["is_accepted"] and view.sees_minion(minion)):
            obstacle = row["obstacle"] if view.sees_keys else "pillar" if row["pillar_fails"] else None
            visible[minion] = row | {"obstacle": obstacle} | ({} if view.sees_states(minion) else _OF_STATES)
    return visible
