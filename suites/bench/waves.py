"""How long a short request waits while the master does something large."""

import argparse
import contextlib
import json
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from time import monotonic
from typing import Any

from suites.harness import equal, write_tree
from suites.harness.process import Process
from tests.waiting import sleep, until
from tmaster.sansio.wire.codec import pack
from tmaster.storage.files.jobs import FileJobStore
from tmaster.storage.jobs import JobWrite, ReturnWrite

from . import highstate, site
from .fleet import Fleet, light_transport
from .keys import master_key
from .latency import LONGEST_STALL_MS
from .master import TMASTER, Master
from .operations import FEW, MINED, fill_mine, stocked_master
from .pacing import each, together
from .probe import Probe

JID = "20990101000000000000"
Work = Callable[[], Awaitable[object]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--waves", nargs="+", choices=tuple(WAVES), default=list(WAVES))
    parser.add_argument("--transports", nargs="+", choices=("zeromq", "tcp"), default=["zeromq", "tcp"])
    parser.add_argument("--scale", type=float, default=1, help="of each wave's size")


async def main(options: argparse.Namespace) -> dict[str, Any]:
    stalls = {}
    for name in options.waves:
        for transport in options.transports:
            wave, size = WAVES[name]
            stalls[f"{name} {transport}"] = await _measure(name, wave, round(size * options.scale), transport)
    return {"stall_ms": stalls, "passed": max(stalls.values()) <= LONGEST_STALL_MS}


async def _measure(name: str, wave: Callable[..., AsyncIterator[Work]], size: int, transport: str) -> float:
    master = stocked_master(TMASTER, transport)
    probe = Probe(master)
    async with contextlib.asynccontextmanager(wave)(master, size) as work, probe:
        await master.settle(journal=False)
        idle = master.cpu_seconds()
        await sleep(1)
        began, before = monotonic(), master.cpu_seconds()
        echoes = (await probe.during(work()))["echo"]
        seconds = monotonic() - began
        cpu = master.cpu_seconds() - before - (before - idle) * seconds  # Without what the probe costs.
        peak = int(Path(f"/proc/{master.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    print(
        f"{name:<8}{size:>7,} {transport:<7} slowest echo {max(echoes):4.0f} ms;"
        f" {seconds:4.1f} s, {cpu:4.1f} s of CPU, {peak:4.0f} MB"
    )
    return max(echoes)


@contextlib.asynccontextmanager
async def _joined(master: Master, size: int) -> AsyncIterator[Fleet]:
    async with Fleet(master, size, light_transport(master.transport)).running() as fleet:
        await each(fleet, lambda minion: minion.sign_in(), 50)
        # As a stock minion does when it starts. Checking a first request's token is part of an authentication.
        await each(fleet, lambda minion: minion.request("_file_envs"), 50)
        yield fleet


async def _mine(master: Master, size: int) -> AsyncIterator[Work]:
    async def read(minion: Any) -> None:
        equal(len(await minion.request("_mine_get", timeout=180, tgt="*", fun=MINED)), size)

    async with _joined(master, size) as fleet:
        await fill_mine(fleet)
        yield lambda: each(fleet, read, size)


async def _lists(master: Master, size: int) -> AsyncIterator[Work]:
    highstate.write_states(master.states, 30_000)

    async def read(minion: Any) -> None:
        equal(len(await minion.request("_file_list", timeout=180, saltenv="base")) > 30_000, True)

    async with _joined(master, size) as fleet:
        yield lambda: each(fleet, read, size)


async def _deploy(master: Master, size: int) -> AsyncIterator[Work]:
    """Files are replaced over ten seconds, while minions ask for the list of one folder."""
    highstate.write_states(master.states, 3 * size)

    async def replace() -> None:
        for number in range(size):
            file = master.states / highstate.other_file(3 * number)
            (draft := file.with_suffix(".new")).write_text("y")
            draft.replace(file)
            if not number % (size // 200):
                await sleep(0.05)
        is_over.append(True)

    async def ask(minion: Any) -> None:
        while not is_over:
            equal(len(await minion.request("_file_list", saltenv="base", prefix="formula0/")), 1 + highstate.FILES_EACH)
            await sleep(0.05)

    is_over: list[bool] = []
    async with _joined(master, 5) as fleet:
        await fleet.minions[0].request("_file_list", saltenv="base")
        yield lambda: together(replace(), *map(ask, fleet))


async def _return(master: Master, size: int) -> AsyncIterator[Work]:
    """Of so many megabytes of states."""
    states = {f"{turn}{key}": state for turn in range(20 * size) for key, state in site.highstate().items()}
    async with _joined(master, 1) as fleet:
        load = {"jid": "req", "fun": "state.apply", "return": states, "retcode": 0}
        yield lambda: fleet.minions[0].request("_return", timeout=180, **load)


async def _lookup(master: Master, size: int) -> AsyncIterator[Work]:
    store, ids = FileJobStore(master.cachedir, master.root / "journal", "sha256"), [f"m{n}" for n in range(size)]
    load, result = pack({"jid": JID, "fun": "state.apply"}), pack({"return": site.highstate(), "retcode": 0})
    store.open()
    store.write([JobWrite(JID, load, ids), *(ReturnWrite(JID, id, result, load) for id in ids)])
    store.close()

    async def look_up() -> None:
        equal(len(await fleet.operator.runner("jobs.lookup_jid", JID)), size)

    async with _joined(master, 0) as fleet:
        await fleet.operator.runner("record.job", JID)
        await master.settle()
        yield look_up


async def _delete(master: Master, size: int) -> AsyncIterator[Work]:
    master.accept({f"m{number}": master_key().public for number in range(size)})

    async def delete() -> None:
        command = [Path(sys.executable).with_name("tmaster"), "key", "delete", "m7", "-y", "-c", master.config_dir]
        process = Process(command, master.root / "delete")
        await until(lambda: process.status is not None, "the command")
        process.finish(1).expect()

    async with _joined(master, 0):
        yield delete


async def _gpg(master: Master, size: int) -> AsyncIterator[Work]:
    """A refresh of minions that have 50 secrets each, by workers that have not seen them."""
    home = master.root / "gpg"
    home.mkdir(0o700)
    gpg = ["gpg", "--homedir", str(home), "--batch", "--quiet"]
    subprocess.run(
        [*gpg, "--passphrase", "", "--quick-gen-key", "p", "future-default"], check=True, capture_output=True
    )
    for number in range(size):
        sealed = (subprocess.run([*gpg, "-aer", "p"], input=b"x", check=True, capture_output=True) for _ in range(50))
        values = {f"secret{place}": each.stdout.decode() for place, each in enumerate(sealed)}
        write_tree(master.pillars, {f"minion-{number:05}.sls": f"#!yaml|gpg\n{json.dumps(values)}"})
    write_tree(master.pillars, {"top.sls": "base: {'*': ['{{ grains.id }}']}"})
    master.configure(gpg_keydir=str(home), tmaster={"workers": {"idle_seconds": 1}})

    async def refresh(minion: Any) -> None:
        equal(list((await minion.refresh_pillar()).values()), ["x"] * 50)

    try:
        async with _joined(master, size) as fleet:
            await each(fleet, refresh, FEW)
            await until(lambda: master.footprint().processes == 1, "the workers to leave")
            yield lambda: each(fleet, refresh, FEW)
    finally:
        subprocess.run(["gpgconf", "--homedir", str(home), "--kill", "all"], check=False)


WAVES: dict[str, tuple[Callable[[Master, int], AsyncIterator[Work]], int]] = {
    "mine": (_mine, 2500),
    "lists": (_lists, 500),
    "deploy": (_deploy, 10_000),
    "return": (_return, 50),
    "lookup": (_lookup, 5000),
    "delete": (_delete, 20_000),
    "gpg": (_gpg, 20),
}
