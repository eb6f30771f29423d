"""`kill -9` at random moments, under load and while starting."""

import contextlib
import hashlib
import itertools
import random
import signal
from collections.abc import Iterator
from typing import Any

from twisted.internet.defer import Deferred, DeferredList
from twisted.internet.threads import deferToThread

from suites.bench import site
from suites.bench.fleet import Minion
from suites.bench.keys import fresh_keys
from suites.bench.master import HOST
from suites.harness import Failure, equal
from suites.harness.process import run
from suites.harness.stock import stock_program
from tests.waiting import sleep, until
from tmaster.errors import BadMessage
from tmaster.sansio.crypto.rsa import PublicKey
from tmaster.sansio.wire.codec import unpack

from .rig import MINIONS, REFUSALS, Plan, Rig, new_jid, send_return

LONGEST_LOAD_SECONDS = 0.5
LONGEST_START_SECONDS = 0.3  # From when the ports are bound, which is just before the journal is replayed.
SHARE_WHILE_STARTING = 0.15
_SIZES = (1, 1, 100, 5000, 100_000)  # Short equal returns share a file, and long ones take several writes.


class Acknowledged:
    def __init__(self) -> None:
        self.returns: dict[str, set[str]] = {}  # Minions, by jid.
        self.keys: dict[str, PublicKey] = {}


async def kills(plan: Plan) -> str:
    # Stock runners load a minion's code, which must look nothing up.
    rig = Rig(plan, auto_accept=True, master=HOST, enable_fqdns_grains=False)
    chance, known = random.Random(plan.seed), Acknowledged()
    async with rig.running():
        await rig.master.stop()
        for number in range(plan.kills):
            await rig.master.start()
            if 0 < number < plan.kills - 1 and chance.random() < SHARE_WHILE_STARTING:
                await sleep(chance.uniform(0, LONGEST_START_SECONDS))
                await rig.master.stop(signal.SIGKILL)
            else:
                _check_files(rig, await _kill_under_load(rig, chance.uniform(0, LONGEST_LOAD_SECONDS), known))
        _check_files(rig, known)
        for line in plan.lines:  # On the store as the last kill left it.
            await deferToThread(_check_with_stock_tools, rig, line, known)
        await rig.master.start()
        await rig.fleet.operator.ask({"cmd": "ping"})
        await rig.fleet.operator.listen()
        _check_files(rig, known)
        jid = max(known.returns)
        _check_job(jid, await rig.fleet.operator.runner("jobs.lookup_jid", jid), known)
    returns = sum(map(len, known.returns.values()))
    readers = f"; the tools of {', '.join(plan.lines)} read the store" if plan.lines else ""
    return f"{returns} returns and {len(known.keys)} keys are whole after {plan.kills} kills{readers}"


async def _kill_under_load(rig: Rig, seconds: float, known: Acknowledged) -> Acknowledged:
    fresh, jids = Acknowledged(), list[str]()
    keys = itertools.islice(fresh_keys(), MINIONS)
    minions = [Minion(rig.fleet, rig.master, number, key) for number, key in enumerate(keys)]
    clients = list(minions)

    async def return_on(minion: Minion) -> None:
        for turn in itertools.count():
            if turn == len(jids):
                jids.append(new_jid())
            await send_return(minion, jids[turn], _value(jids[turn], minion.id))
            fresh.returns.setdefault(jids[turn], set()).add(minion.id)

    async def enrol_on() -> None:
        while True:
            clients.append(minion := rig.newcomer())
            await minion.sign_in()
            fresh.keys[minion.id] = minion.public_key
            await minion.close()

    async def refresh_on(minion: Minion) -> None:
        for turn in itertools.count():
            await minion.request("_mine", data={"turn": turn}, clear=False)
            minion.grains["turn"] = turn
            await minion.check_pillar()

    load = [*map(return_on, minions), enrol_on(), refresh_on(minions[0])]
    working = [Deferred.fromCoroutine(one) for one in load]
    outcomes = DeferredList(working, consumeErrors=True)
    await until(lambda: fresh.returns and fresh.keys, "the load to begin", 60, 0.005)
    await sleep(seconds)
    ended_early = [one for one in working if one.called]
    await rig.master.stop(signal.SIGKILL)
    for minion in clients:
        await minion.close()
    for one, (_, failure) in zip(working, await outcomes, strict=True):
        if one in ended_early or not failure.check(*REFUSALS):
            raise Failure(f"the load failed: {failure.value!r}")
    known.returns |= fresh.returns
    known.keys |= fresh.keys
    return fresh


def _value(jid: str, minion: str) -> object:
    size = _SIZES[int(jid) % len(_SIZES)]
    return True if size == 1 else f"{jid} {minion} ".ljust(size, ".")


def _check_files(rig: Rig, known: Acknowledged) -> None:
    """Before any restart could mend them."""
    for minion, key in known.keys.items():
        equal((rig.master.pki_dir / "minions" / minion).read_text().strip(), key.pem, f"the key of {minion}")
    for jid, minions in known.returns.items():
        digest = hashlib.sha256(jid.encode()).hexdigest()
        folder = rig.master.cachedir / "jobs" / digest[:2] / digest[2:]
        with _whole(f"job {jid}"):
            equal(unpack((folder / ".load.p").read_bytes())["jid"], jid, "the jid in a job's load")
            found = {minion: unpack((folder / minion / "return.p").read_bytes())["return"] for minion in minions}
        _check_job(jid, found, known)
    for pattern in ("minions/*/*.p", "grains/*.p", "pillar/*.p", "mine/*.p"):
        for file in rig.master.cachedir.glob(pattern):
            with _whole(str(file)):
                unpack(file.read_bytes())


@contextlib.contextmanager
def _whole(what: str) -> Iterator[None]:
    try:
        yield
    except (OSError, BadMessage, KeyError) as error:
        raise Failure(f"{what} is damaged: {error!r}") from None


def _check_job(jid: str, found: dict[str, Any], known: Acknowledged) -> None:
    for minion in known.returns[jid]:
        equal(found.get(minion), _value(jid, minion), f"the return of {minion} to job {jid}")


def _check_with_stock_tools(rig: Rig, line: str, known: Acknowledged) -> None:
    def ask(tool: str, *arguments: str) -> Any:
        return run(stock_program(line, tool), "-c", rig.master.config_dir, "--out=json", *arguments).json()

    accepted = set(ask("salt-key", "--list=accepted")["minions"])
    equal(known.keys.keys() - accepted, set(), f"what salt-key of {line} leaves out")
    equal({id for id in accepted if not id.startswith("minion-")}, set(), f"what salt-key of {line} takes for keys")
    equal(known.returns.keys() - ask("salt-run", "jobs.list_jobs").keys(), set(), f"the jobs that {line} leaves out")
    jid = max(known.returns)
    _check_job(jid, ask("salt-run", "jobs.lookup_jid", jid), known)
    first = rig.fleet.minions[0]
    grains = ask("salt-run", "cache.grains", first.id)
    equal(grains.get(first.id, {}).get("os"), site.grains_of(first.id, 0)["os"], f"a grain that {line} reads")
