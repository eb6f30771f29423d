"""Minions that command other minions and call runners, as `peer` and `peer_run` allow."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tmaster.access import JobRequest, Operations
from tmaster.access.auth import Operator, Proof
from tmaster.access.low import returners
from tmaster.config.model import Config
from tmaster.errors import AuthorizationError, BadMessage, LimitExceeded
from tmaster.fleet.jobs.cache import JobCache
from tmaster.runtime.threads import Threads
from tmaster.sansio.acl import Acl, peer_entries
from tmaster.sansio.arguments import parse_arguments, with_keywords
from tmaster.sansio.targeting.target import Target
from tmaster.sansio.wire.fields import Load, optional, required
from tmaster.storage.peers import PeerStore

from .table import Minion, MinionCommand, MinionCommands

MAX_ARGUMENTS = 1000
MAX_ARGUMENT_CHARACTERS = 2**20
MAX_WAIT_SECONDS = 600
MAX_WAITING_PEERS = 1000


@dataclass(frozen=True, slots=True)
class PeerCall:
    fun: str
    words: list[Any]
    verbatim: list[Any]  # Keywords whose value stays text.

    @classmethod
    def parse(cls, load: Load) -> "PeerCall":
        words = [load["arg"]] if isinstance(load.get("arg"), str) else optional(load, "arg", list, [])
        if (
            len(words) > MAX_ARGUMENTS
            or sum(len(word) for word in words if isinstance(word, str)) > MAX_ARGUMENT_CHARACTERS
        ):
            raise BadMessage(
                f"a peer may send {MAX_ARGUMENTS} arguments of {MAX_ARGUMENT_CHARACTERS} characters in all"
            )
        return cls(required(load, "fun", str), words, optional(load, "no_parse", list, []))

    def arguments(self) -> tuple[list[Any], dict[str, Any]]:
        return parse_arguments(self.words, self.verbatim)

    def as_job(self) -> tuple[str | list[str], list[Any]]:
        """Functions joined by commas have one text of arguments each."""
        if "," not in self.fun:
            return self.fun, with_keywords(*self.arguments())
        functions = self.fun.split(",")
        groups = [word.split() if isinstance(word, str) else [word] for word in self.words] or [[]] * len(functions)
        return functions, [with_keywords(*parse_arguments(group, self.verbatim)) for group in groups]


@dataclass(frozen=True, slots=True)
class PeerJob:
    call: PeerCall
    target: Target
    ret: str
    timeout: float
    full: bool

    @classmethod
    def parse(cls, load: Load) -> "PeerJob":
        kind = optional(load, "tgt_type", str, "glob")
        try:
            timeout = float(load.get("timeout") or load.get("tmo") or 5)
        except (TypeError, ValueError):
            raise BadMessage("field 'tmo' must be a number") from None
        target = Target(load.get("tgt"), "nodegroup" if kind.startswith("node") else kind)
        bounded = timeout if 0 <= timeout <= MAX_WAIT_SECONDS else MAX_WAIT_SECONDS
        return cls(PeerCall.parse(load), target, returners(load.get("ret")), bounded, load.get("form") == "full")


class PeerCommands:
    def __init__(
        self,
        config: Config,
        operations: Operations,
        cache: JobCache,
        store: PeerStore,
        cutoff: Callable[[float], float],
        threads: Threads,
    ) -> None:
        """`cutoff` gives the time before which a record is older than so many seconds."""
        self._config = config
        self._cutoff = cutoff
        self._operations = operations
        self._cache = cache
        self._store = store
        self._threads = threads
        self._waiting = 0

    def reconfigure(self, config: Config) -> None:
        self._config = config

    async def expire_records(self, now: float) -> None:
        if seconds := self._config.jobs.keep_seconds:
            await self._threads.run(self._store.expire, self._cutoff(seconds))

    def commands(self) -> MinionCommands:
        return [
            MinionCommand("minion_pub", PeerJob.parse, self._publish, refusal={}),
            MinionCommand("minion_publish", PeerJob.parse, self._publish_and_wait, refusal={}, slow=True),
            MinionCommand("pub_ret", lambda load: required(load, "jid", str), self._returns, refusal={}),
            MinionCommand("minion_runner", PeerCall.parse, self._run, refusal={}, slow=True),
        ]

    async def _publish(self, minion: Minion, job: PeerJob) -> Load:
        published = await self._operations.publish(*await self._order(minion, job))
        if published.jid is None:
            return {}
        await self._threads.run(self._store.put, published.jid, minion.id)
        return {"jid": published.jid, "minions": published.minions}

    async def _publish_and_wait(self, minion: Minion, job: PeerJob) -> Load:
        if self._waiting >= MAX_WAITING_PEERS:
            raise LimitExceeded(f"{MAX_WAITING_PEERS} peers are waiting for returns")
        self._waiting += 1
        try:
            gathered = await self._operations.gather(*await self._order(minion, job), job.timeout)
        finally:
            self._waiting -= 1
        if not job.full or gathered.jid is None:
            return {id: data["return"] for id, data in gathered.returns.items()}
        return {"__jid__": gathered.jid} | {id: _full(data) for id, data in gathered.returns.items()}

    async def _returns(self, minion: Minion, jid: str) -> Load:
        if await self._threads.run(self._store.get, jid) != minion.id:
            raise AuthorizationError("a minion may read the returns only of a job that it published")
        returns = await self._cache.returns(jid)
        return {id: {"ret": data["return"]} | _only(data, "out") for id, data in returns.items() if "return" in data}

    async def _run(self, minion: Minion, call: PeerCall) -> Any:
        allowed = peer_entries(self._config.access.peer_run, minion.id)
        operator = _operator(minion, [{"@runner": allowed}])
        # The arguments of a minion that has no rights are not worth parsing: it is refused anyway.
        args, kwargs = await self._threads.run(call.arguments) if allowed else ([], {})
        return (await self._operations.run_runner(operator, call.fun, args, kwargs)).value

    async def _order(self, minion: Minion, job: PeerJob) -> tuple[Operator, JobRequest]:
        allowed = peer_entries(self._config.access.peer, minion.id)
        fun, arg = await self._threads.run(job.call.as_job) if allowed else (job.call.fun, [])
        return _operator(minion, allowed), JobRequest(job.target, fun, arg, job.ret, extras={"id": minion.id})


def _operator(minion: Minion, entries: list[Any]) -> Operator:
    """The prefix keeps a minion's jobs apart from those of a user with the same name."""
    return Operator(f"minion:{minion.id}", Acl(entries), Proof.PEER, minion.address)


def _full(data: Load) -> Load:
    return {"ret": data["return"]} | _only(data, "id", "jid", "fun", "fun_args", "retcode", "success", "out")


def _only(data: Load, *names: str) -> Load:
    return {name: data[name] for name in names if name in data}
