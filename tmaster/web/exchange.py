"""A request and its reply as plain values, and the routes between them."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from tmaster.access.auth import Operator
from tmaster.errors import AuthenticationError, BadMessage, TmasterError


class HttpError(TmasterError):
    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers or {}


@dataclass(frozen=True)
class Request:
    method: str
    path: tuple[str, ...]  # Decoded segments. A final slash gives a last, empty one.
    query: Mapping[str, str]
    headers: Mapping[str, str] = field(repr=False)  # By lower-case name.
    body: bytes = field(repr=False)
    address: str
    is_secure: bool
    # The rest is known once the route is.
    parts: Mapping[str, str] = field(default_factory=dict)  # What the route's placeholders matched.
    data: Any = field(default=None, repr=False)  # The parsed body of a POST.
    login: Operator | None = None

    @property
    def operator(self) -> Operator:
        if self.login is None:
            raise AuthenticationError("this needs a login")
        return self.login

    def count(self, name: str, default: int, lowest: int, highest: int) -> int:
        """A whole number from the query."""
        given = self.query.get(name, str(default))
        if not (given.isascii() and given.isdigit() and len(given) < 12 and lowest <= int(given) <= highest):
            raise BadMessage(f"parameter {name!r} must be a whole number from {lowest} to {highest}")
        return int(given)


class Outflow(Protocol):
    """The body of a reply that does not end by itself."""

    @property
    def is_congested(self) -> bool: ...

    def write(self, data: bytes) -> None: ...

    def when_closed(self, callback: Callable[[], object]) -> None: ...

    def close(self) -> None: ...

    def abort(self) -> None: ...


@dataclass(frozen=True)
class HttpReply:
    """With a `content_type`, `value` is the bytes to send. Without, it is data, sent in the form that was asked for."""

    value: Any = b""
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    content_type: str = ""
    stream: Callable[[Outflow], object] | None = None


@dataclass(frozen=True)
class Route:
    """In `pattern`, `{name}` takes one segment, and a final `{name*}` takes all the rest."""

    method: str
    pattern: str
    handle: Callable[[Request], Awaitable[HttpReply]]
    needs_login: bool = True
    answers_data: bool = True  # Whether a POST's caller must accept JSON or YAML.

    @property
    def steps(self) -> list[str]:
        return [step for step in self.pattern.split("/") if step]

    def parts_of(self, path: tuple[str, ...]) -> dict[str, str]:
        """What the placeholders stand for, in a path that has led to this route."""
        return {
            step.strip("{*}"): "/".join(path[at:]).removesuffix("/") if step.endswith("*}") else path[at]
            for at, step in enumerate(self.steps)
            if step.startswith("{")
        }
