"""A disk that takes no more writes."""

import contextlib
import errno
from collections.abc import Iterator
from pathlib import Path

from suites.bench.fleet import Minion
from suites.harness import Failure, equal
from suites.harness.process import run
from tmaster.client.minion import KeyPending

from .rig import Plan, Rig, is_refused, new_jid, send_return


async def full_disk(plan: Plan) -> str:
    """It holds the cache, the log and the pending keys."""
    rig = Rig(plan)
    cache, pending = rig.master.cachedir, rig.master.pki_dir / "minions_pre"
    rig.master.configure(log_file=str(cache / "log"))
    with contextlib.ExitStack() as mounts:
        cache.mkdir(parents=True)
        mounts.enter_context(_mounted(cache, "-t", "tmpfs", "-o", "size=4m,mode=755", "tmpfs"))
        for folder in (pending, cache / "pending"):
            folder.mkdir()
        mounts.enter_context(_mounted(pending, "--bind", str(cache / "pending")))
        async with rig.running():
            (cache / "log").write_bytes(b"")  # Else its last page would have room.
            _fill(cache / "filler")
            jid = await _goes_on_without_writes(rig, "No space left on device")
            await rig.logs("log_file: lines are being lost")
            newcomer = rig.newcomer()
            await _is_told_to_wait(newcomer)
            await rig.logs("cannot store the key")
            await rig.shows("key_write_failures_total")
            (cache / "filler").unlink()
            await _stores_the_repeat(rig, jid)
            await _is_told_to_wait(newcomer)
            equal([file.name for file in pending.iterdir()], [newcomer.id], "the pending keys")
            await newcomer.close()
    return "writes are refused, reads go on, and a repeated return and key are stored"


async def read_only_cache(plan: Plan) -> str:
    rig = Rig(plan)
    cache = rig.master.cachedir
    async with rig.running():
        with _mounted(cache, "-o", "bind,ro", str(cache)):
            jid = await _goes_on_without_writes(rig, "Read-only file system")
        await _stores_the_repeat(rig, jid)
    return "writes are refused, reads go on, and a repeated return is stored"


async def _goes_on_without_writes(rig: Rig, cause: str) -> str:
    """Gives the jid of a return that was refused."""
    jid, operator = new_jid(), rig.fleet.operator
    await is_refused(send_return(rig.fleet.minions[0], jid, "x" * 20_000), "a return that cannot be stored")
    await rig.logs(f"_return from .*{cause}")
    await rig.shows('returns_total{outcome="not_stored"}')
    if cause not in (told := await is_refused(operator.publish("*", "test.ping"), "a job that cannot be stored")):
        raise Failure(f"the operator is not told the cause: {told}")
    for minion in rig.fleet:
        minion.grains["changed"] = True  # So that there is something to cache.
    await rig.reads_work()
    await rig.shows("minion_data_failures_total")
    equal("now" in await operator.runner("master.status"), True, "whether the master gives its status")
    await _revokes(rig)
    return jid


async def _revokes(rig: Rig) -> None:
    """Shutting a minion out must not wait for the disk."""
    minion = rig.newcomer()
    rig.master.accept({minion.id: minion.public_key})
    await minion.check_pillar()
    (rig.master.pki_dir / "minions" / minion.id).unlink()
    await is_refused(minion.refresh_pillar(), "the pillar of a deleted minion")
    await minion.close()
    await rig.shows("key_rotations_total")


async def _is_told_to_wait(minion: Minion) -> None:
    """On a refusal a stock minion would exit."""
    with contextlib.suppress(KeyPending):
        await minion.sign_in()
        raise Failure(f"{minion.id} authenticated with a key that nobody accepted")


async def _stores_the_repeat(rig: Rig, jid: str) -> None:
    minion = rig.fleet.minions[0]
    await send_return(minion, jid, "again")
    equal(await rig.fleet.operator.runner("jobs.lookup_jid", jid), {minion.id: "again"}, "the repeated return")


@contextlib.contextmanager
def _mounted(folder: Path, *arguments: str) -> Iterator[None]:
    run("mount", *arguments, folder).expect()
    try:
        yield
    finally:
        run("umount", "--lazy", folder).expect()


def _fill(file: Path) -> None:
    with open(file, "wb", buffering=0) as filler:
        try:
            while True:
                filler.write(bytes(4096))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
