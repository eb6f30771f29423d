"""The event bus as server-sent events. Each reader gets what its ACL allows, for as long as its token holds."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from tmaster.access import Operations, View
from tmaster.access.audit import AuditLog
from tmaster.access.auth import PresentedCredentials
from tmaster.access.auth.logins import Logins
from tmaster.config.web import WebConfig
from tmaster.errors import AuthenticationError, LimitExceeded, TmasterError
from tmaster.fleet.events import BusEvent, EventBus
from tmaster.runtime.clock import wall_time
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.metrics import Metrics
from tmaster.sansio.verdict import verdict_of
from tmaster.sansio.wire.codec import pack, unpack
from tmaster.sansio.wire.events import trim

from .exchange import HttpReply, Outflow, Request, Route
from .formats import to_json
from .sessions import Cookies

REVIEW_SECONDS = 10
_RETURN = re.compile(r"salt/job/[^/]+/ret/")


@dataclass(eq=False)
class _Reader:
    outflow: Outflow
    token: str = field(repr=False)
    expires: float
    view: View
    prefix: str
    wants_verdicts: bool
    backlog: int = 0  # Written since its connection last had room.


class EventStreams:
    def __init__(
        self,
        config: WebConfig,
        max_event_size: int,
        operations: Operations,
        logins: Logins,
        cookies: Cookies,
        audit: AuditLog,
        events: EventBus,
        clock: IReactorTime,
        metrics: Metrics,
    ) -> None:
        self._config = config
        self._max_event_size = max_event_size
        self._operations = operations
        self._logins = logins
        self._cookies = cookies
        self._audit = audit
        self._events = events
        self._clock = clock
        self._log = ThrottledLog(clock, Logger())
        self._readers: set[_Reader] = set()
        self._unsubscribe: Callable[[], None] | None = None
        self._cut = metrics.counter("http_streams_cut_total", "Event streams whose reader fell too far behind.")
        metrics.gauge("http_streams", "Open event streams.", lambda: len(self._readers))

    def reconfigure(self, config: WebConfig) -> None:
        self._config = config

    def routes(self) -> list[Route]:
        return [Route("GET", "/events", self._open)]

    async def review(self, now: float) -> None:
        """Applies changes of tokens, ACLs and targets, and keeps idle connections alive."""
        for reader in list(self._readers):
            try:
                address = reader.view.operator.address
                operator = await self._logins.authenticate(PresentedCredentials(token=reader.token), address)
                reader.view = await self._operations.view(operator, reader.view)
            except (TmasterError, OSError):
                self._close(reader)
            else:
                self._write(reader, b":\n\n")

    def close_for(self, token: str) -> None:
        for reader in [each for each in self._readers if each.token == token]:
            self._close(reader)

    async def _open(self, request: Request) -> HttpReply:
        token = await self._logins.read_token(self._cookies.token_in(request))
        if token is None:
            raise AuthenticationError("authentication failed")
        view, prefix = await self._operations.view(request.operator), request.query.get("tag", "")
        if len(self._readers) >= self._config.streams:
            raise LimitExceeded(f"{self._config.streams} event streams are open; see tmaster.limits.http_streams")
        self._audit.looked(request.operator, "events", tag=prefix)
        facts: dict[str, Any] = {"token": token.token, "expires": token.expire, "view": view, "prefix": prefix}
        attach = partial(self._attach, wants_verdicts=bool(request.count("verdicts", 0, 0, 1)), **facts)
        headers = {"X-Accel-Buffering": "no"}  # Or nginx would hold the events back.
        return HttpReply(b"retry: 400\n", headers=headers, content_type="text/event-stream", stream=attach)

    def _attach(self, outflow: Outflow, **facts: Any) -> None:
        reader = _Reader(outflow, **facts)
        self._readers.add(reader)
        self._unsubscribe = self._unsubscribe or self._events.subscribe(self._hear)
        outflow.when_closed(partial(self._detach, reader))

    def _detach(self, reader: _Reader) -> None:
        self._readers.discard(reader)
        if not self._readers and self._unsubscribe:
            self._unsubscribe()
            self._unsubscribe = None

    def _close(self, reader: _Reader) -> None:
        if reader in self._readers:
            self._detach(reader)
            reader.outflow.close()

    def _hear(self, event: BusEvent) -> None:
        now, whole = wall_time(self._clock), dict[bool, bytes]()
        for reader in list(self._readers):
            if now >= reader.expires:
                self._close(reader)
                continue
            data = reader.view.event(event)  # Also those outside the prefix: the view learns from them.
            if data is None or not event.tag.startswith(reader.prefix):
                continue
            judged = reader.wants_verdicts and _RETURN.match(event.tag) is not None
            if data is not event.data:
                self._write(reader, self._frame(event.tag, data, len(pack(data)), judged))
                continue
            if judged not in whole:
                whole[judged] = self._frame(event.tag, data, len(event.packed), judged)
            self._write(reader, whole[judged])

    def _frame(self, tag: str, data: dict[str, Any], size: int, judged: bool) -> bytes:
        verdict = {"verdict": verdict_of(data).value} if judged else {}
        if size > self._max_event_size:
            data = unpack(trim(data, size, self._max_event_size))
        line = tag.replace("\r", " ").replace("\n", " ")  # A minion could otherwise add lines, and forge events.
        return f"tag: {line}\ndata: {to_json({'tag': tag, 'data': data, **verdict})}\n\n".encode(errors="replace")

    def _write(self, reader: _Reader, frame: bytes) -> None:
        if reader not in self._readers:
            return
        reader.backlog = reader.backlog + len(frame) if reader.outflow.is_congested else 0
        if reader.backlog <= self._config.stream_backlog_bytes:
            reader.outflow.write(frame)
            return
        self._detach(reader)
        self._cut.inc()
        self._log.warn(
            "cut the event stream of {user!r}: it is more than tmaster.limits.http_stream_backlog_bytes behind",
            user=reader.view.operator.name,
        )
        reader.outflow.abort()
