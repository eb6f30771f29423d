"""What the rest of the master knows of workers."""

from collections.abc import Callable, Mapping
from inspect import isawaitable
from typing import Any, Protocol

from twisted.internet.defer import CancelledError, Deferred
from twisted.logger import Logger

from tmaster.errors import TmasterError
from tmaster.sansio.wire.codec import pack
from tmaster.worker.context import kind_of

Handler = Callable[[Any], Any]  # Answers `Context.ask`, with a value or an awaitable.

_log = Logger()


class Workers(Protocol):
    def call(
        self,
        task: str,
        payload: Any,
        *,
        deadline: float | None = None,
        key: str = "",
        restartable: bool = False,
        handlers: Mapping[str, Handler] | None = None,
    ) -> Deferred[Any]:
        """Runs a task of `render/table.py`. Fails with a TmasterError. Cancelling it ends the task.

        `deadline` is in seconds, and bounds the wait for a worker and then the run; the default is configured.
        Calls with the same `key` (a minion, a file) are expected to take alike, so that slow ones can queue apart.
        A `restartable` call that proves slow may be ended and run again later, when quick ones have no worker left.
        `handlers` answer this call's `Context.ask`, ahead of those given to `serve`.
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
