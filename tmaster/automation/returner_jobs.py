"""Reads jobs from a returner, for the `jobs.*` runners. It has what JobCache has for reading."""

from collections.abc import Mapping
from typing import Any

from tmaster.content.pool.site import Site
from tmaster.sansio.wire.fields import Load
from tmaster.sansio.wire.names import is_jid
from tmaster.storage.jobs import JobFilter, StoredJob, names_in

# `get_jids` gives summaries, not loads.
_LOAD_FIELDS = {
    "Function": "fun",
    "Arguments": "arg",
    "Target": "tgt",
    "Target-type": "tgt_type",
    "User": "user",
    "Metadata": "metadata",
}
_CREDENTIALS = ("key", "token", "password", "tok")


class ReturnerJobs:
    def __init__(self, site: Site, returner: str) -> None:
        self._site = site
        self._returner = returner

    async def load(self, jid: str) -> StoredJob | None:
        load = await self._ask("get_load", jid) if is_jid(jid) else {}
        return StoredJob(jid, dict(load), sorted(names_in(load.get("Minions")))) if load else None

    async def returns(self, jid: str) -> dict[str, Load]:
        found = await self._ask("get_jid", jid) if is_jid(jid) else {}
        return {minion: _result(stored) for minion, stored in found.items()}

    async def search(self, wanted: JobFilter) -> list[StoredJob]:
        summaries = await self._ask("get_jids")
        jobs = (
            StoredJob(jid, {ours: summary[theirs] for theirs, ours in _LOAD_FIELDS.items() if theirs in summary}, [])
            for jid in sorted(filter(is_jid, summaries), reverse=True)
            if wanted.since <= jid and not (wanted.before and jid >= wanted.before)
            if isinstance(summary := summaries[jid], Mapping)
        )
        return [job for job in jobs if _admits(wanted, job)][: wanted.limit]

    async def _ask(self, function: str, *args: Any) -> Mapping[Any, Any]:
        answer = await self._site.call("returner", f"{self._returner}.{function}", args)
        return answer if isinstance(answer, Mapping) else {}


def _admits(wanted: JobFilter, job: StoredJob) -> bool:
    return wanted.admits_call(names_in(job.load.get("fun")), str(job.load.get("user"))) and wanted.admits_details(job)


def _result(stored: Any) -> Load:
    """Some returners keep the minion's whole request, and salt-master has left secrets in those."""
    if not isinstance(stored, Mapping):
        return {"return": stored}
    return {name: value for name, value in stored.items() if name not in _CREDENTIALS}
