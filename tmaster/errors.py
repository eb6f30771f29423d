"""Expected failures. Each earns one log line; any other exception is our bug and earns a traceback."""

from collections.abc import Iterable
from dataclasses import dataclass


class TmasterError(Exception):
    """Its message names the cause and holds no secret."""


class BadMessage(TmasterError):
    """A peer sent something malformed."""


class LimitExceeded(TmasterError):
    """Input is past a stated limit, or a bounded queue is full."""


class AuthenticationError(TmasterError):
    """The caller did not prove who it is."""


class AuthorizationError(TmasterError):
    """The caller may not do this."""


class StorageError(TmasterError):
    """Something could not be stored or read back."""


class Conflict(StorageError):
    """Another master of the cluster changed the same thing first, and nothing was written."""


@dataclass(frozen=True)
class Problem:
    """One reason why the master cannot start, or one warning about its configuration."""

    message: str
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part is not None)
        return f"{place}: {self.message}" if place else self.message


class ConfigError(TmasterError):
    """Every mistake found in the configuration or by the pre-flight checks."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(problems)
        super().__init__("\n".join(str(problem) for problem in self.problems))
