"""Pings the whole fleet without a pause while some of it is redeployed, and counts missed and doubled jobs."""

import argparse
import random
from bisect import insort
from collections import Counter
from functools import partial
from time import monotonic
from typing import Any

from twisted.internet.defer import Deferred, gatherResults

from tests.waiting import within

from .fleet import Fleet, Minion, light_transport
from .master import TMASTER, Master
from .pacing import every

DRAIN_SECONDS = 35  # A minion tries a return three times, for ten seconds each.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--minions", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=60, help="for each transport")
    parser.add_argument("--ping-every", type=float, default=2, metavar="SECONDS")
    parser.add_argument("--redeploy-every", type=float, default=4, metavar="SECONDS", help="1%% of the fleet each time")
    parser.add_argument("--transports", nargs="+", choices=("zeromq", "tcp"), default=["zeromq", "tcp"])
    parser.add_argument("--master", default=TMASTER, help="tmaster, or a line of Salt such as 3008")


async def main(options: argparse.Namespace) -> dict[str, Any]:
    results: dict[str, Any] = {"passed": True}
    for transport in options.transports:
        master = Master(options.master, transport)
        async with Fleet(master, options.minions, light_transport(transport)).running() as fleet:
            await fleet.join()
            found = results[transport] = await _Churn(fleet).run(options)
        print(f"{transport}: " + ", ".join(f"{count:,} {name}" for name, count in found.items()))
        faults = ("jobs missed", "jobs run twice", "returns missing", "returns doubled", "returns wrong")
        results["passed"] &= not any(found[name] for name in faults)
    return results


class _Churn:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._originals = set(fleet)
        self._jids: list[str] = []
        self._asked_at: dict[str, float] = {}
        self._under_way: list[Deferred[Any]] = []
        self._replaced: list[Minion] = []
        self._random = random.Random(0)

    async def run(self, options: argparse.Namespace) -> dict[str, int]:
        end = monotonic() + options.seconds
        redeploying = Deferred.fromCoroutine(every(options.redeploy_every, end, self._redeploy_some))
        await every(options.ping_every, end, self._start_ping)
        await redeploying
        await gatherResults(self._under_way, consumeErrors=True)
        await self._fleet.master.settle()
        await self._ping()
        await self._drain()
        await self._fleet.master.settle()  # A second copy of a job may still be on its way.
        sign_ins = sum(minion.sign_ins for minion in (*self._fleet, *self._replaced))
        return {"pings": len(self._jids), "redeployments": len(self._replaced), "sign-ins": sign_ins, **self._count()}

    async def _drain(self) -> None:
        """Until every return is in, or none has come for a while."""
        missing = self._count()["returns missing"]
        while missing and await within(DRAIN_SECONDS, partial(self._misses_fewer, missing), step=1):
            missing = self._count()["returns missing"]
        for minion in self._fleet:
            if missed := [jid for jid in self._owed(minion) if jid not in minion.ran]:
                age = "untouched" if minion in self._originals else "redeployed"
                print(f"  {minion.id} ({age}, {minion.sign_ins} authentications) missed {', '.join(missed)}")

    def _misses_fewer(self, than: int) -> bool:
        return self._count()["returns missing"] < than

    async def _start_ping(self) -> None:
        self._under_way.append(Deferred.fromCoroutine(self._ping()))

    async def _ping(self) -> None:
        asked_at = monotonic()
        jid, _ = await self._fleet.operator.publish("*", "test.ping")
        self._asked_at[jid] = asked_at
        insort(self._jids, jid)

    async def _redeploy_some(self) -> None:
        fleet = self._fleet
        settled = [minion for minion in fleet if minion.ran]
        for minion in self._random.sample(settled, min(max(len(fleet) // 100, 1), len(settled))):
            self._replaced.append(minion)
            self._under_way.append(Deferred.fromCoroutine(fleet.redeploy(minion.number)))

    def _owed(self, minion: Minion) -> list[str]:
        """An untouched minion owes every job. A new one owes the last, and all asked for since it first ran one.

        Only that proves that it has subscribed, and its first job may be an old one that was sent again.
        """
        if minion in self._originals:
            return self._jids
        return [jid for jid in self._jids[:-1] if self._asked_at[jid] > minion.first_job_at] + self._jids[-1:]

    def _count(self) -> dict[str, int]:
        count: Counter[str] = Counter()
        returns = self._fleet.operator.returns
        for minion in self._fleet:
            owed = self._owed(minion)
            count["jobs owed"] += len(owed)
            count["jobs missed"] += sum(jid not in minion.ran for jid in owed)
            count["returns missing"] += sum(minion.id not in returns[jid] for jid in owed)
        for minion in (*self._fleet, *self._replaced):
            count["jobs run twice"] += sum(times > 1 for times in minion.ran.values())
        count["returns doubled"] = sum(times > 1 for jid in self._jids for times in returns[jid].values())
        count["returns wrong"] = self._fleet.operator.wrong_returns
        return count
