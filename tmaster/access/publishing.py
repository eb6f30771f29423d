"""From an order to a job on its way: blacklist, targets, ACL, job cache, events, delivery."""

from collections.abc import Collection, Iterable, Set
from typing import Any, NoReturn

from tmaster.access.audit import AuditLog
from tmaster.access.auth import Operator, Proof
from tmaster.config.access import AccessConfig
from tmaster.errors import AuthorizationError
from tmaster.fleet.delivery import narrowing
from tmaster.fleet.delivery.dispatch import Dispatcher
from tmaster.fleet.events import EventBus
from tmaster.fleet.jobs.cache import JobCache
from tmaster.fleet.minions.resolver import Resolved, TargetResolver
from tmaster.fleet.minions.resources import Resources
from tmaster.sansio.acl import ANY_TARGET, Invocation, invocations
from tmaster.sansio.targeting.limits import BadTarget
from tmaster.sansio.targeting.target import Target
from tmaster.sansio.targeting.terms import DataTerm, MinionFacts, terms_of
from tmaster.sansio.wire.job import Job

from .orders import EXTRAS, JobRequest, PublishedJob


class JobSubmitter:
    def __init__(
        self,
        config: AccessConfig,
        *,
        order_masters: bool,
        ext_job_cache: str,
        resolver: TargetResolver,
        resources: Resources,
        cache: JobCache,
        delivery: Dispatcher,
        events: EventBus,
        audit: AuditLog,
    ) -> None:
        self.config = config
        self._order_masters = order_masters
        self._ext_job_cache = ext_job_cache
        self._resolver = resolver
        self._resources = resources
        self._cache = cache
        self._delivery = delivery
        self._events = events
        self._audit = audit

    async def publish(self, operator: Operator, order: JobRequest) -> PublishedJob:
        calls = invocations(order.fun, order.arg)
        target, resolved = await self.authorize(operator, order)
        if not resolved.minions and not self._order_masters:
            self._audit.allowed(operator, "publish", calls, **_facts(order), jid=None, minions=[])
            return PublishedJob(None, [], resolved.missing)
        job = self._job(operator, order, target)

        async def record() -> None:
            self._audit.allowed(operator, "publish", calls, **_facts(order), jid=job.jid, minions=resolved.minions)
            # Saved before it is announced: a syndic looks a job up as soon as it hears of it.
            await self._cache.save(job, resolved.minions, nocache=order.nocache)
            self._announce(job, resolved)

        await self._delivery.dispatch(self._confined(operator, order, job, resolved), resolved.minions, record)
        return PublishedJob(job.jid, resolved.minions, resolved.missing, self._delivery.away(resolved.minions))

    async def authorize(self, operator: Operator, order: JobRequest) -> tuple[Target, Resolved]:
        """The target to publish, and its minions. Raises AuthorizationError."""
        calls = invocations(order.fun, order.arg)
        if self._is_blacklisted(operator, calls):
            self.refuse(operator, order, "publisher_acl_blacklist forbids it")
        if operator.proof is Proof.PEER and any(call.fun.startswith("publish.") for call in calls):
            self.refuse(operator, order, "a minion may not make another one publish")
        calls = _needs(order)
        allowed_on = [operator.rights.targets_for(call) for call in calls]
        if not all(allowed_on):
            self.refuse(operator, order, "the ACL does not allow this function with these arguments")
        target, resolved = await self._resolve(operator, order)
        members = await self.members_of(set().union(*(each for each in allowed_on if ANY_TARGET not in each)))
        # A job for a resource runs on its host.
        if not operator.rights.allows_job(calls, self._resources.hosts_of(resolved.minions), members.__getitem__):
            self.refuse(operator, order, "the ACL does not allow this target", resolved.minions)
        if order.jid and not operator.rights.unlimited:
            earlier = await self._cache.load(order.jid)
            if earlier and earlier.load.get("user") != operator.name:
                self.refuse(operator, order, "the job id is another user's")
        return target, resolved

    async def members_of(self, targets: Iterable[str]) -> dict[str, Set[str]]:
        """The minions of an ACL's compound targets. A malformed one has none."""
        members: dict[str, Set[str]] = {}
        for target in targets:
            try:
                members[target] = set((await self._resolver.resolve(Target(target, "compound"), certain=True)).minions)
            except BadTarget:
                members[target] = set()
        return members

    def refuse(self, operator: Operator, order: JobRequest, reason: str, minions: Collection[str] = ()) -> NoReturn:
        calls = invocations(order.fun, order.arg)
        self._audit.refused(operator, "publish", reason, calls, **_facts(order), minions=list(minions))
        raise AuthorizationError(reason)

    async def _resolve(self, operator: Operator, order: JobRequest) -> tuple[Target, Resolved]:
        target = self._resolver.expand(order.target)
        if operator.proof is Proof.PEER and _rests_on_pillar(target):
            # With patterns, a minion could guess the others' pillar a character at a time from who answers.
            resolved = await self._resolver.resolve(self._resolver.exact(target), fun=order.fun, certain=True)
            return Target(resolved.minions, "list"), resolved
        return target, await self._resolver.resolve(target, fun=order.fun)

    def _is_blacklisted(self, operator: Operator, calls: list[Invocation]) -> bool:
        blacklist = self.config.publisher_acl_blacklist
        names = () if operator.proof in (Proof.SYSTEM, Proof.PEER) else (operator.name, operator.account)
        return any(name and blacklist.bars_user(name) for name in names) or any(
            blacklist.bars_function(call.fun) for call in calls
        )

    def _job(self, operator: Operator, order: JobRequest, target: Target) -> Job:
        extras: dict[str, Any] = {"master_id": self.config.master_id} if self.config.master_id else {}
        extras |= {name: order.extras[name] for name in EXTRAS if order.extras.get(name) is not None}
        if target.delimiter != ":":
            extras["delimiter"] = target.delimiter
        if self._order_masters:
            # A lower master applies this to its own minions. To it, an empty list means no limit.
            extras["auth_list"] = list(operator.rights.entries)
            extras["to"] = self.config.timeout if order.timeout is None else order.timeout
        # Minions write to the external job cache themselves. Stock tools have named it already.
        ret = ",".join(name for name in dict.fromkeys([*order.ret.split(","), self._ext_job_cache]) if name)
        jid = order.jid or self._cache.new_jid()
        return Job(jid, order.fun, order.arg, target.to_wire(), target.kind, operator.name, ret, extras)

    def _confined(self, operator: Operator, order: JobRequest, job: Job, resolved: Resolved) -> Job:
        """Each minion that hears of a job matches it for itself, and may disagree with what the ACL was checked on."""
        if self._order_masters or all(ANY_TARGET in operator.rights.targets_for(call) for call in _needs(order)):
            return job
        return narrowing.only(job, resolved.minions)

    def _announce(self, job: Job, resolved: Resolved) -> None:
        wire = job.to_wire()
        new = {name: wire[name] for name in ("jid", "tgt_type", "tgt", "user", "fun", "arg")}
        self._events.fire(job.jid, {"minions": resolved.minions})  # Syndics before 3008 need it.
        self._events.fire(f"salt/job/{job.jid}/new", {**new, "minions": resolved.minions, "missing": resolved.missing})
        self._events.fire(f"salt/job/{job.jid}/publish", wire)


def _needs(order: JobRequest) -> list[Invocation]:
    """What the ACL must allow. A returner's or an executor's options can write any file, whatever the function."""
    steers = any(order.extras.get(name) for name in ("ret_kwargs", "module_executors", "executor_opts"))
    return invocations(order.fun, order.arg) + ([Invocation("cmd.run")] if steers else [])


def _rests_on_pillar(target: Target) -> bool:
    return any(isinstance(term, DataTerm) and term.source is MinionFacts.PILLAR for term in terms_of(target.parse({})))


def _facts(order: JobRequest) -> dict[str, Any]:
    return {"target": order.target.to_wire(), "target_type": order.target.kind}
