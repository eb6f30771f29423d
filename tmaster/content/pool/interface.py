"""What the rest of the master knows of workers."""

from collections.abc import Callable, Mapping
from inspect import isawaitable
from typing import Any, Protocol

from twisted.internet.defer import CancelledError, Deferred
from twisted.logger import Logger

from tmaster.errors import LimitExceeded, TmasterError
from tmaster.sansio.wire.codec import pack
from tmaster.worker.context import WorkerError, kind_of

Handler = Callable[[Any], Any]  # Answers `Context.ask`, with a value or an awaitable.

_log = Logger()


class DeadlinePassed(WorkerError):
    """A call ran for too long, and its worker was killed."""


class QueueFull(LimitExceeded):
    """A call was refused before it began."""


class CallerLeft(WorkerError):
    """A call was dropped before it began."""


class Workers(Protocol):
    def call(
        self,
        task: str,
        payload: Any,
        *,
        deadline: float | None = None,
        function: str = "",
        key: str = "",
        for_minion: bool = False,
        is_spare: bool = False,
        handlers: Mapping[str, Handler] | None = None,
        may_begin: Callable[[], bool] | None = None,
    ) -> Deferred[Any]:
        """Runs a task of `worker/table.py`. Fails with a TmasterError. Cancelling it ends the task.

        `deadline` bounds the run, in seconds. Calls of each `function`, and those `for_minion`, queue apart. Calls with
        the same `key` (a minion, a file) are expected to take alike. `handlers` answer this call's `Context.ask`, ahead
        of those given to `serve`. `may_begin` is asked when a worker is free, and can drop the call with CallerLeft.
        A call that `is_spare` does not begin while one for a minion waits.
        """

    def configure(self, name: str, value: Any) -> None:
        """Sets `Context.settings[name]` for every later call. A worker is sent it once."""

    def serve(self, name: str, handler: Handler) -> None:
        """Answers `Context.ask(name, payload)` for every call."""


async def answer(handler: Handler | None, name: str, payload: Any) -> bytes:
    """The packed reply to a worker's question."""
    if handler is None:
        return pack(("refusal", "", f"this master does not serve {name!r} to workers"))
    try:
        value = handler(payload)
        return pack(("answer", await value if isawaitable(value) else value))
    except (TmasterError, OSError, CancelledError) as error:
        return pack(("refusal", kind_of(error), str(error)))
    except Exception as error:  # noqa: BLE001 (the worker is waiting)
        _log.failure("answering a worker's {name!r} failed", name=name)
        return pack(("refusal", "", f"{name} failed with {type(error).__name__}; the master's log has the details"))
