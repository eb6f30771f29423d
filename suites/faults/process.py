"""Faults of the master's process: its descriptors, its workers and its clock."""

import contextlib
import glob
import os
import resource
import signal
import socket
import sys

from twisted.internet.defer import Deferred

from suites.bench import usage
from suites.bench.master import HOST
from suites.harness import Failure, equal
from tests.waiting import sleep, until

from .rig import Plan, Rig, eventually

DESCRIPTORS = 256
KEPT_AT_MOST = 210  # Less the reserve, and the master's own.
BUSY_SHARE = 0.25  # Of a core. A busy loop takes all that it can get.
JUMP_SECONDS = 2 * 86400  # More than jobs are kept.
_SLOW_HANDSHAKES = {"limits": {"handshake_seconds": 600}}
# libfaketime 0.9.10 breaks `time.sleep`, by moving its monotonic deadline too. Workers go without the library.
_UNDER_FAKETIME = """
import os, runpy, select, sys, time
time.sleep = lambda seconds: select.select([], [], [], seconds)
del os.environ["LD_PRELOAD"], sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


async def descriptors(plan: Plan) -> str:
    """More peers connect than the master has descriptors for."""
    rig = Rig(plan, max_open_files=DESCRIPTORS, tmaster=_SLOW_HANDSHAKES)
    async with rig.running():
        resource.prlimit(rig.master.pid, resource.RLIMIT_NOFILE, (DESCRIPTORS, DESCRIPTORS))
        with contextlib.ExitStack() as stack:
            ports = (rig.master.port, rig.master.options["publish_port"]) * DESCRIPTORS
            crowd = [stack.enter_context(socket.create_connection((HOST, port))) for port in ports]
            await rig.logs("max_open_files")
            # libzmq accepts in a thread of its own, so a burst takes the reserve too until the master has closed it.
            await until(lambda: sum(not _is_closed(one) for one in crowd) < KEPT_AT_MOST, "the excess to be closed", 60)

            async def is_idle() -> None:
                before = rig.master.cpu_seconds()
                await sleep(1)
                if (used := rig.master.cpu_seconds() - before) > BUSY_SHARE:
                    raise Failure(f"the idle master takes {used:.0%} of a core")

            await eventually(is_idle)
            await rig.shows("connections_cut_total")
            await rig.all_is_well()
            still_open = len(os.listdir(f"/proc/{rig.master.pid}/fd"))
            equal(still_open > DESCRIPTORS / 2, True, "whether the crowd was still there")
        await rig.fleet.restart(0)
    return f"{2 * DESCRIPTORS} connections against a limit of {DESCRIPTORS}; connected minions work on"


async def killed_worker(plan: Plan) -> str:
    rig = Rig(plan)
    victim, *others = rig.fleet
    began, pillar = rig.master.root / "began", rig.master.pillars / "service0.sls"
    async with rig.running():
        sound = pillar.read_text()
        wait = f"""{{% do salt['cmd.run']('sh -c "touch {began}; sleep 30"') %}}"""
        pillar.write_text(f"{{% if grains['id'] == '{victim.id}' %}}{wait}{{% endif %}}\n{sound}")
        rendering: Deferred[object] = victim.request("_pillar", grains=victim.grains, ver="2")
        await until(began.exists, "the slow pillar to begin", 60)
        await rig.all_is_well(others)
        pillar.write_text(sound)
        for worker in usage.family(rig.master.pid)[1:]:  # The idle ones too.
            with contextlib.suppress(ProcessLookupError):
                os.kill(worker, signal.SIGKILL)
        answer = await rendering
        equal(isinstance(answer, dict) and "_errors" in answer, True, "whether the minion is told of the failure")
        await rig.logs("the worker that ran .* (signal|SIGKILL)")
        await rig.shows("workers_lost_total")
    return "the pillar that it rendered fails, and the next is right"


async def clock(plan: Plan) -> str:
    """libfaketime moves the wall clock of this one process."""
    library = next(glob.iglob("/usr/lib/*/faketime/libfaketimeMT.so.1"), None)
    if not library:
        raise Failure("this needs libfaketime")
    rig = Rig(
        plan, loop_interval=1, schedule={"tick": {"function": "test.arg", "seconds": 1}}, tmaster=_SLOW_HANDSHAKES
    )
    offset = rig.master.root / "offset"

    def set_clock(seconds: int) -> None:
        offset.with_suffix(".next").write_text(f"{seconds:+}\n")
        offset.with_suffix(".next").replace(offset)

    set_clock(0)
    settings = "FAKETIME_CACHE_DURATION=1", "FAKETIME_DONT_FAKE_MONOTONIC=1", "NO_FAKE_STAT=1"
    environment = f"LD_PRELOAD={library}", f"FAKETIME_TIMESTAMP_FILE={offset}", *settings
    rig.master.prefix = ["env", *environment, sys.executable, "-c", _UNDER_FAKETIME]
    async with rig.running():
        for jumps, (seconds, direction) in enumerate(((-JUMP_SECONDS, "back"), (JUMP_SECONDS, "forward")), 1):
            with socket.create_connection((HOST, rig.master.options["publish_port"])) as in_handshake:
                await sleep(0.3)
                set_clock(seconds)
                await rig.logs(f"clock jumped {direction}")
                await _timers_run(rig)
                equal(_is_closed(in_handshake), False, "whether the jump ended a handshake early")
            equal(await rig.metric("clock_jumps_total"), jumps, "the count of jumps")
            await rig.all_is_well()
        equal(await rig.metric("jobs_expired_total"), 0, "the count of expired jobs")
    return "two days back and four forward; chores, the schedule and timeouts keep their pace, and no job expires"


async def _timers_run(rig: Rig) -> None:
    for name in ("reactor_lag_seconds_count", "scheduled_runs_total"):
        before = await rig.metric(name)
        await rig.shows(name, (before + 1).__lt__)


def _is_closed(connection: socket.socket) -> bool:
    try:
        while connection.recv(4096, socket.MSG_DONTWAIT):
            pass
    except BlockingIOError:
        return False
    except ConnectionError:
        pass
    return True
