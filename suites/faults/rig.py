"""A master with a few minions, and what an operator sees of it: its log and its metrics."""

import contextlib
import http.client
import itertools
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from time import time_ns
from typing import Any

from twisted.internet.threads import deferToThread

from suites.bench import site
from suites.bench.fleet import Fleet, Minion
from suites.bench.keys import fresh_keys
from suites.bench.master import HOST, Master
from suites.bench.pacing import together
from suites.harness import Failure, equal
from tests.waiting import until, until_passes
from tmaster.errors import TmasterError
from tmaster.fleet.jobs.ids import jid_at
from tmaster.sansio.crypto.rsa import PrivateKey

MINIONS = 4
PATIENCE_SECONDS = 60
REFUSALS = (Failure, TmasterError, TimeoutError, ConnectionError)
_WEB_PORT = 8000  # Nothing else listens in this network namespace.
_TOKEN = "opens-the-metrics-alone"


@dataclass(frozen=True)
class Plan:
    transport: str
    is_short: bool
    kills: int
    seed: int
    lines: Sequence[str]  # Of Salt, whose tools are to read the store.


class PrefixedMaster(Master):
    prefix: Sequence[str] = ()  # A program that sets the scene and then becomes the master.

    def _command(self) -> list[str]:
        return [*self.prefix, *super()._command()]


class Rig:
    def __init__(self, plan: Plan, **options: Any) -> None:
        ours = {"web": {"port": _WEB_PORT, "metrics_token": _TOKEN}, **options.pop("tmaster", {})}
        self.master = PrefixedMaster(transport=plan.transport, tmaster=ours, log_file="/dev/null", **options)
        self.state_dir = self.master.cachedir / "tmaster"
        self.fleet = Fleet(self.master, MINIONS)
        self._spare_keys = enumerate(itertools.islice(fresh_keys(), MINIONS, None), MINIONS)
        site.write_pillar(self.master.pillars)
        (self.master.states / site.SMALL_FILE).parent.mkdir()
        (self.master.states / site.SMALL_FILE).write_bytes(site.content_of(site.SMALL_FILE))

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator["Rig"]:
        """All must work before the fault and after it, and no fault is a reason for a traceback."""
        async with self.fleet.running():
            await together(*map(Minion.join, self.fleet))
            await eventually(self.all_is_well)
            yield self
            await self.heals()
            equal("Traceback" in self.log(), False, "whether the log has a traceback")

    def spare_key(self) -> tuple[int, PrivateKey]:
        return next(self._spare_keys)

    def newcomer(self) -> Minion:
        return Minion(self.fleet, self.master, *self.spare_key())

    async def reads_work(self, minions: Iterable[Minion] | None = None) -> None:
        async def read(minion: Minion) -> None:
            await minion.sign_in()
            await minion.check_pillar()
            await minion.fetch(site.SMALL_FILE)

        await together(*map(read, self.fleet if minions is None else minions))

    async def jobs_work(self, minions: Iterable[Minion] | None = None) -> None:
        ids = {minion.id for minion in (self.fleet if minions is None else minions)}
        jid, _ = await self.fleet.operator.publish(sorted(ids), "test.ping")
        await until(lambda: self.fleet.operator.returns[jid].keys() == ids, f"the returns of job {jid}", 30)
        equal(await self.fleet.operator.runner("jobs.lookup_jid", jid), dict.fromkeys(ids, True), "the stored job")

    async def all_is_well(self, minions: Iterable[Minion] | None = None) -> None:
        await self.reads_work(minions)
        await self.jobs_work(minions)

    async def heals(self) -> None:
        await eventually(self.all_is_well)

    def log(self) -> str:
        return self.master.log()

    async def logs(self, pattern: str) -> None:
        await until(lambda: re.search(pattern, self.log()), f"the log line {pattern!r}", PATIENCE_SECONDS)

    async def metric(self, name: str) -> float:
        """The sum of the samples that begin so."""
        lines = (await deferToThread(self._scrape)).splitlines()
        return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(f"tmaster_{name}"))

    async def shows(self, name: str, wanted: Callable[[float], bool] = bool) -> None:
        async def check() -> None:
            if not wanted(value := await self.metric(name)):
                raise Failure(f"the metric {name} stays at {value}")

        await eventually(check)

    def _scrape(self) -> str:
        with contextlib.closing(http.client.HTTPConnection(HOST, _WEB_PORT, PATIENCE_SECONDS)) as connection:
            connection.request("GET", "/metrics", headers={"Authorization": f"Bearer {_TOKEN}"})
            response = connection.getresponse()
            equal(response.status, 200, "the status of /metrics")
            return response.read().decode()


async def eventually(check: Callable[[], Awaitable[object]]) -> None:
    await until_passes(check, PATIENCE_SECONDS, 0.2, REFUSALS)


async def is_refused(work: Awaitable[object], what: str) -> str:
    try:
        result = await work
    except REFUSALS as error:
        return str(error)
    raise Failure(f"{what} was not refused, and gave {result!r:.200}")


def new_jid() -> str:
    return jid_at(time_ns() // 1000)


async def send_return(minion: Minion, jid: str, value: object) -> None:
    """Ends well only if the master has acknowledged it."""
    fields: dict[str, Any] = {"jid": jid, "fun": "test.echo", "fun_args": [], "return": value, "retcode": 0}
    equal(await minion.request("_return", **fields), None, "the answer to a return")
