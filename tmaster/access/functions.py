"""The runners and wheel functions that the master offers, and what one of them is given when it runs."""

import inspect
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Protocol

from twisted.internet.defer import Deferred

from tmaster.access.auth import Operator
from tmaster.errors import BadMessage, TmasterError
from tmaster.fleet.events import EventBus, Secret
from tmaster.runtime.threads import Threads
from tmaster.sansio.acl import Invocation

from .orders import Gathered, JobRequest, PublishedJob

Kind = Literal["runner", "wheel"]

_NAME = re.compile(r"\w{1,128}\.\w{1,128}")


class UnknownFunction(TmasterError):
    """No runner or wheel function has that name."""


class BadArguments(TmasterError):
    """The arguments do not fit the function."""


def check_name(name: object) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise BadMessage(f"{str(name)[:100]!r} is not of the form module.function")
    return name


class JobSender(Protocol):
    """What a running function needs of `Operations`."""

    @property
    def functions(self) -> "Functions": ...

    async def publish(self, operator: Operator, order: JobRequest, /) -> PublishedJob: ...

    async def gather(
        self, operator: Operator, order: JobRequest, timeout: float | None, gather_timeout: float | None, /
    ) -> Gathered: ...


@dataclass
class AsJob:
    """Of a call that has a jid and events of its own, and is no part of another."""

    asked: Invocation
    shown_args: list[Any]  # Without their secrets.
    handed_over: Deferred[None] = field(default_factory=Deferred)
    cancelled: str = ""  # The words of whoever has cancelled it.

    def hand_over(self) -> None:
        """A run has taken the job on. It stores the result and fires `ret`, also after a restart."""
        self.handed_over.callback(None)


@dataclass
class FunctionCall:
    """A function gets this as its first argument, if it names that parameter `call`.

    What it publishes goes out under the caller's name but with the master's rights, as in Salt: the ACL has decided
    that the caller may run this function, whatever it does.
    """

    kind: Kind
    name: str
    operator: Operator
    jid: str
    _operations: JobSender = field(repr=False)
    _events: EventBus = field(repr=False)
    optional: Collection[str] = ()  # Keywords that the function gets only if it takes them.
    retcode: int = 0  # Set it to mark a result as a failure.
    awaited_on_bus: float | None = None  # Since when a stock tool, which has no other way, listens for the result.
    as_job: AsJob | None = None
    takes_packed: bool = False  # The caller only sends the result on, so parts of it may be PackedValues.
    stand_in: str = ""  # Set it to keep a large result from the bus and the job cache.

    @property
    def tag(self) -> str:
        return f"salt/{'run' if self.kind == 'runner' else 'wheel'}/{self.jid}"

    def fire(self, suffix: str, data: dict[str, Any], secret: Secret | None = None) -> None:
        self._events.fire(f"{self.tag}/{suffix}", data, secret=secret)

    async def publish(self, order: JobRequest) -> PublishedJob:
        return await self._operations.publish(self.operator.as_master(), order)

    async def gather(
        self, order: JobRequest, timeout: float | None = None, gather_timeout: float | None = None
    ) -> Gathered:
        order = replace(order, is_a_runners=True)
        return await self._operations.gather(self.operator.as_master(), order, timeout, gather_timeout)

    async def runner(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Another runner, as a part of this call: it has no job or events of its own, and its errors are raised."""
        inner = FunctionCall("runner", check_name(name), self.operator, self.jid, self._operations, self._events)
        result = await self._operations.functions.invoke(inner, args, kwargs)
        self.retcode = self.retcode or inner.retcode
        return result


class Fallback(Protocol):
    """The functions of custom modules, and Salt's."""

    def replaces(self, kind: Kind, name: str) -> bool: ...

    async def run(self, call: FunctionCall, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any: ...


@dataclass(frozen=True)
class Function:
    run: Callable[..., Any]
    secret: bool
    blocking: bool
    durable: bool = False

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        """Read on first use: for all functions it would be a good part of a start."""
        return [each.replace(annotation=each.empty) for each in inspect.signature(self.run).parameters.values()]

    @property
    def wants_call(self) -> bool:
        return bool(self._parameters) and self._parameters[0].name == "call"

    @cached_property
    def signature(self) -> inspect.Signature:
        """Without `call`."""
        return inspect.Signature(self._parameters[self.wants_call :])

    def takes(self, name: str) -> bool:
        parameters = self.signature.parameters
        return name in parameters or any(each.kind is each.VAR_KEYWORD for each in parameters.values())

    def taken(self, kwargs: Mapping[str, Any], optional: Collection[str]) -> dict[str, Any]:
        return {name: value for name, value in kwargs.items() if name not in optional or self.takes(name)}


class Functions:
    """A function may be a coroutine function or return a Deferred. It runs on the reactor unless it is `blocking`.

    The result of a `secret` one goes to its caller alone, and not into events or the job cache. A `durable` one only
    waits for a run, so it takes no turn among the functions that run at once.
    """

    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        self._functions: dict[tuple[Kind, str], Function] = {}
        self._fallback: Fallback | None = None

    def add_runner(
        self, name: str, run: Callable[..., Any], *, secret: bool = False, blocking: bool = False, durable: bool = False
    ) -> None:
        self._functions["runner", check_name(name)] = replace(_function(run, secret, blocking), durable=durable)

    def add_wheel(self, name: str, run: Callable[..., Any], *, secret: bool = False, blocking: bool = False) -> None:
        self._functions["wheel", check_name(name)] = _function(run, secret, blocking)

    def set_fallback(self, fallback: Fallback) -> None:
        """It gets every call of a name that was not added, or that it replaces."""
        self._fallback = fallback

    def names(self, kind: Kind) -> list[str]:
        return sorted(name for own_kind, name in self._functions if own_kind == kind)

    def signatures(self) -> dict[str, dict[str, str]]:
        kinds: tuple[Kind, ...] = ("runner", "wheel")
        return {kind: {name: str(self._functions[kind, name].signature) for name in self.names(kind)} for kind in kinds}

    def native(self, kind: Kind, name: str) -> Function | None:
        return self._functions.get((kind, name))

    def find(self, kind: Kind, name: str) -> Function | None:
        """The native function, unless a custom module replaces it."""
        function = self.native(kind, name)
        return None if function and self._fallback and self._fallback.replaces(kind, name) else function

    async def invoke(self, call: FunctionCall, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """With no access check: that is the job of `Operations`."""
        function = self.find(call.kind, call.name)
        if function is None:
            if self._fallback is None:
                raise UnknownFunction(f"'{call.name}' is not available.")
            return await self._fallback.run(call, args, kwargs)
        kwargs = function.taken(kwargs, call.optional)
        try:
            function.signature.bind(*args, **kwargs)
        except TypeError as error:
            usage = f"{call.name}{function.signature}"
            raise BadArguments(f"Passed invalid arguments: {str(error)[:300]}. Usage: {usage}") from None
        given = (call, *args) if function.wants_call else args
        if function.blocking:
            return await self._threads.run(function.run, *given, **kwargs)
        result = function.run(*given, **kwargs)
        return await result if inspect.isawaitable(result) else result


def _function(run: Callable[..., Any], secret: bool, blocking: bool) -> Function:
    if not callable(run):
        raise TypeError(f"a {type(run).__name__} is not callable")
    if blocking and inspect.iscoroutinefunction(run):
        raise ValueError("a coroutine function runs on the reactor, and cannot be blocking")
    return Function(run, secret, blocking)
