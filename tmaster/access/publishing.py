"""From a request to a job on its way: blacklist, targets, ACL, audit log, job cache, events, delivery.

The rules of the check:

- A job is allowed whole or refused whole. It is never sent to the allowed part of its target.
- Minions match a target for themselves, so a limited user's job is narrowed to the minions that were checked.
- `saltutil.find_job` shows a running job with its arguments. Tools send it while they wait, so it needs no entry for a
  job that the user may see. For any other job it needs the right to `saltutil.running`, which shows the same.
- A preview leaves no trace, so its answer must not depend on any minion that the user cannot see.
"""

from collections.abc import Collection, Set
from dataclasses import dataclass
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
from tmaster.sansio.find_job import FIND_JOB
from tmaster.sansio.targeting.limits import BadTarget
from tmaster.sansio.targeting.target import Target
from tmaster.sansio.targeting.terms import DataTerm, ListTerm, MinionFacts, terms_of
from tmaster.sansio.wire.job import PARENT, Job
from tmaster.storage.jobs import StoredJob

from .orders import EXTRAS, JobRequest, PublishedJob
from .visibility import View, is_own

RUNNING = "saltutil.running"
# A returner's or an executor's options can write any file, whatever the function.
_STEERING = ("ret_kwargs", "module_executors", "executor_opts")
_NO_FUNCTION = "the ACL does not allow this function with these arguments"
_NO_TARGET = "the ACL does not allow this target"
_NOT_OWN = f"{FIND_JOB} is for the user's own jobs, unless the ACL allows {RUNNING}"


@dataclass(frozen=True, slots=True)
class Authorized:
    target: Target
    resolved: Resolved
    is_confined: bool  # The rights hold for these minions only.
    is_waiting: bool  # It only asks after a job, and not one of another user.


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
        self._config = config
        self._order_masters = order_masters
        self._ext_job_cache = ext_job_cache
        self._resolver = resolver
        self._resources = resources
        self._cache = cache
        self._delivery = delivery
        self._events = events
        self._audit = audit
        self.about_to_get = delivery.about_to_get

    def reconfigure(self, config: AccessConfig) -> None:
        self._config = config

    async def publish(self, operator: Operator, order: JobRequest) -> PublishedJob:
        allowed = await self.authorize(operator, order)
        resolved = allowed.resolved
        if not resolved.minions and not self._order_masters:
            self._record(operator, order, allowed, None)
            return PublishedJob(None, [], resolved.missing)
        job = self._job(operator, order, allowed.target)

        async def record() -> None:
            self._record(operator, order, allowed, job.jid)
            # Saved before it is announced: a syndic looks a job up as soon as it hears of it.
            stored = self._job(operator, order, order.whole_target) if order.whole_target else job
            await self._cache.save(stored, resolved.minions, nocache=order.nocache)
            self._announce(job, resolved)

        is_narrowed = allowed.is_confined and not self._order_masters  # Lower masters apply the ACL themselves.
        sent = narrowing.only(job, resolved.minions) if is_narrowed else job
        await self._delivery.dispatch(sent, resolved.minions, record, passes_drain=order.is_a_runners)
        return PublishedJob(
            job.jid,
            resolved.minions,
            resolved.missing,
            self._delivery.away(resolved.minions),
            self._delivery.drained(job.jid),
        )

    async def authorize(self, operator: Operator, order: JobRequest) -> Authorized:
        """Raises AuthorizationError, and records that."""
        rights, jid = operator.rights, _polled_jid(order)
        polled = await self._cache.load(jid) if jid else None
        is_poll = polled is not None and _may_poll(operator, polled)
        needs = _steering(order) if is_poll else _needs(order)
        if reason := await self._objection(operator, order):
            self.refuse(operator, order, reason)
        if jid and polled is None and ANY_TARGET in rights.targets() and not self._order_masters:
            # A syndic hands each poll down, also to a master that had no minion for the job.
            target, resolved = await self._resolve(operator, order)
            if not resolved.minions:
                return Authorized(target, resolved, is_confined=True, is_waiting=True)
        if not all(map(rights.targets_for, needs)):
            self.refuse(operator, order, _NOT_OWN if jid and not is_poll else _NO_FUNCTION)
        target, resolved = await self._resolve(operator, order)
        if polled and is_poll and ANY_TARGET not in rights.targets():
            target, resolved = _within(polled, resolved)
        is_confined = not all(ANY_TARGET in rights.targets_for(call) for call in needs)
        if is_confined and not self._covers(await self.view(operator), needs, resolved.minions):
            self.refuse(operator, order, _NO_TARGET, resolved.minions)
        is_waiting = bool(jid) and (polled is None or is_own(operator, polled.load.get("user")))
        return Authorized(target, resolved, is_confined, is_waiting)

    async def allows(self, operator: Operator, order: JobRequest) -> bool:
        """Whether the operator could publish it. Nothing is recorded."""
        needs = _needs(order)
        if await self._objection(operator, order) or not all(map(operator.rights.targets_for, needs)):
            return False
        if all(ANY_TARGET in operator.rights.targets_for(call) for call in needs):
            return True
        return self._covers(await self.view(operator), needs, (await self._resolve(operator, order))[1].minions)

    async def announce(self, operator: Operator, order: JobRequest) -> None:
        """Lists a job that will go out in waves, with its whole target. Each wave is checked as it is published."""
        await self._cache.save(self._job(operator, order, order.target), [])

    async def visible_targets(self, operator: Operator, order: JobRequest) -> Resolved:
        """Whom the job would reach if the fleet were only what the operator sees."""
        needs, view = _needs(order), await self.view(operator)
        if reason := await self._objection(operator, order):
            raise AuthorizationError(reason)
        if not all(map(operator.rights.targets_for, needs)):
            raise AuthorizationError(_NO_FUNCTION)
        target, resolved = await self._resolve(operator, order)
        if not view.sees_all_minions:

            def is_seen(name: str) -> bool:
                return view.sees_minion(self._resources.owner_of(name) or name)

            lists = (term for term in terms_of(target.parse({}), negated=False) if isinstance(term, ListTerm))
            listed = dict.fromkeys(name for term in lists for name in term.names)
            resolved = Resolved(list(filter(is_seen, resolved.minions)), [name for name in listed if not is_seen(name)])
        if not self._covers(view, needs, resolved.minions):
            raise AuthorizationError(_NO_TARGET)
        return resolved

    async def view(self, operator: Operator, earlier: View | None = None) -> View:
        members: dict[str, Set[str]] = {}
        for target in operator.rights.targets() - {ANY_TARGET}:
            try:
                members[target] = set((await self._resolver.resolve(Target(target, "compound"), certain=True)).minions)
            except BadTarget:
                members[target] = set()
        return View(operator, members, earlier)

    def refuse(self, operator: Operator, order: JobRequest, reason: str, minions: Collection[str] = ()) -> NoReturn:
        calls = invocations(order.fun, order.arg)
        self._audit.refused(operator, "publish", reason, calls, **_facts(order), minions=list(minions))
        raise AuthorizationError(reason)

    async def _objection(self, operator: Operator, order: JobRequest) -> str | None:
        """What forbids the job whatever the ACL and the target."""
        blacklist, functions = (
            self._config.publisher_acl_blacklist,
            [order.fun] if isinstance(order.fun, str) else order.fun,
        )
        names = () if operator.proof in (Proof.SYSTEM, Proof.PEER) else (operator.name, operator.account)
        if any(map(blacklist.bars_user, filter(None, names))) or any(map(blacklist.bars_function, functions)):
            return "publisher_acl_blacklist forbids it"
        if operator.proof is Proof.PEER and any(fun.startswith("publish.") for fun in functions):
            return "a minion may not make another one publish"
        earlier = await self._cache.load(order.jid) if order.jid and not operator.rights.unlimited else None
        return "the job id is another user's" if earlier and earlier.load.get("user") != operator.name else None

    def _covers(self, view: View, needs: list[Invocation], minions: list[str]) -> bool:
        hosts = self._resources.hosts_of(minions)  # A job for a resource runs on its host.
        return view.operator.rights.allows_job(needs, hosts, view.members, expanded=self._config.expanded_matching)

    def _record(self, operator: Operator, order: JobRequest, allowed: Authorized, jid: str | None) -> None:
        calls, facts = invocations(order.fun, order.arg), _facts(order)
        if _steering(order) or order.fun not in (FIND_JOB, RUNNING):
            self._audit.allowed(operator, "publish", calls, **facts, jid=jid, minions=allowed.resolved.minions)
        elif allowed.is_waiting:
            self._audit.count("publish")
        else:
            self._audit.looked(operator, "publish", calls, **facts, jid=jid, minions=allowed.resolved.minions)

    async def _resolve(self, operator: Operator, order: JobRequest) -> tuple[Target, Resolved]:
        target = self._resolver.expand(order.target)
        if operator.proof is Proof.PEER and _rests_on_pillar(target):
            # With patterns, a minion could guess the others' pillar a character at a time from who answers.
            resolved = await self._resolver.resolve(self._resolver.exact(target), fun=order.fun, certain=True)
            return Target(resolved.minions, "list"), resolved
        return target, await self._resolver.resolve(target, fun=order.fun)

    def _job(self, operator: Operator, order: JobRequest, target: Target) -> Job:
        extras: dict[str, Any] = {"master_id": self._config.master_id} if self._config.master_id else {}
        extras |= {name: order.extras[name] for name in EXTRAS if order.extras.get(name) is not None}
        if operator.parent and isinstance(metadata := extras.get("metadata", {}), dict):
            extras["metadata"] = metadata | {PARENT: operator.parent}
        if target.delimiter != ":":
            extras["delimiter"] = target.delimiter
        if self._order_masters:
            # A lower master applies this to its own minions. To it, an empty list means no limit.
            extras["auth_list"] = list(operator.rights.entries)
            extras["to"] = self._config.timeout if order.timeout is None else order.timeout
        # Minions write to the external job cache themselves. Stock tools have named it already.
        ret = ",".join(name for name in dict.fromkeys([*order.ret.split(","), self._ext_job_cache]) if name)
        jid = order.jid or self._cache.new_jid()
        return Job(jid, order.fun, order.arg, target.to_wire(), target.kind, operator.name, ret, extras)

    def _announce(self, job: Job, resolved: Resolved) -> None:
        wire = job.to_wire()
        new = {name: wire[name] for name in ("jid", "tgt_type", "tgt", "user", "fun", "arg")}
        self._events.fire(job.jid, {"minions": resolved.minions})  # Syndics before 3008 need it.
        self._events.fire(f"salt/job/{job.jid}/new", {**new, "minions": resolved.minions, "missing": resolved.missing})
        self._events.fire(f"salt/job/{job.jid}/publish", wire)


def _needs(order: JobRequest) -> list[Invocation]:
    """What the ACL must allow."""
    calls = invocations(order.fun, order.arg)
    return [Invocation(RUNNING) if call.fun == FIND_JOB else call for call in calls] + _steering(order)


def _steering(order: JobRequest) -> list[Invocation]:
    return [Invocation("cmd.run")] if any(map(order.extras.get, _STEERING)) else []


def _polled_jid(order: JobRequest) -> str | None:
    """The jid that a `saltutil.find_job` asks after, if that is all that the order does."""
    if order.fun == FIND_JOB:
        match invocations(FIND_JOB, order.arg):
            case [Invocation(args=[str(jid)], kwargs=rest)] | [Invocation(args=[], kwargs={"jid": str(jid), **rest})]:
                return None if rest else jid
    return None


def _may_poll(operator: Operator, job: StoredJob) -> bool:
    """A minion gets nothing that `peer` does not name."""
    rights = operator.rights
    targets = rights.targets_for(Invocation(FIND_JOB, [job.jid])) if operator.proof is Proof.PEER else rights.targets()
    return bool(targets) and View(operator, {}).sees_job(job.load.get("user"))


def _within(job: StoredJob, resolved: Resolved) -> tuple[Target, Resolved]:
    """Leaves a poll only the job's minions, with those below syndics. A refusal would tell which others exist."""
    its_own = set(job.minions).__contains__
    minions, below = list(filter(its_own, resolved.minions)), list(filter(its_own, resolved.missing))
    return Target(minions + below, "list"), Resolved(minions, below)


def _rests_on_pillar(target: Target) -> bool:
    return any(isinstance(term, DataTerm) and term.source is MinionFacts.PILLAR for term in terms_of(target.parse({})))


def _facts(order: JobRequest) -> dict[str, Any]:
    return {"target": order.target.to_wire(), "target_type": order.target.kind}
