"""The one way in, for tools, the REST API, reactions, the schedule, peers and embedding applications."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from tmaster.access.audit import AuditLog
from tmaster.access.auth import Operator, PresentedCredentials
from tmaster.access.auth.logins import Logins
from tmaster.access.functions import FunctionCall, Functions, Kind, check_name
from tmaster.access.operator import system_operator
from tmaster.config.access import AccessConfig
from tmaster.errors import AuthorizationError, BadMessage
from tmaster.fleet.events import EventBus
from tmaster.fleet.jobs.cache import JobCache
from tmaster.fleet.jobs.waiting import OnReturn
from tmaster.fleet.minions.resolver import Resolved
from tmaster.sansio.acl import Invocation

from .calling import Caller
from .gathering import Follower, Gatherer
from .orders import FunctionResult, Gathered, JobRequest, PublishedJob, Started
from .publishing import JobSubmitter
from .visibility import View

Args = Sequence[Any]
Kwargs = Mapping[str, Any] | None

# What dashboards and scripts call every few seconds. None changes anything, or shows pillar or files.
_POLLED = {
    "runner": {
        *(f"jobs.{name}" for name in ("active", "exit_success", "last_run", "list_job", "list_jobs", "master")),
        *("jobs.list_jobs_filter", "jobs.lookup_jid", "jobs.print_job", "held.list", "cluster.status"),
        *(f"manage.{name}" for name in ("alived", "joined", "list_not_state", "list_state", "not_present", "present")),
        *(f"record.{name}" for name in ("minions", "minion", "jobs", "job", "states", "health")),
        *("batch.list_active", "batch.status", "master.minions", "master.preview", "master.status", "master.silent"),
    },
    "wheel": {"key.details", "key.finger", "key.list", "key.list_all", "minions.connected"},
}

_ALWAYS_OPTIONAL = {"match"}  # As in Salt, whose clients send it to every key function.


class Operations:
    """A refusal is an AuthenticationError or AuthorizationError, a malformed request a BadMessage, and a master that
    is too busy a LimitExceeded. A runner or wheel function that fails raises nothing: see its result.
    """

    system_operator = staticmethod(system_operator)

    def __init__(
        self,
        *,
        logins: Logins,
        submitter: JobSubmitter,
        gatherer: Gatherer,
        functions: Functions,
        caller: Caller,
        cache: JobCache,
        events: EventBus,
        audit: AuditLog,
    ) -> None:
        self.functions = functions
        self._logins = logins
        self._submitter = submitter
        self._gatherer = gatherer
        self._caller = caller
        self._cache = cache
        self._events = events
        self._audit = audit
        self.allows, self.announce = submitter.allows, submitter.announce
        self.running_function, self.cancel_function = caller.running_call, caller.cancel
        self.conclude_function = caller.conclude

    def reconfigure(self, config: AccessConfig) -> None:
        for part in (self._submitter, self._gatherer, self._caller):
            part.reconfigure(config)

    async def authenticate(self, credentials: PresentedCredentials, address: str) -> Operator:
        return await self._logins.authenticate(credentials, address)

    async def publish(self, operator: Operator, order: JobRequest) -> PublishedJob:
        return await self._submitter.publish(operator, order)

    async def authorize(self, operator: Operator, order: JobRequest) -> None:
        """Refuses what `publish` would refuse. Nothing is sent."""
        await self._submitter.authorize(operator, order)

    async def visible_targets(self, operator: Operator, order: JobRequest) -> Resolved:
        """Whom the job would reach, among those that the operator sees. `publish` may still refuse it."""
        return await self._submitter.visible_targets(operator, order)

    async def gather(
        self,
        operator: Operator,
        order: JobRequest,
        timeout: float | None = None,
        gather_timeout: float | None = None,
        on_return: OnReturn | None = None,
    ) -> Gathered:
        """Publishes and awaits the returns, but not those of minions known to be away. `on_return` sees each arrive."""
        return await self._gatherer.gather(operator, order, timeout, gather_timeout, on_return)

    def following(
        self, operator: Operator, timeout: float | None, gather_timeout: float | None, tries: int
    ) -> AbstractContextManager[Follower]:
        """For a caller that publishes several jobs, and awaits them together."""
        return self._gatherer.following(operator, timeout, gather_timeout, tries)

    async def run_runner(self, operator: Operator, fun: str, args: Args = (), kwargs: Kwargs = None) -> FunctionResult:
        return await self.start_function("runner", operator, fun, args, kwargs).finished

    async def run_wheel(self, operator: Operator, fun: str, args: Args = (), kwargs: Kwargs = None) -> FunctionResult:
        return await self.start_function("wheel", operator, fun, args, kwargs).finished

    async def view(self, operator: Operator, earlier: View | None = None) -> View:
        """`earlier` is the view that this one replaces, whose jobs it goes on following."""
        return await self._submitter.view(operator, earlier)

    def start_function(
        self,
        kind: Kind,
        operator: Operator,
        fun: str,
        args: Args = (),
        kwargs: Kwargs = None,
        *,
        optional: Collection[str] = (),
        on_bus: bool = False,
        takes_packed: bool = False,
        jid: str = "",
    ) -> Started:
        """The `optional` keywords are dropped if the function does not take them.

        `on_bus` says that the caller is a stock tool, which reads the result from the event socket.
        """
        kwargs, optional = kwargs or {}, set(optional)
        if not all(isinstance(name, str) for name in kwargs):
            raise BadMessage("the name of a keyword argument must be text")
        # A keyword that satisfies the ACL must not be dropped afterwards. A custom module's parameters are known only
        # in its worker, so there nothing is optional if the ACL rests on it.
        if function := self.functions.find(kind, check_name(fun)):
            kwargs = function.taken(kwargs, optional)
        certain = {name: value for name, value in kwargs.items() if name not in optional}
        if not operator.rights.allows_function(kind, Invocation(fun, args, certain)):
            optional = set()
        asked = Invocation(fun, args, kwargs)
        shown = [self._caller.shown(kind, asked)]
        if not operator.rights.allows_function(kind, asked):
            reason = f"the ACL does not allow this {kind} function with these arguments"
            self._audit.refused(operator, kind, reason, shown)
            raise AuthorizationError(reason)
        self._caller.admit(kind, operator)
        call = FunctionCall(
            kind,
            fun,
            operator,
            jid or self._cache.new_jid(),
            self,
            self._events,
            optional | _ALWAYS_OPTIONAL,
            takes_packed=takes_packed,
        )
        record = self._audit.looked if fun in _POLLED[kind] else self._audit.allowed
        record(operator, kind, shown, jid=call.jid)
        finished = self._caller.start(call, args, kwargs, on_bus)
        is_run = function is not None and function.durable
        return Started(call.jid, call.tag, finished, call.as_job.handed_over if call.as_job and is_run else None)
