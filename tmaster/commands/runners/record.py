"""`record.*`: the lasting record of minions and jobs. Salt has no such runners."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tmaster.access.functions import BadArguments, Functions
from tmaster.config import schema
from tmaster.config.vault.options import seconds
from tmaster.errors import StorageError
from tmaster.fleet.jobs.cache import JobCache
from tmaster.fleet.minions.data import MinionData
from tmaster.fleet.record.health import CONDITIONS, UNSEEN_SECONDS, FleetHealth
from tmaster.fleet.record.keeper import RecordKeeper
from tmaster.runtime.threads import Threads
from tmaster.sansio.summaries import text_of
from tmaster.storage.jobs import abridged
from tmaster.storage.record import reading
from tmaster.storage.record.reading import JobQuestion, Row

from . import arguments

MAX_ROWS = 10_000
HISTORY = 50


class RecordRunners:
    """The API asks these too, and then leaves out what its user may not see."""

    def __init__(
        self,
        keeper: RecordKeeper,
        health: FleetHealth,
        data: MinionData,
        cache: JobCache,
        threads: Threads,
        master_id: str,
        running_here: Callable[[str], object],
    ) -> None:
        self._keeper = keeper
        self._health = health
        self._data = data
        self._cache = cache
        self._threads = threads
        self._master_id = master_id
        self._running_here = running_here
        self._started_at = health.now

    def register(self, functions: Functions) -> None:
        for run in (self.minions, self.minion, self.jobs, self.job, self.states, self.health):
            functions.add_runner(f"record.{run.__name__}", run)

    async def minions(self, conditions: Any = "all", unseen: Any = UNSEEN_SECONDS) -> dict[str, Row]:
        """Those that meet every one of the conditions."""
        rows, long = await self._health.minions(), arguments.parsed("unseen", seconds, unseen)
        for condition in arguments.names("conditions", conditions):
            name = arguments.parsed("conditions", schema.one_of(*CONDITIONS), condition)
            rows = {minion: rows[minion] for minion in self._health.having(name, rows, long)}
        return rows

    async def minion(self, id: Any) -> Row | None:
        """With the states of its last runs, and its latest `jobs`."""
        id = text_of(arguments.text("id", id))
        if (row := (await self._health.minions(id)).get(id)) is None:
            return None
        version = row["version"] or (await self._data.grains(id) or {}).get("saltversion")
        return row | {"version": version and text_of(version), "jobs": await self.jobs(minion=id, limit=HISTORY)}

    async def jobs(
        self,
        minion: Any = None,
        user: Any = None,
        since: Any = None,
        failed: Any = False,
        function: Any = None,
        target: Any = None,
        jid: Any = None,
        jids: Any = (),
        before: Any = None,
        runners: Any = True,
        limit: Any = 100,
    ) -> list[Row]:
        """The latest first. `since` is a time such as 2d. `arg` is None once the job has left the job cache."""
        texts = {"minion": minion, "function": function, "target": target, "jid": jid, "before": before}
        names = [text_of(name) for name in arguments.names("user", user or [])]
        question = JobQuestion(
            limit=_limit(limit),
            users=[*names, *(f"sudo_{name}" for name in names)][:100],
            jids=list(map(text_of, arguments.names("jids", jids or [])))[:MAX_ROWS],
            since=0 if since is None else self._since(since),
            has_failed=arguments.flag("failed", failed),
            with_runners=arguments.flag("runners", runners),
            **{name: text_of(arguments.maybe_text(name, value) or "") for name, value in texts.items()},
        )
        await self._health.ready()
        found = await self._keeper.ask(partial(reading.jobs, asked=question))
        stored = await self._cache.summaries([job["jid"] for job in found])
        args = await self._threads.run(lambda: {jid: abridged(job.arguments) for jid, job in stored.items()})
        return [job | {"arg": args.get(job["jid"]), "is_running": self._is_running(job)} for job in found]

    async def job(self, jid: Any) -> Row | None:
        """With the verdict of each of its `minions`."""
        for job in await self.jobs(jids=[jid]):
            return job | {"minions": await self._keeper.ask(partial(reading.verdicts, jid=job["jid"]))}
        return None

    async def outcomes(self, jid: str) -> dict[str, Row]:
        """The `verdict` and `retcode` by minion. A record that cannot be read has none."""
        try:
            return await self._keeper.ask(partial(reading.outcomes, jid=jid))
        except StorageError:
            return {}

    async def states(self, order: Any = "failed", since: Any = "7d", limit: Any = 20) -> list[Row]:
        """Those that have `failed` most, have `changed` in every run, or are `slow`."""
        order = arguments.parsed("order", schema.one_of(*reading.STATE_ORDERS), order)
        await self._health.ready()
        return await self._keeper.ask(
            partial(reading.states, order=order, since=self._since(since), limit=_limit(limit))
        )

    async def health(self, since: Any = "1d") -> Row:
        counts = await self._threads.run(self._health.counts, await self._health.minions())
        history = await self._health.history(self._health.now - self._since(since))
        return {"counts": counts, "history": history, "is_filling": self._keeper.is_filling}

    def _is_running(self, job: Row) -> bool:
        """Of a runner without a result. One from before this master's start has died, unless it was resumed."""
        if job["origin"] != "runner" or not job["no_return"]:
            return False
        return job["target"] != self._master_id or job["at"] >= self._started_at or bool(self._running_here(job["jid"]))

    def _since(self, value: Any) -> float:
        return max(self._health.now - arguments.parsed("since", seconds, value), 0)


def _limit(value: Any) -> int:
    if (limit := arguments.parsed("limit", schema.integer(1), value)) > MAX_ROWS:
        raise BadArguments(f"Argument 'limit': expected {MAX_ROWS} at most.")
    return limit
