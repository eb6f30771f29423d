"""The tree of twisted.web Resources, and what every route has in common.

Twisted walks the tree to an `Endpoint`. The `Responder` then does these in order, and the first that fails answers:

1. It refuses a page of another site, which could ride on the user's cookie.
2. It authenticates, before a body is parsed. A route has to opt out of that.
3. It parses the body, calls the route's handler, and encodes the result as the caller asked.

An error becomes a status and a message. Only our own errors show their text.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from twisted.internet.defer import CancelledError
from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger
from twisted.web.resource import Resource
from twisted.web.server import NOT_DONE_YET

from tmaster.access.auth.origins import parse_address
from tmaster.config.web import WebConfig
from tmaster.errors import AuthenticationError, AuthorizationError, BadMessage, LimitExceeded, StorageError
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.threads import Threads
from tmaster.runtime.turns import Turns

from .exchange import HttpError, HttpReply, Request, Route
from .formats import JSON, encode, negotiate, parse_body
from .server import Exchange
from .sessions import Sessions

T = TypeVar("T")

SMALL_BODY_BYTES = 2048
_CONVERSIONS_AT_ONCE = 2  # They hold the interpreter, so more would only take it from the reactor.

_STATUSES: Sequence[tuple[type[Exception], int]] = (
    (AuthenticationError, 401),
    (AuthorizationError, 401),  # As in salt-api.
    (BadMessage, 400),
    (LimitExceeded, 503),
    (StorageError, 503),
)
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "Vary": "Accept, Origin",
    "X-Content-Type-Options": "nosniff",
}
_PREFLIGHT = {
    "Access-Control-Allow-Headers": "Authorization, Cache-Control, Content-Type, X-Auth-Token, X-Requested-With",
    "Access-Control-Allow-Methods": "GET, POST",
    "Access-Control-Max-Age": "600",
}


class Endpoint(Resource):
    """One path, with a route for each of its methods. Without any, it answers 404."""

    def __init__(self, responder: "Responder", routes: Sequence[Route] = (), depth: int = 0) -> None:
        """`routes` are those of this path and of all below it. The path has `depth` segments."""
        super().__init__()
        self._responder = responder
        self.all_routes = routes
        self._routes: dict[str, Route] = {}
        below: dict[str | None, list[Route]] = {}
        for route in routes:
            step = route.steps[depth] if depth < len(route.steps) else ""
            if step and not step.endswith("*}"):
                below.setdefault(None if step.startswith("{") else step, []).append(route)
            else:
                self._routes[route.method] = route
                self.isLeaf |= bool(step)
        self._any_child = Endpoint(responder, below.pop(None), depth + 1) if None in below else None
        for name, its_routes in below.items():
            self.putChild(str(name).encode(), Endpoint(responder, its_routes, depth + 1))

    def getChild(self, path: bytes, request: Exchange) -> Resource:
        if not path and not request.postpath:  # A final slash changes nothing.
            return self
        return self._any_child if path and self._any_child else Endpoint(self._responder)

    def render(self, request: Exchange) -> int:
        request.answer(partial(self._responder.respond, self._routes))
        return NOT_DONE_YET


class Responder:
    def __init__(
        self, config: WebConfig, sessions: Sessions, threads: Threads, clock: IReactorTime, metrics: Metrics
    ) -> None:
        self._config = config
        self._sessions = sessions
        self._threads = threads
        self._clock = clock
        self._log = ThrottledLog(clock, Logger())
        # Apart, so that strangers' bodies cannot hold up the replies to operators.
        self._parsing, self._encoding = Turns(1), Turns(_CONVERSIONS_AT_ONCE)
        self._parsing_for: WeakValueDictionary[str, Turns] = WeakValueDictionary()
        self._replies = metrics.counter("http_replies_total", "Replies to HTTP requests.", "status")
        self._seconds = metrics.histogram("http_request_seconds", "Time from an HTTP request to its reply.", "route")

    def reconfigure(self, config: WebConfig) -> None:
        self._config = config

    async def respond(self, routes: Mapping[str, Route], request: Request) -> HttpReply:
        """The reply has its bytes and headers, whatever went wrong."""
        began, label = self._clock.seconds(), "unknown"
        request = replace(request, address=self._caller(request))
        try:
            route = _route_for(request.method, routes)
            label = f"{route.method} {route.pattern}"
            request = await self._admit(route, request)
            reply = await self._run(route, request)
        except Exception as error:  # noqa: BLE001 (the caller must get an answer)
            reply = self._failure(error, label, is_stranger=request.login is None)
        self._replies.inc(str(reply.status))
        self._seconds.observe(self._clock.seconds() - began, label)
        return replace(reply, headers=_HEADERS | self._sharing(request) | reply.headers)

    async def _admit(self, route: Route, request: Request) -> Request:
        if (route.needs_login or route.method == "POST") and self._is_foreign(request):
            raise HttpError(403, "a page of another site sent this; see tmaster.web.cors_origins")
        if {"token", "salt_token"} & request.query.keys():
            raise BadMessage("a token goes in the X-Auth-Token header: URLs end up in logs")
        login = await self._sessions.authenticate(request) if route.needs_login else None
        return replace(request, login=login, parts=route.parts_of(request.path))

    async def _run(self, route: Route, request: Request) -> HttpReply:
        accept = request.headers.get("accept", "")
        if route.method == "POST":
            if route.answers_data:
                negotiate(accept)  # Before anything is done whose result could not be told.
            data = await self._parse(request.address, request.body, request.headers.get("content-type", ""))
            request = replace(request, data=data)
        reply = await route.handle(request)
        if reply.content_type:
            return reply
        media = negotiate(accept)
        return replace(
            reply, content_type=media, value=await self._in_thread(self._encoding, encode, reply.value, media)
        )

    async def _parse(self, address: str, body: bytes, content_type: str) -> Any:
        if len(body) <= SMALL_BODY_BYTES:
            return parse_body(body, content_type)
        async with self._parsing_for.setdefault(address, Turns(1)):  # So addresses take turns.
            return await self._in_thread(self._parsing, parse_body, body, content_type)

    async def _in_thread(self, turns: Turns, convert: Callable[[Any, str], T], value: Any, media: str) -> T:
        async with turns:
            return await self._threads.run(convert, value, media)

    def _failure(self, error: Exception, label: str, *, is_stranger: bool) -> HttpReply:
        status, message = next((code for kind, code in _STATUSES if isinstance(error, kind)), 500), str(error)
        headers = {}
        if isinstance(error, HttpError):
            status, headers = error.status, dict(error.headers)
        elif isinstance(error, CancelledError):
            status, message = 503, "the master is stopping"
        elif isinstance(error, StorageError) and is_stranger:  # Its text names paths, or the database's host and role.
            self._log.error("{route} failed: {error}", route=label, error=error)
            message = "the master's storage is out of reach"
        elif status == 500:
            self._log.failure("{route} failed", route=label)
            message = "An unexpected error occurred"
        return HttpReply(encode({"status": status, "return": message}, JSON), status, headers, JSON)

    def _is_foreign(self, request: Request) -> bool:
        """Browsers say where a request comes from, and pages cannot change that. Other callers say nothing."""
        origin, site = request.headers.get("origin"), request.headers.get("sec-fetch-site")
        if origin in self._config.cors_origins:
            return False
        if site is not None:
            return site not in ("same-origin", "none")
        return origin is not None and origin.partition("://")[2] != request.headers.get("host")

    def _sharing(self, request: Request) -> dict[str, str]:
        if (origin := request.headers.get("origin", "")) not in self._config.cors_origins:
            return {}
        return {
            "Access-Control-Allow-Origin": origin,
            "Access-Control-Allow-Credentials": "true",
            "Access-Control-Expose-Headers": "X-Auth-Token",
        }

    def _caller(self, request: Request) -> str:
        """Each proxy adds its own peer at the end. Whatever stands before the first stranger is that one's claim."""
        address = parse_address(request.address)
        for hop in reversed(request.headers.get("x-forwarded-for", "").split(",")):
            if address is None or not any(address in network for network in self._config.trusted_proxies):
                break
            if (earlier := parse_address(hop.strip())) is None:
                break
            address = earlier
        return str(address or request.address)


def _route_for(method: str, routes: Mapping[str, Route]) -> Route:
    if route := routes.get("GET" if method == "HEAD" else method):
        return route
    if not routes:
        raise HttpError(404, "there is no such route")
    allow = {"Allow": ", ".join(sorted({*routes, "OPTIONS", *(["HEAD"] if "GET" in routes else [])}))}
    if method != "OPTIONS":
        raise HttpError(405, f"this route takes {allow['Allow']}", allow)

    async def describe(request: Request) -> HttpReply:
        return HttpReply(status=204, headers=allow | _PREFLIGHT, content_type=JSON)

    return Route("OPTIONS", "*", describe, needs_login=False)
