"""From a request to its reply: the route, the caller's origin and login, the body, and errors as statuses."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from twisted.internet.defer import CancelledError
from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from tmaster.access.auth.origins import parse_address
from tmaster.config.web import WebConfig
from tmaster.errors import AuthenticationError, AuthorizationError, BadMessage, LimitExceeded, StorageError
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.threads import Threads
from tmaster.runtime.turns import Turns

from .exchange import HttpError, HttpReply, Request, Route
from .formats import JSON, encode, negotiate, parse_body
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


class Router:
    def __init__(
        self,
        config: WebConfig,
        routes: Sequence[Route],
        sessions: Sessions,
        threads: Threads,
        clock: IReactorTime,
        metrics: Metrics,
    ) -> None:
        self.config = config
        self.routes = routes
        self._sessions = sessions
        self._threads = threads
        self._clock = clock
        self._log = ThrottledLog(clock, Logger())
        # Apart, so that strangers' bodies cannot hold up the replies to operators.
        self._parsing, self._encoding = Turns(1), Turns(_CONVERSIONS_AT_ONCE)
        self._parsing_for: WeakValueDictionary[str, Turns] = WeakValueDictionary()
        self._replies = metrics.counter("http_replies_total", "Replies to HTTP requests.", "status")
        self._seconds = metrics.histogram("http_request_seconds", "Time from an HTTP request to its reply.", "route")

    async def respond(self, request: Request) -> HttpReply:
        """The reply has its bytes and headers, whatever went wrong."""
        began, label = self._clock.seconds(), "unknown"
        request.address = self._caller(request)
        try:
            route = self._find(request)
            label = f"{route.method} {route.pattern}"
            reply = await self._run(route, request)
        except Exception as error:  # noqa: BLE001 (the caller must get an answer)
            reply = self._failure(error, label, is_stranger=request.login is None)
        self._replies.inc(str(reply.status))
        self._seconds.observe(max(0.0, self._clock.seconds() - began), label)
        reply.headers = _HEADERS | self._sharing(request) | reply.headers
        return reply

    def _find(self, request: Request) -> Route:
        found = {
            route.method: (route, parts) for route in self.routes if (parts := route.match(request.path)) is not None
        }
        if not found:
            raise HttpError(404, "there is no such route")
        allow = {"Allow": ", ".join(sorted({*found, "OPTIONS", *(["HEAD"] if "GET" in found else [])}))}
        if request.method == "OPTIONS":

            async def describe(request: Request) -> HttpReply:
                return HttpReply(status=204, headers=allow | _PREFLIGHT, content_type=JSON)

            return Route("OPTIONS", "*", describe, needs_login=False)
        if (method := "GET" if request.method == "HEAD" else request.method) not in found:
            raise HttpError(405, f"this route takes {allow['Allow']}", allow)
        route, request.parts = found[method]
        return route

    async def _run(self, route: Route, request: Request) -> HttpReply:
        if (route.needs_login or route.method == "POST") and self._is_foreign(request):
            raise HttpError(403, "a page of another site sent this; see tmaster.web.cors_origins")
        if {"token", "salt_token"} & request.query.keys():
            raise BadMessage("a token goes in the X-Auth-Token header: URLs end up in logs")
        if route.needs_login:
            request.login = await self._sessions.authenticate(request)
        accept = request.headers.get("accept", "")
        if route.method == "POST":
            if route.answers_data:
                negotiate(accept)  # Before anything is done whose result could not be told.
            request.data = await self._parse(request.address, request.body, request.headers.get("content-type", ""))
        reply = await route.handle(request)
        if not reply.content_type:
            reply.content_type = negotiate(accept)
            reply.value = await self._in_thread(self._encoding, encode, reply.value, reply.content_type)
        return reply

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
        if origin in self.config.cors_origins:
            return False
        if site is not None:
            return site not in ("same-origin", "none")
        return origin is not None and origin.partition("://")[2] != request.headers.get("host")

    def _sharing(self, request: Request) -> dict[str, str]:
        if (origin := request.headers.get("origin", "")) not in self.config.cors_origins:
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
            if address is None or not any(address in network for network in self.config.trusted_proxies):
                break
            if (earlier := parse_address(hop.strip())) is None:
                break
            address = earlier
        return str(address or request.address)
