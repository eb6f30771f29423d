"""A whole fleet returns more than the master can hold."""

import os
import random
import signal
import sys
from pathlib import Path
from time import monotonic

from twisted.internet.defer import Deferred, DeferredList

from suites.bench.fleet import Minion
from suites.bench.pacing import each, percentile
from suites.harness import equal
from suites.harness.process import Process
from tests.waiting import sleep, until

from .rig import Plan, Rig, new_jid

FLEET, SHORT_FLEET = 1500, 400
RETURN_BYTES = 1_000_000
PEAK_MB = {"zeromq": 2500, "tcp": 1000, "ws": 1000}
PATIENCE_SECONDS = 600


async def large_returns(plan: Plan) -> str:
    """Like stock minions, each waits 5 to 10 s for its answer, and sends three times. They all send at once."""
    size = SHORT_FLEET if plan.is_short else FLEET
    rig, jid, chance = Rig(plan), new_jid(), random.Random(plan.seed)
    senders, bystander = [rig.newcomer() for _ in range(size)], rig.fleet.minions[0]
    rig.master.accept({minion.id: minion.public_key for minion in senders})
    fields = {"jid": jid, "fun": "cmd.run", "fun_args": [], "return": "x" * RETURN_BYTES, "retcode": 0}

    tag = f"salt/job/{jid}/ret/"

    def send(minion: Minion) -> Deferred[object]:
        seconds = PATIENCE_SECONDS if plan.transport == "ws" else chance.uniform(5, 10)  # There it has no timeout.
        return minion.request("_return", timeout=seconds, **fields)

    async with rig.running():
        await each(senders, Minion.sign_in, 50)
        rig.fleet.operator.stop_listening()  # It would stand still while this process seals.
        words = [sys.executable, "-m", "suites.faults.slow_listener", rig.master.event_socket]
        listener = Process(words, rig.master.root / "listener")
        await until(lambda: listener.output, "the listener")
        began, cpu, waits = monotonic(), rig.master.cpu_seconds(), []
        os.kill(rig.master.pid, signal.SIGSTOP)  # While this one process seals what a fleet would side by side.
        sending = DeferredList(list(map(send, senders)), consumeErrors=True)
        os.kill(rig.master.pid, signal.SIGCONT)
        while listener.status is None and listener.output.count(tag) < size and monotonic() - began < PATIENCE_SECONDS:
            asked = monotonic()
            await bystander.check_pillar()
            waits.append(monotonic() - asked)
            await sleep(0.2)
        seconds = monotonic() - began
        await sending
        await rig.shows("requests_delayed ", lambda waiting: not waiting)
        cpu, peak = rig.master.cpu_seconds() - cpu, _peak_mb(rig.master.pid)
        stored = [path.stat().st_size > RETURN_BYTES for path in rig.master.cachedir.glob("jobs/*/*/*/return.p")]
        equal(sum(stored), size, "the count of stored returns")
        heard = [line.removeprefix(tag) for line in listener.output.splitlines() if line.startswith(tag)]
        equal((len(heard), len(set(heard))), (size, size), "the count of the returns' events, and of their minions")
        listener.kill()
        await rig.fleet.operator.listen()
        equal(await rig.metric("requests_refused_total"), 0, "the count of refusals")
        equal(peak < PEAK_MB[plan.transport], True, f"whether a peak of {peak:.0f} MB is within its bound")
        await each(senders, Minion.close, 500)
        repeats = await rig.metric('returns_total{outcome="repeated"}')
    return (
        f"{size} stored in {seconds:.0f} s and {cpu:.0f} s of CPU, with {repeats:.0f} repeats,"
        f" at a peak of {peak:.0f} MB; a pillar took {percentile(waits, 0.5):.2f} s meanwhile"
    )


def _peak_mb(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
