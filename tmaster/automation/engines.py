"""Keeps an engine, or one of `ext_processes`, running in a process of its own."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from twisted.application.service import Service
from twisted.internet.defer import Deferred, gatherResults
from twisted.internet.interfaces import IReactorTime
from twisted.internet.task import deferLater
from twisted.logger import Logger

from tmaster.content.pool.pool import WorkerPool
from tmaster.content.pool.site import Site
from tmaster.errors import TmasterError
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.tasks import Tasks

FIRST_PAUSE_SECONDS = 1.0
LONGEST_PAUSE_SECONDS = 300.0
HEALTHY_SECONDS = 60.0  # After a run this long, the pause is short again.
GRACE_SECONDS = 5.0  # Between SIGTERM and SIGKILL.


class Supervisor(Service):
    _log = Logger()

    def __init__(
        self,
        name: str,
        order: Mapping[str, Any],
        open_site: Callable[[], tuple[Site, list[WorkerPool]]],
        clock: IReactorTime,
        tasks: Tasks,
        metrics: Metrics,
    ) -> None:
        self._label = name
        self._order = order
        self._open_site = open_site
        self._clock = clock
        self._tasks = tasks
        self._pools: list[WorkerPool] = []
        self._pause: Deferred[None] | None = None
        self._supervising: Deferred[Any] | None = None
        self._exits = metrics.counter("engine_exits_total", "Times that an engine or ext_process ended.", "name")

    def startService(self) -> None:
        super().startService()
        self._supervising = self._tasks.spawn("engine", self._supervise())

    def stopService(self) -> Deferred[None]:
        super().stopService()
        return Deferred.fromCoroutine(self._stop())

    async def _stop(self) -> None:
        if self._pause is not None:
            self._pause.cancel()
        await gatherResults([pool.terminate(GRACE_SECONDS) for pool in self._pools])
        if self._supervising is not None:
            await self._supervising

    async def _supervise(self) -> None:
        wait, pause = 0.0, FIRST_PAUSE_SECONDS  # The first wait lets the listeners open.
        while self.running:
            self._pause = deferLater(self._clock, wait)
            await self._pause
            began = self._clock.seconds()
            ending = await self._run_once()
            if self.running:
                wait = FIRST_PAUSE_SECONDS if self._clock.seconds() - began >= HEALTHY_SECONDS else pause
                pause = min(2 * wait, LONGEST_PAUSE_SECONDS)
                self._exits.inc(self._label)
                self._log.error(
                    "the engine {name!r} ended, and starts again in {wait:g} s: {ending!r}",
                    name=self._label,
                    wait=wait,
                    ending=ending,
                )

    async def _run_once(self) -> str:
        site, self._pools = self._open_site()
        try:
            await site.run(self._order, deadline=math.inf)
        except TmasterError as error:
            return str(error)
        finally:
            await gatherResults([pool.stopService() for pool in self._pools])
        return "it returned"
