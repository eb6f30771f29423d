"""Whether the master runs, and the application's calls that are under way in it."""

import enum
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from twisted.internet.defer import CancelledError, Deferred
from twisted.python.failure import Failure

from tmaster.client.errors import MasterDown

from .awaiting import Reply

T = TypeVar("T")


class RunState(enum.Enum):
    NEW = "has not been started"
    RUNNING = "is running already"
    FAILED = "failed to start"
    STOPPED = "has been stopped"


class Lifetime:
    """A master lives once: from NEW to RUNNING or FAILED, and from NEW or RUNNING to STOPPED."""

    def __init__(self) -> None:
        self.phase = RunState.NEW
        self._failure: Exception | None = None
        self._awaiting_start: list[Reply[None]] = []
        self._at_end: dict[Callable[[], object], None] = {}

    @property
    def is_over(self) -> bool:
        return self.phase in (RunState.FAILED, RunState.STOPPED)

    def down(self) -> MasterDown:
        return MasterDown(f"this master {self.phase.value}")

    def require_running(self) -> None:
        if self.phase is not RunState.RUNNING:
            raise self.down()

    def when_ready(self) -> Reply[None]:
        ready: Reply[None] = Reply()
        self._awaiting_start.append(ready)
        if self.phase is not RunState.NEW:
            self._answer_those_awaiting_start()
        return ready

    def begin(self) -> None:
        self.phase = RunState.RUNNING
        self._answer_those_awaiting_start()

    def end(self, failure: Exception | None = None) -> None:
        self.phase, self._failure = RunState.FAILED if failure else RunState.STOPPED, failure
        self._answer_those_awaiting_start()
        for end in list(self._at_end):
            end()

    def at_end(self, end: Callable[[], object]) -> Callable[[], None]:
        """Returns what takes the request back."""
        self._at_end[end] = None
        return lambda: self._at_end.pop(end, None)

    def call(self, work: Callable[[], Awaitable[T]]) -> Reply[T]:
        """It fails with MasterDown unless the master runs from the call to its result."""

        async def run() -> T:
            self.require_running()
            try:
                return await work()
            except CancelledError:
                if self.is_over:
                    raise MasterDown("this master stopped before the call had ended") from None
                raise

        def finish(outcome: Any) -> None:
            forget()
            (reply.errback if isinstance(outcome, Failure) else reply.callback)(outcome)

        running = Deferred.fromCoroutine(run())
        reply: Reply[T] = Reply(lambda _: running.cancel())
        forget = self.at_end(running.cancel)
        running.addBoth(lambda outcome: forget() if reply.called else finish(outcome))
        return reply

    def _answer_those_awaiting_start(self) -> None:
        awaiting, self._awaiting_start = self._awaiting_start, []
        for ready in awaiting:
            if self.phase is RunState.RUNNING:
                ready.callback(None)
            else:
                ready.errback(self._failure or self.down())
