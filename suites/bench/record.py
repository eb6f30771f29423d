"""What the record adds to a return, and how fast it answers with a million of them."""

import argparse
import sys
import time
from statistics import median
from typing import Any

from suites.cluster.postgres import Postgres
from tmaster.config.loader import config_from_mapping
from tmaster.fleet.jobs.ids import jid_at
from tmaster.sansio.summaries import JobSummary, ReturnSummary, state_run, verdict_word
from tmaster.storage.postgres.record import SharedRecord
from tmaster.storage.postgres.store import SharedStore
from tmaster.storage.record import writing
from tmaster.storage.record.sql import RecordDatabase
from tmaster.storage.record.sqlite import SqliteRecord

from . import site
from .fleet import Fleet, light_transport
from .keys import master_key
from .master import Master
from .operations import OPERATIONS, measure

MINIONS, FLEET_JOBS, SINGLE_JOBS = 10_000, 90, 100_000
LONGEST_MS, MOST_ADDED = 200, 0.1
QUESTIONS: tuple[tuple[str, dict[str, Any]], ...] = (
    ("minions", {"conditions": "failed"}),
    ("minions", {"conditions": "drifted"}),
    ("minions", {"conditions": "unseen"}),
    ("minion", {"id": "minion-00007"}),
    ("jobs", {"minion": "minion-00007", "since": "2d"}),
    ("jobs", {"user": "user3"}),
    ("jobs", {"failed": True}),
    ("jobs", {"function": "*none*"}),
    *(("states", {"order": order, "since": "30d"}) for order in ("failed", "changed", "slow")),
    ("health", {"since": "30d"}),
)
_FORGETFUL = """
from tmaster.fleet.record.keeper import RecordKeeper
RecordKeeper.returned = RecordKeeper.job_saved = lambda *args, **kwargs: None
from twisted.scripts.twistd import run
run()
"""


class _WithoutRecord(Master):
    def _command(self) -> list[str]:
        return [sys.executable, "-c", _FORGETFUL, *super()._command()[1:]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument(
        "--parts", nargs="+", choices=("cost", "files", "postgres"), default=["cost", "files", "postgres"]
    )


async def main(options: argparse.Namespace) -> dict[str, Any]:
    added = await _added_cost(options.rounds) if "cost" in options.parts else {}
    slowest = {store: await _slowest_answer(store) for store in options.parts if store != "cost"}
    passed = all(share <= MOST_ADDED for share in added.values()) and all(ms <= LONGEST_MS for ms in slowest.values())
    return {"added": added, "slowest_ms": slowest, "passed": passed}


async def _added_cost(rounds: int) -> dict[str, float]:
    ours, without = (Fleet(kind(), 500, light_transport("zeromq")) for kind in (Master, _WithoutRecord))
    added = {}
    async with ours.running(), without.running():
        for fleet in (ours, without):
            await fleet.join()
        for operation in (each for each in OPERATIONS if each.name in ("ping", "highstate")):
            pairs = [[(await measure(fleet, operation))["cpu_ms"] for fleet in (ours, without)] for _ in range(rounds)]
            added[operation.name] = median(one / other for one, other in pairs) - 1
            print(f"{operation.title}: {median(one for one, _ in pairs):.3f} ms, {added[operation.name]:+.0%}")
    return added


async def _slowest_answer(store: str) -> float:
    master = Master(**({"tmaster": {"database": Postgres().start().url()}} if store == "postgres" else {}))
    master.accept({f"minion-{number:05}": master_key().public for number in range(MINIONS)})
    async with Fleet(master, 0).running() as fleet:
        config = config_from_mapping(master.options)
        _fill(
            SharedRecord(SharedStore(config).database)
            if store == "postgres"
            else SqliteRecord(config.process.state_dir)
        )
        await master.settle()
        slowest = 0.0
        for name, asked in QUESTIONS:
            took = []
            for _ in range(5):
                began = time.monotonic()
                found = await fleet.operator.runner(f"record.{name}", **asked)
                took.append(1000 * (time.monotonic() - began))
            slowest = max(slowest, median(took))
            print(f"{store:<9}{median(took):5.0f} ms  record.{name} {asked}: {len(found):,}")
    return slowest


def _fill(database: RecordDatabase) -> None:
    """A month of jobs: some for the whole fleet, of which the last few are highstates, and many for one minion."""
    ids, start, month = [f"minion-{number:05}" for number in range(MINIONS)], time.time() - 29 * 86400, 29 * 86400
    real, dry = (state_run("state.apply", args, site.highstate()) for args in ([], ["test=True"]))
    for turn in range(FLEET_JOBS):
        found, at = writing.Additions(), start + month * turn / FLEET_JOBS
        found.jobs.append(
            JobSummary(jid := jid_at(int(at * 1e6)), at, "state.apply", "*", "root", "master", "", False, ids)
        )
        for number, minion in enumerate(ids[: -(turn % 2) or None]):
            run = (dry if turn % 2 and not number % 20 else real) if turn >= FLEET_JOBS - 2 or number < 20 else None
            run, retcode = (run._replace(failed=[1]), 2) if run and not number % 50 else (run, 0)
            found.returns.append(ReturnSummary(jid, minion, at, verdict_word(retcode, run), retcode, run))
            found.sightings[minion] = writing.Sighting(at if number % 10 else start, "10.0.0.1", "3006.29", 0)
        for number in range(SINGLE_JOBS // FLEET_JOBS + 1):
            jid, minion = jid_at(int((at + 1 + number) * 1e6)), ids[(turn * 997 + number) % MINIONS]
            found.jobs.append(
                JobSummary(jid, at, "cmd.run", minion, f"user{number % 9}", "master", "", False, [minion])
            )
            found.returns.append(ReturnSummary(jid, minion, at, "succeeded", 0))
        with database.transaction(writes=True) as statements:
            writing.add(statements, found)
    with database.transaction(writes=True) as statements:
        if isinstance(database, SharedRecord):
            statements("ANALYZE")  # As autovacuum would have in a month.
    database.close()
