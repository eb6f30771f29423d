"""salt-api's unit of work: a map that names a client type, a function and its arguments."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tmaster.access import JobRequest
from tmaster.access.functions import Kind, check_name
from tmaster.access.low import field_of, job_request, keywords_in, seconds
from tmaster.config.schema import flag, integer
from tmaster.errors import BadMessage
from tmaster.sansio.arguments import listed, parse_arguments, split_keywords
from tmaster.sansio.wire.fields import required

LOCAL_CLIENTS = ("local", "local_async", "local_batch", "local_subset")
CLIENTS = (*LOCAL_CLIENTS, "runner", "runner_async", "wheel", "wheel_async")

MAX_CHUNKS = 1000

# The fields of a runner's or wheel function's chunk that are never its parameters.
_ENVELOPE = frozenset({"client", "fun", "arg", "kwarg", "token", "eauth", "username", "password", "print_event"})
_WAITING = frozenset({"full_return", "timeout"})  # salt-api keeps these too, but not for `runner_async`.


@dataclass(frozen=True, slots=True)
class Window:
    """How a batch moves through its minions."""

    size: float
    is_percentage: bool
    pause: float
    failhard: bool | None  # None leaves it to the master's option.

    def width(self, total: int) -> float:
        return self.size * total / 100 if self.is_percentage else self.size


@dataclass(frozen=True, slots=True)
class JobChunk:
    client: str
    order: JobRequest = field(repr=False)
    full_return: bool = False
    gather_timeout: float | None = None
    window: Window | None = None
    subset: int = 0
    raw: bool = False  # A batch gives each minion's return event.


@dataclass(frozen=True, slots=True)
class FunctionChunk:
    client: str
    fun: str
    args: list[Any] = field(default_factory=list, repr=False)
    kwargs: dict[str, Any] = field(default_factory=dict, repr=False)
    full_return: bool = False
    timeout: float | None = None
    loose: frozenset[str] = frozenset()  # The keywords that stood beside `fun`, and not in `arg` or `kwarg`.

    @property
    def kind(self) -> Kind:
        return "runner" if self.client.startswith("runner") else "wheel"


Chunk = JobChunk | FunctionChunk


def maps_in(body: Any) -> list[dict[str, Any]]:
    maps = body if isinstance(body, list) else [body]
    if not all(isinstance(each, dict) and all(isinstance(name, str) for name in each) for each in maps):
        raise BadMessage("the body must be a map of named fields, or a list of such maps")
    if len(maps) > MAX_CHUNKS:
        raise BadMessage(f"a request has at most {MAX_CHUNKS} commands")
    return maps


def parse_chunk(fields: Mapping[str, Any]) -> Chunk:
    """It may read YAML, so it belongs in a thread."""
    client = fields.get("client")
    if not isinstance(client, str) or client not in CLIENTS:
        raise BadMessage(f"Invalid client specified: {client!r:.50}. The clients are {', '.join(CLIENTS)}.")
    return _job(client, fields) if client in LOCAL_CLIENTS else _function(client, fields)


def _job(client: str, fields: Mapping[str, Any]) -> JobChunk:
    order = job_request(fields)
    if client in ("local_batch", "local_subset") and (order.jid or _is_held(order)):
        raise BadMessage(f"{client} chooses among the minions that answer now, so it takes no jid and no hold")
    # Salt ignores these, and runs on every minion at once what was meant for a few at a time.
    for name in ("batch", "subset"):
        if fields.get(name) not in (None, "") and client != f"local_{name}":
            raise BadMessage(f"field {name!r} needs the client local_{name}")
    return JobChunk(
        client,
        order,
        full_return=bool(field_of(fields, "full_return", flag)),
        gather_timeout=field_of(fields, "gather_job_timeout", seconds),
        window=_window(fields) if client == "local_batch" else None,
        subset=_subset(fields) if client == "local_subset" else 0,
        raw=bool(field_of(fields, "raw", flag)),
    )


def _subset(fields: Mapping[str, Any]) -> int:
    return field_of(fields, "sub", integer(1)) or field_of(fields, "subset", integer(1)) or 3


def _is_held(order: JobRequest) -> bool:
    metadata = order.extras.get("metadata")
    return isinstance(metadata, dict) and bool(metadata.get("hold"))


def _window(fields: Mapping[str, Any]) -> Window:
    given = "10%" if fields.get("batch") is None else str(fields["batch"]).strip()
    try:
        size = float(given.removesuffix("%"))
    except ValueError:
        size = math.nan
    if not 0 < size < 10**9:
        raise BadMessage("field 'batch' must be a count or a percentage above zero")
    pause, stops = field_of(fields, "batch_wait", seconds), field_of(fields, "failhard", flag)
    return Window(size, given.endswith("%"), pause or 0, stops)


def _function(client: str, fields: Mapping[str, Any]) -> FunctionChunk:
    """A runner's `arg` holds words, and a wheel function's holds values. A loose field wins over one in `kwarg`."""
    is_runner = client.startswith("runner")
    args, kwargs = (parse_arguments if is_runner else split_keywords)(listed(fields.get("arg")))
    kwargs |= keywords_in(fields)
    kept = _ENVELOPE if client == "runner_async" else _ENVELOPE | _WAITING
    loose = {name: value for name, value in fields.items() if name not in kept and not name.startswith("__")}
    if not is_runner and "arg" in fields and "kwarg" in fields:
        loose = {}
    loose = {name: value for name, value in loose.items() if name not in kwargs or name not in ("key", "user")}
    return FunctionChunk(
        client,
        check_name(required(fields, "fun", str)),
        args,
        kwargs | loose,
        full_return=bool(field_of(fields, "full_return", flag)),
        timeout=field_of(fields, "timeout", seconds),
        loose=frozenset(loose),
    )
