"""`_return` and `_syndic_return`: the results of jobs."""

from dataclasses import dataclass
from typing import Any

from twisted.internet.defer import Deferred, DeferredList
from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from tmaster.errors import BadMessage
from tmaster.fleet.jobs.cache import JobCache, job_behind
from tmaster.fleet.jobs.returns import Returns
from tmaster.fleet.jobs.senders import HOW_TO_ADD, Senders
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.metrics import Metrics
from tmaster.sansio.returns import Return, check_return
from tmaster.sansio.wire.codec import pack
from tmaster.sansio.wire.fields import Load, optional, required, unambiguous
from tmaster.sansio.wire.names import is_minion_id
from tmaster.storage.jobs import names_in

from .table import Minion, MinionCommand, MinionCommands

_RETURNS_PER_TURN = 250
_COMMON_BYTES_PER_TURN = 8 * 2**20  # What a forwarded job has once, each of its returns gets a copy of.


@dataclass(frozen=True, slots=True)
class ForwardedJob:
    """What a syndic has collected for one job."""

    jid: str
    load: Load  # The lower master's record of the job. It comes once.
    common: Load
    results: dict[str, Load]

    @classmethod
    def parse_all(cls, load: Load) -> list["ForwardedJob"]:
        entries = load["load"] if isinstance(load.get("load"), list) else [load]
        return [cls._parse(entry) for entry in entries]

    @classmethod
    def _parse(cls, entry: object) -> "ForwardedJob":
        if not isinstance(entry, dict):
            raise BadMessage("each job from a syndic must be a map")
        results = required(check_return(entry), "return", dict)
        common = {name: entry[name] for name in ("fun", "fun_args", "out", "master_id") if name in entry}
        # The syndic mixes bookkeeping of its own in with the minions.
        returned = {
            key: unambiguous(value) for key, value in results.items() if isinstance(value, dict) and "return" in value
        }
        return cls(entry["jid"], optional(entry, "load", dict, {}), common, returned)


class ReturnCommands:
    def __init__(
        self, returns: Returns, cache: JobCache, senders: Senders, clock: IReactorTime, metrics: Metrics
    ) -> None:
        self._returns = returns
        self._cache = cache
        self._senders = senders
        self._log = ThrottledLog(clock, Logger())
        self._refused = metrics.counter("returns_refused_total", "Returns that a minion sent in another's name.")

    def commands(self) -> MinionCommands:
        return [
            MinionCommand("_return", Return.parse, self._return, retry=True, checks_signature=True),
            MinionCommand("_syndic_return", ForwardedJob.parse_all, self._syndic_return, retry=True),
        ]

    def _return(self, caller: Minion, returned: Return) -> Deferred[None] | None:
        minion = returned.minion or caller.id
        if self._returns.is_intercepted(caller.id, returned.jid) or not self._may_return_for(caller, minion):
            return None
        return self._returns.receive(returned.by(minion))

    async def _syndic_return(self, caller: Minion, jobs: list[ForwardedJob]) -> None:
        if not self._senders.is_syndic(caller.id):
            self._refused.inc()
            self._log.warn(
                "dropped what {minion!r} returned as a syndic: {advice}", minion=caller.id, advice=HOW_TO_ADD
            )
            return
        for job in jobs:
            minions = [minion for minion in job.results if self._may_return_for(caller, minion)]
            if minions and not self._returns.is_intercepted(caller.id, job.jid):
                await self._receive_forwarded(caller.id, job, minions)

    async def _receive_forwarded(self, syndic: str, job: ForwardedJob, minions: list[str]) -> None:
        if job.load and await self._cache.load(job.jid) is None:  # A job that began on the lower master.
            load = job_behind({**job.load, "jid": job.jid, "id": syndic})
            target = job.load.get("tgt")
            load["tgt"] = target if isinstance(target, str) else list(names_in(target))
            load["tgt_type"] = str(job.load.get("tgt_type", "glob"))
            expected = list(filter(is_minion_id, names_in(job.load.get("Minions"))))
            await self._cache.save_load(job.jid, load, expected, replace=False)
        at_once = min(_RETURNS_PER_TURN, 1 + _COMMON_BYTES_PER_TURN // len(pack(job.common)))
        for start in range(0, len(minions), at_once):
            received = [
                self._returns.receive(Return.of(job.jid, minion, job.results[minion] | job.common), syndic)
                for minion in minions[start : start + at_once]
            ]
            outcomes: list[tuple[bool, Any]] = await DeferredList(received, consumeErrors=True)
            for succeeded, outcome in outcomes:
                if not succeeded:
                    outcome.raiseException()

    def _may_return_for(self, caller: Minion, other: object) -> bool:
        if self._senders.may_speak_for(caller.id, other):
            return True
        self._refused.inc()
        self._log.warn("{minion!r} may not return for {other!r}", minion=caller.id, other=str(other)[:200])
        return False
