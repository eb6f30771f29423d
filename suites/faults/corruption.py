"""Files that a power cut, a bad disk or a slip of the hand has damaged."""

import random
import signal
from collections.abc import Callable, Iterable
from pathlib import Path

from suites.harness import equal
from tests.waiting import until

from .rig import Plan, Rig, is_refused, new_jid, send_return

# What each does to a file's content.
DAMAGES: dict[str, Callable[[bytes], bytes]] = {
    "cut short": lambda content: content[: len(content) // 2],
    "noise": lambda content: random.Random(0).randbytes(len(content) + 8),
    "another type": lambda content: b"\x92\x01\x02",
    "empty": lambda content: b"",
}


async def while_running(plan: Plan) -> str:
    """One minion's key, and its files in the cache."""
    rig = Rig(plan)
    victim, *others = rig.fleet
    operator, cache = rig.fleet.operator, rig.master.cachedir
    async with rig.running():
        for name, damage in DAMAGES.items():
            jid = new_jid()
            for minion in rig.fleet:
                minion.grains["damage"] = name
                await minion.check_pillar()
                await minion.request("_mine", data={"address": minion.id}, clear=False)
                await send_return(minion, jid, f"from {minion.id}")
            await rig.master.settle()
            _damage([*cache.glob(f"**/{victim.id}.p"), *cache.glob(f"**/{victim.id}/*.p")], damage)
            sound = {minion.id: f"from {minion.id}" for minion in others}
            equal(await operator.runner("jobs.lookup_jid", jid), sound, f"a job with a return that is {name}")
            mine = await others[0].request("_mine_get", tgt="*", fun="address", tgt_type="glob")
            equal(mine.keys() >= sound.keys(), True, "whether the others' mine is there")
            _, matched = await operator.publish("kernel:Linux", "test.ping", "grain")
            equal(set(matched) >= sound.keys(), True, "whether the others match by grain")
        await rig.logs(f"minion data.*{victim.id}")
        await rig.shows("minion_data_failures_total")
        await rig.logs(f"{victim.id}/return.p' is damaged")
        await rig.shows("job_cache_damaged_total")

        key = rig.master.pki_dir / "minions" / victim.id
        sound_key = key.read_bytes()
        _damage([key], DAMAGES["cut short"])
        await rig.logs(f"cannot read key '{victim.id}'")
        await rig.shows("key_read_failures_total")
        await is_refused(victim.refresh_pillar(), "the pillar of a minion whose key is corrupt")
        await rig.all_is_well(others)
        key.write_bytes(sound_key)
        await rig.fleet.restart(victim.number)
    return f"grains, pillar, mine and returns that are {', '.join(DAMAGES)}; a key"


async def at_start(plan: Plan) -> str:
    """Every file in the cache at once, and a key in each state."""
    rig = Rig(plan)
    master, operator = rig.master, rig.fleet.operator
    names = ["noise"] if plan.is_short else list(DAMAGES)
    async with rig.running():
        for damage in map(DAMAGES.__getitem__, names):
            await rig.fleet.minions[0].request("_mine", data={"address": "here"}, clear=False)
            await master.stop(signal.SIGKILL)
            (rig.state_dir / "held").mkdir(exist_ok=True)
            strays = [rig.state_dir / "held" / new_jid(), rig.state_dir / "unread", master.cachedir / ".dfn"]
            strays += [master.pki_dir / f"minions{state}" / f"stray{state}" for state in ("", "_pre", "_rejected")]
            strays.append(rig.state_dir / "journal/1000")  # A checkpoint may just have removed the master's own.
            for file in strays:
                file.write_bytes(b"of some length")
            _damage([*strays, *(file for file in master.cachedir.rglob("*") if file.is_file())], damage)
            await master.start()
            await operator.ask({"cmd": "ping"})
            await operator.listen()
            await operator.runner("jobs.list_jobs")
            for minion in rig.fleet:
                await rig.fleet.restart(minion.number)
            await rig.heals()
        for line in ("secrets is unreadable", "held job is left out", "cannot read key 'stray'", "journal.* damaged"):
            await rig.logs(line)
        for kind in ("key", "secrets", "held_job"):
            await rig.shows(f"{kind}_read_failures_total")
        await _stops_at_a_corrupt_master_key(rig)
    return f"every file of the cache: {', '.join(names)}; the master's own key"


async def _stops_at_a_corrupt_master_key(rig: Rig) -> None:
    """A new pair would lock every minion out, so this one fault needs a person."""
    await rig.master.stop()
    key = rig.master.pki_dir / "master.pem"
    sound = key.read_bytes()
    key.chmod(0o600)
    key.write_bytes(sound[:500])
    await is_refused(rig.master.start(), "a start with a corrupt master.pem")
    await until(lambda: f"{key}: " in rig.log(), "the name of the corrupt key")
    equal(key.read_bytes(), sound[:500], "the corrupt key after the start")
    key.write_bytes(sound)
    await rig.master.start()
    await rig.fleet.operator.ask({"cmd": "ping"})
    await rig.fleet.operator.listen()


def _damage(files: Iterable[Path], damage: Callable[[bytes], bytes]) -> None:
    for file in files:
        file.write_bytes(damage(file.read_bytes()))
