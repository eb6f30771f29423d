"""Workers without processes, for tests."""

from collections.abc import Mapping
from typing import Any

from twisted.internet.defer import Deferred, execute

from tmaster.errors import TmasterError
from tmaster.sansio.wire.codec import pack, unpack
from tmaster.worker.context import Context, WorkerError, error_of, kind_of
from tmaster.worker.table import TASKS

from .interface import Handler, answer


class InlineWorkers:
    """Runs each task at once, on values that went through msgpack. There is no deadline, and handlers cannot wait."""

    def __init__(self, more_tasks: Mapping[str, str] | None = None) -> None:
        self._tasks = {**TASKS, **(more_tasks or {})}
        self._settings: dict[str, bytes] = {}
        self._served: dict[str, Handler] = {}
        self._contexts: list[Context] = []  # One for each depth: a handler may call a task in its turn.
        self._handlers: list[Mapping[str, Handler]] = []

    def call(self, task: str, payload: Any, **options: Any) -> Deferred[Any]:
        return execute(self._run, task, payload, options.get("handlers") or {})

    def configure(self, name: str, value: Any) -> None:
        self._settings[name] = pack(value)
        for context in self._contexts:
            context.configure(name, unpack(self._settings[name]))

    def serve(self, name: str, handler: Handler) -> None:
        self._served[name] = handler

    def _run(self, task: str, payload: Any, handlers: Mapping[str, Handler]) -> Any:
        depth = len(self._handlers)
        if depth == len(self._contexts):
            self._contexts.append(Context(self._tasks, self._ask))
            for name, packed in self._settings.items():
                self._contexts[depth].configure(name, unpack(packed))
        self._handlers.append(handlers)
        try:
            return unpack(pack(self._contexts[depth].run(task, unpack(pack(payload)))))
        except TmasterError as error:
            raise error_of(kind_of(error), str(error)) from None
        except (TypeError, ValueError, OverflowError) as error:
            raise WorkerError(f"the result of {task} cannot be sent: {error}") from None
        finally:
            self._handlers.pop()

    def _ask(self, name: str, payload: Any) -> Any:
        handler = self._handlers[-1].get(name) or self._served.get(name)
        replies: list[bytes] = []
        Deferred.fromCoroutine(answer(handler, name, unpack(pack(payload)))).addCallback(replies.append)
        if not replies:
            raise WorkerError(f"{name} has to wait, which needs real worker processes")
        kind, *fields = unpack(replies[0])
        if kind == "refusal":
            raise error_of(*fields)
        return fields[0]
