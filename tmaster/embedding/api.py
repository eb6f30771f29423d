"""What an embedding application can ask of its master. The names and types are those of the blocking client."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, NamedTuple

from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from tmaster.access import FunctionResult
from tmaster.access.auth.backends import Check
from tmaster.access.operator import system_operator
from tmaster.app.wiring.parts import Parts
from tmaster.client import CallFailed, Event, Order, Published, Result
from tmaster.errors import LimitExceeded
from tmaster.fleet import events
from tmaster.sansio.wire.codec import pack, unpack

from .awaiting import as_coroutine_function
from .jobs import Jobs
from .keys import Keys, Preseeding
from .lifetime import Lifetime
from .runs import Runs
from .streams import Stream, StreamSource

USER = "embedded"  # In events, the job cache and the audit log.
MAX_UNREAD_EVENTS = 10_000
MAX_UNREAD_BYTES = 64 * 2**20


class Ports(NamedTuple):
    request: int  # Salt's `ret_port`, which a minion calls `master_port`.
    publish: int


class HeldJob(NamedTuple):
    jid: str
    function: str | list[str]
    minions: list[str]  # Those that have yet to get it.
    expires: float


class Api:
    """Call it on the reactor's thread. An asyncio task can await each Deferred that it returns."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._lifetime = Lifetime()
        self._operator = system_operator(USER)
        self._jobs = Jobs(parts.access.operations, parts.jobs.waiter, parts.access.audit, self._operator)
        self.runs = Runs(self._lifetime, parts.access.operations, parts.runs.control, self._operator)
        self.keys = Keys(self._lifetime, self._wheel)
        parts.access.functions.add_wheel("key.preseed", Preseeding(parts.keys.directory))

    def when_ready(self) -> Deferred[None]:
        """Fires once the master serves minions, or fails with the reason why it never will."""
        return self._lifetime.when_ready()

    @property
    def ports(self) -> dict[str, Ports]:
        """By transport, as they are bound: for a configured 0, the one that the system chose."""
        self._lifetime.require_running()
        return {one.transport: Ports(one.request.port, one.publish.port) for one in self._parts.ports}

    @property
    def web_port(self) -> int | None:
        """That of the REST API and the console, if they are on."""
        self._lifetime.require_running()
        return self._parts.web.port()

    def run(self, target: str | list[str], function: str, /, *args: Any, **kwargs: Any) -> Deferred[dict[str, Result]]:
        """Runs a function on a glob or a list of ids, and gives the result of each minion."""

        async def run() -> dict[str, Result]:
            results: list[Result] = []
            await self._jobs.follow(Order(target, function, args, kwargs), None, results.append)
            return {result.minion: result for result in results}

        return self._lifetime.call(run)

    def follow(self, order: Order, *, timeout: float | None = None) -> Stream[Result]:
        """Sends the job. Iterating gives each minion's result as it comes, and raises what `run` would."""
        feed = StreamSource[Result](self._parts.base.reactor)

        def end(outcome: Failure | None) -> None:
            feed.end(outcome.value if outcome else None)
            feed.flush()

        following = self._lifetime.call(lambda: self._jobs.follow(order, timeout, lambda one: feed.put(lambda: one)))
        feed.on_end.append(following.cancel)
        following.addBoth(end)
        return Stream(feed)

    def publish(self, order: Order) -> Deferred[Published]:
        """Sends the job and does not wait."""
        return self._lifetime.call(lambda: self._jobs.publish(order))

    def results(self, job: Published, *, timeout: float) -> Deferred[dict[str, Result]]:
        """Those of a published job, once all its minions have answered, the absent ones too, or the time is up."""
        return self._lifetime.call(lambda: self._jobs.results(job, timeout))

    def runner(self, function: str, /, *args: Any, **kwargs: Any) -> Deferred[Any]:
        return self._lifetime.call(lambda: self._runner(function, *args, **kwargs))

    def wheel(self, function: str, /, *args: Any, **kwargs: Any) -> Deferred[Any]:
        return self._lifetime.call(lambda: self._wheel(function, *args, **kwargs))

    def connected(self) -> Deferred[dict[str, str | None]]:
        """The address of each minion that is connected, by id."""

        async def connected() -> dict[str, str | None]:
            minions = await self._runner("master.minions")
            return {minion: facts["address"] for minion, facts in minions.items() if facts["connected"]}

        return self._lifetime.call(connected)

    def held(self) -> Deferred[list[HeldJob]]:
        """The jobs that wait for minions that are away."""

        async def held() -> list[HeldJob]:
            jobs = await self._runner("held.list")
            return [HeldJob(job["jid"], job["fun"], job["minions"], job["expires"]) for job in jobs]

        return self._lifetime.call(held)

    def cancel_held(self, jid: str) -> Deferred[bool]:
        """False if no such job is held."""
        return self.runner("held.cancel", jid)

    def events(self, *patterns: str, limit: int = MAX_UNREAD_EVENTS) -> Stream[Event]:
        """The events from now until the master stops whose tag matches one of the globs, or all of them.

        A reader that falls `limit` events behind gets those, and then LimitExceeded.
        """
        if not all(isinstance(pattern, str) for pattern in patterns):
            raise TypeError("each pattern is a glob, as text")
        if limit < 1:
            raise ValueError("limit must be at least 1")
        if self._lifetime.is_over:
            raise self._lifetime.down()
        feed = StreamSource[Event](self._parts.base.reactor)

        def hear(event: events.BusEvent) -> None:
            if patterns and not any(fnmatchcase(event.tag, pattern) for pattern in patterns):
                return
            if len(feed) >= limit or feed.bytes > MAX_UNREAD_BYTES:
                feed.end(LimitExceeded(f"the stream has ended: {len(feed)} events, {feed.bytes} bytes, lay unread"))
            else:
                feed.put(partial(_own_copy, event.tag, event.packed), len(event.packed))

        def end() -> None:
            feed.end()
            feed.flush()

        def audit(_: None) -> None:
            self._parts.access.audit.allowed(self._operator, "events", patterns=patterns)

        feed.on_end += [self._parts.base.events.subscribe(hear), self._lifetime.at_end(end)]
        self.when_ready().addCallbacks(audit, lambda never_started: None)
        return Stream(feed)

    def add_runner(
        self, name: str, function: Callable[..., Any], *, blocking: bool = False, secret: bool = False
    ) -> None:
        """`name` is `module.function`. A `secret` result stays out of events and the job cache."""
        functions = self._parts.access.functions
        run = as_coroutine_function(function, self._parts.base.slow, blocking=blocking)
        if functions.find("runner", name):
            raise ValueError(f"there is a runner {name} already")
        if list(inspect.signature(run).parameters)[:1] == ["call"]:
            raise ValueError("a runner's first parameter cannot be named `call`")
        functions.add_runner(name, run, secret=secret)

    def add_pillar(
        self,
        name: str,
        source: Callable[..., Mapping[str, Any] | Awaitable[Mapping[str, Any]]],
        *,
        blocking: bool = False,
    ) -> None:
        """`source(minion_id, pillar)` gets the pillar so far, and `grains` if it names that parameter."""
        self._parts.pillar.embedded.add(name, as_coroutine_function(source, self._parts.base.slow, blocking=blocking))

    def add_auth(self, name: str, check: Check, *, blocking: bool = False) -> None:
        """`check(username, password)` admits with True or an Identity. Rights come from `external_auth`."""
        logins = self._parts.access.logins
        if name not in logins.backends:
            raise ValueError(f"external_auth does not list {name!r}, so nobody could log in with it")
        logins.add_backend(name, as_coroutine_function(check, self._parts.base.slow, blocking=blocking))

    async def _runner(self, function: str, /, *args: Any, **kwargs: Any) -> Any:
        return _value(await self._parts.access.operations.run_runner(self._operator, function, args, kwargs))

    async def _wheel(self, function: str, /, *args: Any, **kwargs: Any) -> Any:
        return _value(await self._parts.access.operations.run_wheel(self._operator, function, args, kwargs))


def _value(outcome: FunctionResult) -> Any:
    value = unpack(pack(outcome.value))  # The caller's own, which it may change.
    if not outcome.success:
        raise CallFailed(value if isinstance(value, str) else f"{outcome.fun} failed", value)
    return value


def _own_copy(tag: str, packed: bytes) -> Event:
    return Event(tag, unpack(packed))
