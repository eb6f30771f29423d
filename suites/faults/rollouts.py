"""A rollout over a large fleet while the master is killed again and again, and a crowd of orchestrations that wait."""

import random
import signal
from collections import Counter
from typing import Any

from twisted.internet.threads import deferToThread

from suites.bench.fleet import Minion
from suites.bench.pacing import each
from suites.harness import equal
from tests.waiting import sleep, until
from tmaster.client import Client, Order, Rollout

from .rig import Plan, Rig

FLEET, KILLS, WAITING = 1000, 20, 1000
SHORT_FLEET, SHORT_KILLS, SHORT_WAITING = 60, 3, 150
AT_ONCE = 5
PATIENCE_SECONDS = 300
WAIT = "wait: {salt.wait_for_event: [name: crowd/go, id_list: [all], timeout: 3600]}"


async def rollout(plan: Plan) -> str:
    size, kills = (SHORT_FLEET, SHORT_KILLS) if plan.is_short else (FLEET, KILLS)
    rig, chance = Rig(plan, timeout=1, gather_job_timeout=2), random.Random(plan.seed)
    crowd = [rig.newcomer() for _ in range(size)]
    rig.master.accept({minion.id: minion.public_key for minion in crowd})
    async with rig.running():
        await each(crowd, Minion.join, 50)
        await rig.jobs_work(crowd)
        for minion in crowd:
            minion.forget_jobs()
        client, order = Client(rig.master.config_dir), Order([minion.id for minion in crowd], "test.echo")
        jid = await deferToThread(client.roll_out, order, Rollout(AT_ONCE, pause=0.05), timeout=10)
        for kill in range(1, kills + 1):
            due = kill * size // (kills + 1)
            await until(
                lambda due=due: sum(one.ran[jid] for one in crowd) >= due, "the rollout", PATIENCE_SECONDS, 0.002
            )
            await sleep(chance.uniform(0, 0.06))
            await rig.master.stop(signal.SIGKILL)
            await rig.master.start()
        await deferToThread(list, client.news(jid))
        await rig.fleet.operator.listen()
        [stage] = (await deferToThread(client.plan, jid))["steps"][0]["stages"]
        found = {minion: status for status, minions in stage["minions"].items() for minion in minions}
        equal(found.keys(), {minion.id for minion in crowd}, "the minions that are reported")
        outcomes = Counter((found[minion.id], minion.ran[jid]) for minion in crowd)
        equal(
            outcomes.keys() - {("succeeded", 1), ("unknown", 1), ("unknown", 0)}, set(), "odd reports, with their runs"
        )
        await each(crowd, Minion.close, 500)
    told = ", ".join(f"{count} {status} that ran {runs} times" for (status, runs), count in outcomes.most_common())
    return f"after {kills} kills: {told}"


async def waiting_runs(plan: Plan) -> str:
    rig, count = Rig(plan), SHORT_WAITING if plan.is_short else WAITING
    (rig.master.states / "wait.sls").write_text(WAIT)
    top = rig.master.pillars / "top.sls"  # The master has none of the grains that its files need.
    top.write_text(top.read_text().replace("'*'", "'minion-*'"))

    async def open_runs() -> list[dict[str, Any]]:
        return list(await deferToThread(client.open_runs))

    async with rig.running():
        client, before = Client(rig.master.config_dir), rig.master.footprint()
        jids = await deferToThread(lambda: [client.start_runner("state.orchestrate", "wait") for _ in range(count)])
        await rig.master.settle()
        await rig.master.stop(signal.SIGKILL)
        await rig.master.start()
        await rig.shows("runs_open", lambda value: value == count)
        await rig.fleet.operator.listen()
        await rig.master.settle()
        waiting = rig.master.footprint()
        equal((len(await open_runs()), waiting.processes), (count, 1), "the open runs, and the master's processes")
        await deferToThread(client.runner, "event.send", "crowd/go", {"id": "all"})
        await rig.shows("runs_open", lambda value: value == 0)
        ends = await deferToThread(lambda: {client.plan(jid)["status"] for jid in jids})
        equal(ends, {"succeeded"}, "how they ended")
    return (
        f"{count} runs waited through a kill in one process of {waiting.pss_mb:.0f} MB; {before.pss_mb:.0f} MB before"
    )
