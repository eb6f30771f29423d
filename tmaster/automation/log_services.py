"""What the log options ask of a running master: a line for each job, return and authentication, and log handlers."""

import logging
import os
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from twisted.application.service import Service
from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IReactorTime
from twisted.internet.task import LoopingCall
from twisted.logger import LogEvent, Logger, LogPublisher

from tmaster.config.logs import LogConfig
from tmaster.content.pool.site import Site
from tmaster.errors import TmasterError
from tmaster.fleet.events import BusEvent, EventBus, Origin
from tmaster.runtime.logs import ThrottledLog, as_record, is_quietened, level_of
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.tasks import Tasks

BATCH_SECONDS = 0.5
BATCH_LINES = 500
MAX_WAITING_LINES = 10_000
STOP_SECONDS = 10

_HANDLERS = "tmaster.log_handlers"


class ActivityLog(Service):
    """It listens to the bus only while somebody takes `info` lines, so it costs nothing at the default level."""

    name = "activity-log"
    _jobs, _keys = Logger(namespace="tmaster.jobs"), Logger(namespace="tmaster.keys")

    def __init__(self, config: LogConfig, events: EventBus, clock: IReactorTime) -> None:
        self._config = config
        self._events = events
        self._strangers = ThrottledLog(clock, self._keys)
        self._subscriptions: list[Callable[[], None]] = []

    def startService(self) -> None:
        super().startService()
        self.reconfigure(self._config)

    def stopService(self) -> None:
        super().stopService()
        self.reconfigure(self._config)

    def reconfigure(self, config: LogConfig) -> None:
        self._config = config
        while self._subscriptions:
            self._subscriptions.pop()()
        if self.running and config.lowest_level <= logging.INFO:
            subscribe = self._events.subscribe
            self._subscriptions = [subscribe(self._on_job, "salt/job/"), subscribe(self._on_auth, "salt/auth")]

    def _on_job(self, event: BusEvent) -> None:
        jid, _, rest = event.tag.removeprefix("salt/job/").partition("/")
        if event.origin is Origin.CLUSTER:
            return
        if rest == "new":
            user, fun = event.data.get("user"), event.data.get("fun")
            self._jobs.info("{user!r} published {fun!r} as job {jid}", user=user, fun=fun, jid=jid)
        elif rest.startswith("ret/"):
            self._jobs.info("got a return from {minion!r} for job {jid}", minion=rest.removeprefix("ret/"), jid=jid)

    def _on_auth(self, event: BusEvent) -> None:
        if event.origin is Origin.MASTER:
            log = self._keys if event.data.get("act") == "accept" else self._strangers
            log.info("authentication of {minion!r}: {act}", minion=event.data.get("id"), act=event.data.get("act"))


class LogHandlerService(Service):
    """Passes the log to Salt's external log handlers and the site's own, which run in a worker or the Salt helper.

    A handler may block on its server, so lines wait here and go in batches, one at a time. With no handler configured
    and none in `folders` at the start, it does nothing.
    """

    name = "log-handlers"

    def __init__(
        self,
        config: LogConfig,
        folders: Iterable[str],
        log: LogPublisher,
        site: Site,
        clock: IReactorTime,
        tasks: Tasks,
        metrics: Metrics,
    ) -> None:
        self._folders = folders
        self._publisher = log
        self._site = site
        self._clock = clock
        self._tasks = tasks
        self._log = ThrottledLog(clock, Logger(namespace=_HANDLERS))
        self._waiting: deque[dict[str, Any]] = deque()  # Any thread may log, and a deque bears that.
        self._loop = LoopingCall(lambda: self._tasks.spawn("log-handlers", self._send()))
        self._loop.clock = clock
        self._ended: Deferred[Any] | None = None
        self._lost = metrics.counter("log_lines_lost_total", "Log lines that did not reach the log handlers.")
        self._overflow = 0
        self.reconfigure(config)

    def reconfigure(self, config: LogConfig) -> None:
        self._config, self._level = config, config.lowest_level

    def startService(self) -> None:
        super().startService()
        if self._config.salt_handlers or any(os.listdir(one) for one in self._folders if os.path.isdir(one)):
            self._publisher.addObserver(self._observe)  # type: ignore[arg-type]
            self._ended = self._loop.start(BATCH_SECONDS, now=False)

    def stopService(self) -> Deferred[Any] | None:
        super().stopService()
        if self._ended is None:
            return None
        self._publisher.removeObserver(self._observe)  # type: ignore[arg-type]
        self._loop.stop()
        ended, self._ended = self._ended, None
        ended.addCallback(lambda _: Deferred.fromCoroutine(self._send()))
        return self._tasks.spawn("log-handlers", ended.addTimeout(STOP_SECONDS, self._clock))

    def _observe(self, event: LogEvent) -> None:
        if level_of(event) < self._level or is_quietened(event, self._config.log_granular_levels):
            return
        if event.get("log_namespace") == _HANDLERS:  # A complaint about a handler would cause the next one.
            return
        if len(self._waiting) < MAX_WAITING_LINES:
            self._waiting.append(vars(as_record(event, self._config)))
        else:
            self._overflow += 1

    async def _send(self) -> None:
        wanted = sorted({option.partition("_")[0] for option in self._config.salt_handlers})
        while self._waiting:
            records = [self._waiting.popleft() for _ in range(min(len(self._waiting), BATCH_LINES))]
            order = {"kind": "log_handler", "name": "setup_handlers", "records": records, "of_salt": wanted}
            try:
                for problem in (await self._site.run(order)).value:
                    self._log.error("a log handler is not in use: {problem}", problem=problem)
            except TmasterError as error:
                self._lose(len(records), str(error))
            if self._overflow:
                self._lose(self._overflow, "they are too slow")
                self._overflow = 0

    def _lose(self, count: int, why: str) -> None:
        self._lost.inc(by=count)
        self._log.error("{count} lines did not reach the log handlers: {why}", count=count, why=why)
