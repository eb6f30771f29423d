"""Runs fetcher processes as they are needed."""

import contextlib
import json
import os
import pwd
import signal
from collections.abc import Mapping
from typing import Any

from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IDelayedCall
from twisted.internet.protocol import ProcessProtocol
from twisted.python.failure import Failure

from tmaster.runtime.interpreter import own_python
from tmaster.runtime.turns import Turns
from tmaster.worker.git.trees import GitError

# Quick tasks queue for two processes. One that takes longer steps aside, so a hanging server delays no other.
QUICK_PROCESSES = 2
QUICK_SECONDS = 2
MAX_PROCESSES = 16
IDLE_SECONDS = 5
_MAX_COMPLAINT_BYTES = 2000


class _Fetcher(ProcessProtocol):
    def __init__(self) -> None:
        self._line = b""
        self._complaint = b""
        self._waiter: Deferred[None] | None = None
        self._group = 0
        self.alive = True
        self.ended: Deferred[None] = Deferred()

    def connectionMade(self) -> None:
        assert self.transport is not None
        self._group = self.transport.pid or 0  # The transport forgets it when the process dies, but `git` may live on.

    def ask(self, request: Mapping[str, Any]) -> Deferred[None]:
        assert self.transport is not None
        self._waiter = Deferred()
        self.transport.write(json.dumps(request).encode() + b"\n")
        return self._waiter

    def kill(self, reason: str) -> None:
        self.alive = False
        group, self._group = self._group, 0
        if group and self.transport is not None:
            with contextlib.suppress(ProcessLookupError):
                if self.transport.pid:  # It has no group of its own until it has started.
                    os.kill(group, signal.SIGKILL)
                os.killpg(group, signal.SIGKILL)
        self._finish(reason)

    def outReceived(self, data: bytes) -> None:
        self._line += data
        if self._line.endswith(b"\n"):
            line, self._line = self._line, b""
            try:
                error = json.loads(line)["error"]
            except (ValueError, KeyError, TypeError):
                self.kill("the fetching process wrote something that is not an answer")
            else:
                self._finish(error)

    def errReceived(self, data: bytes) -> None:
        self._complaint = (self._complaint + data)[-_MAX_COMPLAINT_BYTES:]

    def outConnectionLost(self) -> None:
        """Not `processEnded`, which needs the signal handler that an embedding application may not have installed."""
        last_words = self._complaint.decode(errors="replace").strip().rpartition("\n")[2]
        self.kill(f"the fetching process ended early. {last_words}".strip())
        self.ended.callback(None)

    def _finish(self, error: str | None) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter and error:
            waiter.errback(Failure(GitError(error)))
        elif waiter:
            waiter.callback(None)


class Fetchers:
    def __init__(self, reactor: Any) -> None:
        self._reactor = reactor
        self._quick_places = Turns(QUICK_PROCESSES)
        self._places = Turns(MAX_PROCESSES)
        self._running: set[_Fetcher] = set()
        self._idle: dict[_Fetcher, IDelayedCall] = {}
        self._stopped = False

    async def run(self, request: Mapping[str, Any], seconds: float) -> None:
        async with self._places:
            await self._quick_places.acquire()
            step_aside = self._reactor.callLater(QUICK_SECONDS, self._quick_places.release)
            try:
                await self._run(request, seconds)
            finally:
                if step_aside.active():
                    step_aside.cancel()
                    self._quick_places.release()

    def start(self) -> None:
        self._stopped = False

    async def stop(self) -> None:
        self._stopped = True
        fetchers = list(self._running)
        for fetcher in fetchers:
            self._dismiss(fetcher)
        for fetcher in fetchers:
            await fetcher.ended

    async def _run(self, request: Mapping[str, Any], seconds: float) -> None:
        if self._stopped:
            raise GitError("the master is stopping")
        fetcher = self._take()
        overdue = f"it took more than {seconds:g} seconds (tmaster.limits.git_fetch_seconds)"
        deadline = self._reactor.callLater(seconds, fetcher.kill, overdue)
        try:
            await fetcher.ask(request)
        finally:
            if deadline.active():
                deadline.cancel()
            if fetcher.alive:
                self._idle[fetcher] = self._reactor.callLater(IDLE_SECONDS, self._dismiss, fetcher)

    def _take(self) -> _Fetcher:
        if self._idle:
            fetcher, timer = self._idle.popitem()
            timer.cancel()
            return fetcher
        fetcher = _Fetcher()
        command, variables = own_python("from tmaster.worker.git.fetcher import main; main()")
        try:
            self._reactor.spawnProcess(fetcher, command[0], command, _environment() | variables)
        except OSError as error:
            raise GitError(f"cannot start a process: {error}") from None
        self._running.add(fetcher)
        fetcher.ended.addCallback(lambda _: self._dismiss(fetcher))
        return fetcher

    def _dismiss(self, fetcher: _Fetcher) -> None:
        self._running.discard(fetcher)
        if (timer := self._idle.pop(fetcher, None)) and timer.active():
            timer.cancel()
        fetcher.kill("the master is stopping")


def _environment() -> dict[str, str]:
    environment = dict(os.environ)
    if not os.access(environment.get("HOME", ""), os.X_OK):  # `twistd --uid` leaves root's.
        with contextlib.suppress(KeyError):
            environment["HOME"] = pwd.getpwuid(os.getuid()).pw_dir
    return environment
