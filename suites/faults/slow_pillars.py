"""A whole fleet asks at once for a pillar whose external source is slow."""

from collections import Counter
from time import monotonic
from typing import Any

from twisted.internet.defer import Deferred

from suites.bench import site
from suites.bench.fleet import Minion
from suites.bench.pacing import each, together
from suites.harness import equal, write_script
from tests.waiting import until
from tmaster.client.minion.client import REQUEST_SECONDS

from .rig import Plan, Rig

CROWD, SOURCE_SECONDS = 800, 5
# The short form's source waits until every minion has sent its request again.
SHORT_CROWD, SHORT_WORKERS, SHORT_TRY_SECONDS = 20, 6, 5
LEAVERS = 5


async def slow_pillars(plan: Plan) -> str:
    rig = Rig(plan, tmaster={"limits": {"workers": SHORT_WORKERS if plan.is_short else 0}})
    runs, gate = rig.master.root / "runs", rig.master.root / "gate"
    wait = f"until [ -e {gate} ]; do sleep 0.1; done" if plan.is_short else f"sleep {SOURCE_SECONDS}"
    regulars = "|".join(rig.fleet.ids)
    script = f'case "$1" in {regulars}) ;; *) echo "$1" >> {runs}; {wait};; esac; echo {{}}'
    rig.master.configure(ext_pillar=[{"cmd_json": f"{write_script(rig.master.root / 'source', script)} %s"}])
    crowd = [rig.newcomer() for _ in range(SHORT_CROWD if plan.is_short else CROWD)]
    leavers = [rig.newcomer() for _ in range(LEAVERS if plan.is_short else 0)]
    rig.master.accept({minion.id: minion.public_key for minion in crowd + leavers})
    seconds = SHORT_TRY_SECONDS if plan.is_short else REQUEST_SECONDS

    async def ask(minion: Minion) -> None:
        pillar = await minion.request("_pillar", timeout=seconds, grains=minion.grains, saltenv=None, ver="2")
        equal(pillar, site.pillar_of(minion.grains), f"the pillar of {minion.id}")

    async with rig.running():
        await each(crowd + leavers, Minion.sign_in, 50)
        began = monotonic()
        asking = Deferred.fromCoroutine(together(*map(ask, crowd)))
        if plan.is_short:
            await _ask_and_leave(rig, leavers)
            await until(lambda: monotonic() - began > seconds + 0.5, "the resends")
            gate.touch()
        else:
            await rig.shows("workers_waiting")
            await rig.all_is_well()  # Minions whose pillar is quick do not wait for the crowd.
        await asking
        took, workers = monotonic() - began, await rig.metric("workers_processes")
        await rig.shows("workers_waiting", lambda count: count == 0)
        equal(Counter(runs.read_text().split()), Counter(minion.id for minion in crowd), "the runs of the source")
        equal(await rig.metric("workers_lost_total"), 0, "the workers that were ended")
        await each(crowd, Minion.close, 500)
    return f"{len(crowd)} pillars in {took:.0f} s with {workers:.0f} workers, and the source ran once for each"


async def _ask_and_leave(rig: Rig, leavers: list[Minion]) -> None:
    """The crowd holds every worker that these could get."""
    await rig.shows('workers_processes{state="busy"}', lambda count: count == SHORT_WORKERS - 1)
    asked: list[Deferred[Any]] = [minion.refresh_pillar() for minion in leavers]
    await rig.shows("workers_waiting", lambda count: count == SHORT_CROWD + LEAVERS - SHORT_WORKERS + 1)
    for request in asked:
        request.addErrback(lambda failure: None)
    await each(leavers, Minion.close, LEAVERS)
