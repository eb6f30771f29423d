"""The clear commands of operators' tools, with Salt's replies."""

import dataclasses
import enum
from dataclasses import dataclass
from functools import partial
from typing import Any

from tmaster.access import JobRequest, Operations, PublishedJob
from tmaster.access.auth import Operator, PresentedCredentials, Proof
from tmaster.access.auth.logins import Logins
from tmaster.access.auth.origins import Origins
from tmaster.access.functions import Kind
from tmaster.access.low import returners
from tmaster.access.orders import EXTRAS
from tmaster.errors import AuthenticationError, AuthorizationError, BadMessage, LimitExceeded, StorageError
from tmaster.fleet.events import EventBus
from tmaster.sansio.acl import Acl
from tmaster.sansio.targeting.limits import BadTarget, TargetTooCostly
from tmaster.sansio.targeting.target import Target
from tmaster.sansio.wire.fields import Load, optional, required

from .table import LocalCommand, LocalCommands

# Top-level fields of `runner` and `wheel` that are never a function's parameters.
_ENVELOPE = frozenset(
    {"cmd", "client", "fun", "arg", "kwarg", "kwargs", "token", "eauth", "username", "password", "wait"}
    | {"full_return", "print_event", "token_expire", "traceparent", "tracestate", "_stamp"}
)


@dataclass(frozen=True, slots=True)
class PublishRequest:
    credentials: PresentedCredentials
    order: JobRequest
    # From a syndic: who published on the upper master, and with which rights. An empty list means all.
    upper_user: str
    auth_list: list[Any]

    @classmethod
    def parse(cls, load: Load) -> "PublishRequest":
        extra: Load = optional(load, "kwargs", dict, {})
        timeout = load.get("to")
        order = JobRequest(
            target=Target(load.get("tgt"), load.get("tgt_type") or "glob", extra.get("delimiter") or ":"),
            fun=load.get("fun", ""),
            arg=optional(load, "arg", list, []),
            ret=returners(load.get("ret")),
            jid=str(load.get("jid") or ""),
            extras={name: extra[name] for name in EXTRAS if name in extra},
            timeout=timeout if isinstance(timeout, int | float) else None,
            nocache=bool(extra.get("nocache")),
        )
        credentials = PresentedCredentials.from_load({**extra, "key": load.get("key"), "user": load.get("user")})
        return cls(credentials, order, str(extra.get("user") or ""), optional(extra, "auth_list", list, []))


class Wait(enum.Enum):
    """When a runner's caller is answered. Only tmaster's own client sends `wait`."""

    ON_BUS = False  # At once. A stock tool reads the result from the event socket.
    RESULT = True
    UNDER_WAY = "under way"
    UNLESS_RUN = "unless run"  # With the result, or with the jid of a run to follow.


@dataclass(frozen=True, slots=True)
class FunctionRequest:
    credentials: PresentedCredentials
    fun: str
    args: list[Any] = dataclasses.field(repr=False)
    kwargs: Load = dataclasses.field(repr=False)
    wait: Wait

    @classmethod
    def parse_runner(cls, load: Load) -> "FunctionRequest":
        inner: Load = optional(load, "kwarg", dict, {})
        if "arg" in inner and "kwarg" in inner:
            args, kwargs = optional(inner, "arg", list, []), optional(inner, "kwarg", dict, {})
        else:
            args, kwargs = optional(load, "arg", list, []), inner
        wait = next((each for each in Wait if each.value == load.get("wait")), Wait.ON_BUS)
        return cls(PresentedCredentials.from_load(load), required(load, "fun", str), args, kwargs, wait)

    @classmethod
    def parse_wheel(cls, load: Load) -> "FunctionRequest":
        credentials = PresentedCredentials.from_load(load)
        kwargs: Load = optional(load, "kwarg", dict, {})
        if "arg" not in load or "kwarg" not in load:
            envelope = _ENVELOPE | ({"key", "user"} if credentials.proof is Proof.KEY else set())
            loose = {name: value for name, value in load.items() if name not in envelope and str(name)[:2] != "__"}
            kwargs = loose | kwargs
        return cls(credentials, required(load, "fun", str), optional(load, "arg", list, []), kwargs, Wait.RESULT)


class OperatorCommands:
    def __init__(self, operations: Operations, logins: Logins, origins: Origins, events: EventBus) -> None:
        self._operations = operations
        self._logins = logins
        self._origins = origins
        self._events = events

    def commands(self) -> LocalCommands:
        return [
            LocalCommand("publish", _parse_publish, self._publish),
            LocalCommand("runner", FunctionRequest.parse_runner, partial(self._call, "runner"), may_be_large=True),
            LocalCommand("wheel", FunctionRequest.parse_wheel, partial(self._call, "wheel"), may_be_large=True),
            LocalCommand(
                "mk_token", lambda load: (PresentedCredentials.from_load(load), load.get("token_expire")), self._login
            ),
            LocalCommand("get_token", PresentedCredentials.from_load, self._read_token),
        ]

    async def _publish(self, address: str, request: PublishRequest | BadMessage) -> Load:
        if isinstance(request, BadMessage):
            return _error("SaltInvocationError", str(request))
        try:
            operator = await self.authenticate(request.credentials, address)
            if request.auth_list and operator.rights.unlimited:
                # Under the syndic's own name, each limited user of the upper master would own all of root's jobs.
                name = request.upper_user or "syndic:unknown"
                operator = dataclasses.replace(operator, name=name, rights=Acl(request.auth_list))
            return _sent(request.order, await self._operations.publish(operator, request.order))
        except AuthenticationError:
            return self._refused(address, request, "Authentication")
        except AuthorizationError:
            return self._refused(address, request, "Authorization")
        except TargetTooCostly as error:  # In the reply below, `salt` would show it as a target with no match.
            return _error("SaltInvocationError", str(error))
        except BadTarget as error:
            return {"enc": "clear", "load": {"jid": None, "minions": [], "error": str(error)}}
        except BadMessage as error:
            return _error("SaltInvocationError", str(error))
        except (LimitExceeded, StorageError, OSError) as error:
            return _error("PublishError", f"The job was not sent: {error}")

    def _refused(self, address: str, request: PublishRequest, kind: str) -> Load:
        """The event leaves out the arguments, and strangers fire none: it is written by somebody without rights."""
        reply, order = _error(f"{kind}Error", f"{kind} error occurred."), request.order
        if self._origins.admit(address):
            data = {"cmd": "publish", "jid": order.jid, "fun": order.fun, "user": request.credentials.user}
            data |= {"tgt": order.target.to_wire(), "tgt_type": order.target.kind}
            self._events.fire(f"salt/job/{order.jid}/error" if order.jid else "salt/job/error", data | reply)
        return reply

    async def _call(self, kind: Kind, address: str, request: FunctionRequest) -> Load:
        proof = request.credentials.proof
        name, failure = f"{proof.value.title()}AuthenticationError", f'Authentication failure of type "{proof.value}"'
        try:
            operator = await self.authenticate(request.credentials, address)
        except AuthenticationError:
            ending = {Proof.PASSWORD: f" for user {request.credentials.username}.", Proof.TOKEN: ".", Proof.KEY: ""}
            return _error(name, f"{failure} occurred{ending[proof]}")
        asked = (operator, request.fun, request.args, request.kwargs)
        try:
            started = self._operations.start_function(
                kind, *asked, on_bus=request.wait is Wait.ON_BUS, takes_packed=True
            )
        except AuthorizationError:
            return _error(name, f"{failure} occurred for user {operator.name}.")
        except BadMessage as error:
            return _error("SaltInvocationError", f"A command invocation error occurred: {error}")
        except LimitExceeded as error:
            return _error("SaltMasterError", str(error))
        ticket = {"tag": started.tag, "jid": started.jid}
        if request.wait is Wait.UNDER_WAY or (request.wait is Wait.UNLESS_RUN and started.handed_over):
            refusal = await started.under_way()
            return refusal.to_wire() if refusal else ticket
        return ticket if request.wait is Wait.ON_BUS else (await started.finished).to_wire()

    async def _login(self, address: str, request: tuple[PresentedCredentials, object]) -> Load | str:
        credentials, lifetime = request
        try:
            self._check_origin(credentials, address)
            return (await self._logins.make_token(credentials, address, lifetime)).to_wire()
        except AuthenticationError:
            return ""

    async def _read_token(self, address: str, credentials: PresentedCredentials) -> Load | bool:
        if not credentials.token:
            return False
        try:
            self._check_origin(credentials, address)
        except AuthenticationError:
            return {}
        token = await self._logins.read_token(credentials.token)
        return token.to_wire() if token else {}

    async def authenticate(self, credentials: PresentedCredentials, address: str) -> Operator:
        self._check_origin(credentials, address)
        return await self._operations.authenticate(credentials, address)

    def _check_origin(self, credentials: PresentedCredentials, address: str) -> None:
        if not self._origins.admit(address):
            self._logins.refuse(
                credentials, address, "the address is not this host's, nor in tmaster.access.allow_from"
            )


def _parse_publish(load: Load) -> PublishRequest | BadMessage:
    """The mistake is passed on as a value, since the tool shows its user only a reply of the right shape."""
    try:
        return PublishRequest.parse(load)
    except BadMessage as error:
        return error


def _sent(order: JobRequest, published: PublishedJob) -> Load:
    load: Load = {"jid": published.jid, "minions": published.minions}
    if published.jid is None:
        load["error"] = f"Master could not resolve minions for target {order.target.to_wire()}"
    else:
        load |= {"missing": published.missing, "away": published.away}
        load |= {"drained": published.drained} if published.drained else {}
    return {"enc": "clear", "load": load}


def _error(name: str, message: str) -> Load:
    """Stock tools raise Salt's exception of that name."""
    return {"error": {"name": name, "message": message}}
