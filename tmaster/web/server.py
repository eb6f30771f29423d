"""A twisted.web Site with limits, since strangers reach this port. Nothing here knows a route.

Twisted's HTTP channel would take a body of any size, and wait for ever on a caller who drips bytes. The rules here:

- A request arrives within a deadline and a size, or is refused with a status that names the limit.
- Connections are counted, and so are requests at work, which outlast a caller who hangs up.
- A request is not served while the reply before it waits to be read.
"""

import json
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from http import HTTPStatus
from io import BytesIO
from typing import Any
from urllib.parse import parse_qsl, unquote

from twisted.internet.defer import Deferred, DeferredList
from twisted.internet.interfaces import IAddress, IProtocolFactory
from twisted.logger import Logger
from twisted.web import http, server
from twisted.web.resource import IResource

from tmaster.access.auth.origins import parse_address
from tmaster.config.web import WebConfig
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.port import ListeningPort
from tmaster.runtime.tasks import Tasks
from tmaster.runtime.waiters import Waiters
from tmaster.sansio.wire.peer import plain_address

from .exchange import HttpReply, Request

BACKLOG = 256
MAX_HEADER_BYTES = 16_000
MAX_QUERY_FIELDS = 100
SENDING_SECONDS = 300  # For a caller to read a large reply.
LINGER_SECONDS = 2  # For a refused caller to stop sending: a close would reset it before it has read why.

Respond = Callable[[Request], Awaitable[HttpReply]]


class Exchange(server.Request):
    """One request, and the Outflow of its reply."""

    content: Any

    def __init__(self, channel: "_Connection", queued: object = False) -> None:
        super().__init__(channel, parsePOSTFormSubmission=False)
        self._connection = channel

    def gotLength(self, length: int | None) -> None:
        self.content = BytesIO()  # Twisted would spool a large body to disk.

    def handleContentChunk(self, data: bytes) -> None:
        if self._connection.admits_body(self.content.tell() + len(data)):
            self.content.write(data)

    def process(self) -> None:
        try:
            self._value = self._as_value()
        except ValueError:
            self._connection.refuse(400, "malformed", f"a URL is a path in UTF-8, with up to {MAX_QUERY_FIELDS} fields")
        else:
            super().process()

    def answer(self, respond: Respond) -> None:
        self._connection.serve(self, partial(respond, self._value))

    def _as_value(self) -> Request:
        path, _, query = self.uri.decode("ascii").partition("?")
        if not path.startswith("/"):
            raise ValueError(path)
        headers = {
            name.decode().lower(): (b"; " if name.lower() == b"cookie" else b", ").join(values).decode("latin-1")
            for name, values in self.requestHeaders.getAllRawHeaders()
        }
        return Request(
            method=self.method.decode("ascii"),
            path=tuple(unquote(segment, errors="strict") for segment in path[1:].split("/")),
            query=dict(parse_qsl(query, True, errors="strict", max_num_fields=MAX_QUERY_FIELDS)),
            headers=headers,
            body=self.content.getvalue(),
            address=self._connection.address,
            is_secure=self._connection.isSecure(),
        )

    def send(self, reply: HttpReply) -> None:
        self.setResponseCode(reply.status)
        self.responseHeaders.removeHeader("Server")
        for name, value in reply.headers.items():
            self.setHeader(name, value)
        if reply.status not in http.NO_BODY_CODES:
            self.setHeader("Content-Type", reply.content_type)
        if reply.stream and self.method != b"HEAD":
            self.write(reply.value)
            reply.stream(self)
            return
        if reply.status not in http.NO_BODY_CODES:
            self.setHeader("Content-Length", str(len(reply.value)))
        self.write(reply.value)
        self.finish()

    @property
    def is_congested(self) -> bool:
        return self._connection.is_congested

    def when_closed(self, callback: Callable[[], object]) -> None:
        self.notifyFinish().addBoth(lambda _: callback())

    def close(self) -> None:
        self.finish()

    def abort(self) -> None:
        self._connection.abort()


class _Connection(http.HTTPChannel):
    """Twisted's own timeout starts anew with each byte. Ours is a deadline for the whole request."""

    requestFactory: Any = Exchange
    transport: Any

    def __init__(self, site: "HttpServer", address: str) -> None:
        super().__init__()
        self.address = address
        self.is_congested = False
        self.closed: Deferred[None] = Deferred()
        self.site = site
        self._is_over = False
        self._header_bytes = 0
        self._deadline: Any = None
        self._drained = Waiters()

    def connectionMade(self) -> None:
        super().connectionMade()
        self._allow(self.site.config.request_seconds)
        if limit := self.site.admit(self):
            self.refuse(503, "connections", f"too many connections; see tmaster.limits.{limit}")
            self.loseConnection()  # At once, or the refused would hold descriptors without limit.

    def connectionLost(self, reason: Any = None) -> None:
        self._is_over = True
        self._allow(None)
        super().connectionLost(reason)
        self.site.release(self)
        self._drained.release()
        self.closed.callback(None)

    def dataReceived(self, data: bytes) -> None:
        if not self._is_over:
            super().dataReceived(data)

    def lineReceived(self, line: bytes) -> None:
        self._header_bytes += len(line) + 2
        if self._header_bytes > MAX_HEADER_BYTES:
            self.lineLengthExceeded(line)
        elif not self._is_over:
            try:
                super().lineReceived(line)
            except ValueError:  # Twisted lets it out for a Content-Length of thousands of digits.
                self.refuse(400, "malformed", "a header is malformed")

    def lineLengthExceeded(self, line: bytes) -> None:
        self.refuse(431, "headers", f"the URL and the headers exceed {MAX_HEADER_BYTES} bytes")

    def allHeadersReceived(self) -> None:
        self._header_bytes = 0
        if self.admits_body(self.length or 0):
            super().allHeadersReceived()

    def admits_body(self, size: int) -> bool:
        if size > (limit := self.site.config.body_bytes):
            self.refuse(413, "body", f"the body exceeds tmaster.limits.http_body_bytes ({limit})")
        return not self._is_over

    def serve(self, exchange: Exchange, respond: Callable[[], Awaitable[HttpReply]]) -> None:
        if limit := self.site.limit_on_work(self.address):
            self.refuse(503, "requests", f"too many requests are at work; see tmaster.limits.{limit}")
        elif not self._is_over:
            self.site.track(self.address, self._serve(exchange, respond))

    async def _serve(self, exchange: Exchange, respond: Callable[[], Awaitable[HttpReply]]) -> None:
        """A caller who hangs up cancels nothing: a job must not be left stored but unsent."""
        await self._when_drained()  # Or pipelined requests would pile up replies that nobody reads.
        if self._is_over:
            return
        self._allow(None)
        try:
            reply = await respond()
            if not self._is_over:
                exchange.send(reply)
        except BaseException:
            self.abort()
            raise

    def requestDone(self, request: http.Request) -> None:
        self._allow(SENDING_SECONDS if self.is_congested else self.site.config.request_seconds)
        super().requestDone(request)

    def refuse(self, status: int, reason: str, message: str) -> None:
        if self._is_over:
            return
        self._is_over = True
        self.site.note_refusal(self.address, reason, message)
        body = json.dumps({"status": status, "return": message})
        head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nConnection: close\r\nContent-Type: application/json"
        self.transport.write(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        self._allow(LINGER_SECONDS)

    def abort(self) -> None:
        if not self.closed.called:
            self._is_over = True
            self.transport.abortConnection()

    def pauseProducing(self) -> None:
        self.is_congested = True
        super().pauseProducing()

    def resumeProducing(self) -> None:
        self.is_congested = False
        super().resumeProducing()
        self._drained.release()

    def _when_drained(self) -> Deferred[None]:
        return self._drained.wait(unless=self._is_over or not self.is_congested)

    def _allow(self, seconds: float | None) -> None:
        if self._deadline and self._deadline.active():
            self._deadline.cancel()
        self._deadline = None if seconds is None else self.site.reactor.callLater(seconds, self.abort)


class HttpServer(server.Site):
    noisy = False
    reactor: Any

    def __init__(self, config: WebConfig, root: IResource, reactor: Any, tasks: Tasks, metrics: Metrics) -> None:
        super().__init__(root, reactor=reactor)
        self.config = config
        self._tasks = tasks
        self._warnings = ThrottledLog(reactor, Logger())
        self._connections: set[_Connection] = set()
        self._by_address: Counter[str] = Counter()
        self._at_work: set[Deferred[None]] = set()
        self._at_work_by_address: Counter[str] = Counter()  # Work outlasts a caller who hangs up.
        self._refusals = metrics.counter("http_refusals_total", "HTTP input that was past a limit.", "limit")
        metrics.gauge("http_connections", "Open HTTP connections.", lambda: len(self._connections))

    def reconfigure(self, config: WebConfig) -> None:
        self.config = config

    def startFactory(self) -> None:
        """Twisted would open an access log. What callers do is in the audit log."""

    def acceptableProtocols(self) -> list[bytes]:
        return [b"http/1.1"]  # The limits are not written for HTTP/2.

    def buildProtocol(self, addr: IAddress | None) -> Any:
        return _Connection(self, plain_address(getattr(addr, "host", "")))

    def admit(self, connection: _Connection) -> str | None:
        """Counts the connection, and names the limit that it is past."""
        self._connections.add(connection)
        self._by_address[connection.address] += 1
        return self._limit_passed(connection.address, len(self._connections), self._by_address[connection.address])

    def release(self, connection: _Connection) -> None:
        self._connections.remove(connection)
        _count_down(self._by_address, connection.address)

    def limit_on_work(self, address: str) -> str | None:
        """The limit that one more request would be past."""
        return self._limit_passed(address, len(self._at_work) + 1, self._at_work_by_address[address] + 1)

    def track(self, address: str, work: Coroutine[Any, Any, None]) -> None:
        def finished(_: object) -> None:
            self._at_work.discard(running)
            _count_down(self._at_work_by_address, address)

        running = self._tasks.spawn("http request", work)
        self._at_work.add(running)
        self._at_work_by_address[address] += 1
        running.addCallback(finished)

    def note_refusal(self, address: str, reason: str, message: str) -> None:
        self._refusals.inc(reason)
        self._warnings.warn("refused HTTP from {address}: {message}", address=address, message=message)

    async def close(self) -> None:
        """Each request at work is answered with 503."""
        at_work = list(self._at_work)
        for running in at_work:
            running.cancel()
        await DeferredList(at_work)
        connections = list(self._connections)
        for connection in connections:
            connection.loseConnection()
        impatience = self.reactor.callLater(LINGER_SECONDS, self._abort_all)
        await DeferredList([each.closed for each in connections])
        if impatience.active():
            impatience.cancel()

    def _limit_passed(self, host: str, in_all: int, from_there: int) -> str | None:
        if in_all > self.config.connections:
            return "http_connections"
        if from_there <= self.config.connections_per_address:
            return None
        address = parse_address(host)
        is_shared = address and (address.is_loopback or any(address in each for each in self.config.trusted_proxies))
        return None if is_shared else "http_connections_per_address"

    def _abort_all(self) -> None:
        for connection in list(self._connections):
            connection.abort()


class WebPort(ListeningPort):
    problem_prefix = "tmaster.web.port: "

    def __init__(self, reactor: Any, site: HttpServer, wrapped: IProtocolFactory) -> None:
        """`wrapped` is the site, inside TLS if that is on."""
        assert site.config.port is not None
        super().__init__(reactor, "web", site.config.host, site.config.port, BACKLOG, wrapped)
        self.site = site

    def startService(self) -> None:
        super().startService()
        scheme = "http" if self._factory is self.site else "https"
        host = f"[{self._host}]" if ":" in self._host else self._host
        Logger().info("the console is at {url}", url=f"{scheme}://{host}:{self.port}/console/")

    async def _close_connections(self) -> None:
        await self.site.close()


def _count_down(counts: Counter[str], address: str) -> None:
    counts[address] -= 1
    if not counts[address]:
        del counts[address]
