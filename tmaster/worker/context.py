"""What a task is given, and how its failures cross to the master and back."""

import importlib
import logging
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from tmaster.errors import AuthenticationError, AuthorizationError, BadMessage, LimitExceeded, TmasterError

T = TypeVar("T")


class WorkerError(TmasterError):
    """A task failed, or its worker hung or died."""


class NeedsSalt(WorkerError):
    """Only Salt can run this, and the master has no Salt to run it with."""


class NoSuchFunction(WorkerError):
    """Neither the site nor Salt has a function of this name."""


class InvalidArguments(WorkerError):
    """An operator's arguments do not fit a custom function, or one of Salt's."""


class Abandoned(BaseException):
    """Ends the whole task, as a WorkerError. No template or custom module can catch it and go on with a part."""


# These keep their class on the way. Any other error arrives as a WorkerError.
_CARRIED = (
    AuthenticationError,
    AuthorizationError,
    BadMessage,
    LimitExceeded,
    NeedsSalt,
    NoSuchFunction,
    InvalidArguments,
)


def kind_of(error: BaseException) -> str:
    return next((carried.__name__ for carried in _CARRIED if isinstance(error, carried)), "")


def error_of(kind: str, message: str) -> TmasterError:
    return next((carried for carried in _CARRIED if carried.__name__ == kind), WorkerError)(message)


class Context:
    """One for each worker, shared by the tasks that it runs in turn."""

    def __init__(self, tasks: Mapping[str, str], ask: Callable[[str, Any], Any]) -> None:
        self.settings: dict[str, Any] = {}  # From `Workers.configure`. Tasks must not change them.
        self.serial = 0  # Rises with each call, for whatever is checked once in a call.
        self._tasks = tasks
        self._ask = ask
        self._kept: dict[Callable[..., Any], Any] = {}

    def ask(self, name: str, payload: Any = None) -> Any:
        """Calls what the master serves under that name, and waits. Raises TmasterError."""
        return self._ask(name, payload)

    def kept(self, make: Callable[["Context"], T]) -> T:
        """`make(context)`, made once for this worker, and again after the settings change."""
        if make not in self._kept:
            self._kept[make] = make(self)
        made: T = self._kept[make]
        return made

    def configure(self, name: str, value: Any) -> None:
        self.settings[name] = value
        self._kept.clear()

    def run(self, task: str, payload: Any) -> Any:
        """Raises TmasterError or MemoryError only."""
        if task not in self._tasks:
            raise WorkerError(f"workers have no task {task!r}")
        self.serial += 1
        module, _, function = self._tasks[task].partition(":")
        try:
            return getattr(importlib.import_module(module), function)(self, payload)
        except (TmasterError, MemoryError):
            raise
        except Abandoned as error:
            raise WorkerError(str(error)) from None
        except (Exception, SystemExit) as error:
            logging.getLogger(__name__).exception("the task %s failed", task)
            raise WorkerError(f"{task} failed with {type(error).__name__}; the master's log has the details") from None
