"""salt-api's unit of work: a map that names a client type, a function and its arguments."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tmaster.access import JobRequest
from tmaster.access.functions import Kind, check_name
from tmaster.access.orders import EXTRAS
from tmaster.commands.requests.local import returners
from tmaster.config.schema import BadValue, Parser, flag, integer, number
from tmaster.errors import BadMessage
from tmaster.sansio.arguments import parse_arguments, with_keywords
from tmaster.sansio.targeting import Target
from tmaster.sansio.wire.fields import optional, required

LOCAL_CLIENTS = ("local", "local_async", "local_batch", "local_subset")
CLIENTS = (*LOCAL_CLIENTS, "runner", "runner_async", "wheel", "wheel_async")

MAX_CHUNKS = 100
_seconds = number(0, 86_400)

# The fields of a runner's or wheel function's chunk that are never its parameters.
_ENVELOPE = frozenset(
    {"client", "fun", "arg", "kwarg", "token", "eauth", "username", "password", "full_return", "timeout"}
)


@dataclass(frozen=True, slots=True)
class Window:
    """How a batch moves through its minions."""

    size: float
    is_percentage: bool
    pause: float
    stops_on_failure: bool

    def width(self, total: int) -> int:
        return max(1, int(self.size * total / 100 if self.is_percentage else self.size))


@dataclass(frozen=True, slots=True)
class JobChunk:
    client: str
    order: JobRequest = field(repr=False)
    full_return: bool = False
    gather_timeout: float | None = None
    window: Window | None = None
    subset: int = 0


@dataclass(frozen=True, slots=True)
class FunctionChunk:
    client: str
    fun: str
    args: list[Any] = field(default_factory=list, repr=False)
    kwargs: dict[str, Any] = field(default_factory=dict, repr=False)
    full_return: bool = False
    timeout: float | None = None

    @property
    def kind(self) -> Kind:
        return "runner" if self.client.startswith("runner") else "wheel"


Chunk = JobChunk | FunctionChunk


def maps_in(body: Any) -> list[dict[str, Any]]:
    maps = body if isinstance(body, list) else [body]
    if not all(isinstance(each, dict) and all(isinstance(name, str) for name in each) for each in maps):
        raise BadMessage("the body must be a map of named fields, or a list of such maps")
    if not 0 < len(maps) <= MAX_CHUNKS:
        raise BadMessage(f"a request has 1 to {MAX_CHUNKS} commands")
    return maps


def parse_chunk(fields: Mapping[str, Any]) -> Chunk:
    """It may read YAML, so it belongs in a thread."""
    client = fields.get("client")
    if not isinstance(client, str) or client not in CLIENTS:
        raise BadMessage(f"Invalid client specified: {client!r:.50}. The clients are {', '.join(CLIENTS)}.")
    return _job(client, fields) if client in LOCAL_CLIENTS else _function(client, fields)


def parse_order(fields: Mapping[str, Any]) -> JobRequest:
    if fields.get("tgt") is None:
        raise BadMessage("field 'tgt' is missing")
    kind = fields.get("tgt_type") or fields.get("expr_form") or "glob"
    fun, args, kwargs = fields.get("fun", ""), _listed(fields.get("arg")), _keywords(fields)
    if kwargs and isinstance(fun, list):
        raise BadMessage("a job of several functions has its keyword arguments in each function's list")
    return JobRequest(
        target=Target(fields["tgt"], kind, fields.get("delimiter") or ":"),
        fun=fun,
        arg=with_keywords(args, kwargs),
        ret=returners(fields.get("ret")),
        jid=str(fields.get("jid") or ""),
        extras={name: fields[name] for name in EXTRAS if name in fields},
        timeout=_setting(fields, "timeout", _seconds),
    )


def _job(client: str, fields: Mapping[str, Any]) -> JobChunk:
    order = parse_order(fields)
    if client in ("local_batch", "local_subset") and (order.jid or _is_held(order)):
        raise BadMessage(f"{client} chooses among the minions that answer now, so it takes no jid and no hold")
    # Salt ignores these, and runs on every minion at once what was meant for a few at a time.
    for name in ("batch", "subset"):
        if fields.get(name) not in (None, "") and client != f"local_{name}":
            raise BadMessage(f"field {name!r} needs the client local_{name}")
    return JobChunk(
        client,
        order,
        full_return=bool(_setting(fields, "full_return", flag)),
        gather_timeout=_setting(fields, "gather_job_timeout", _seconds),
        window=_window(fields) if client == "local_batch" else None,
        subset=(_setting(fields, "subset", integer(1)) or 3) if client == "local_subset" else 0,
    )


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
    pause, stops = _setting(fields, "batch_wait", _seconds), _setting(fields, "failhard", flag)
    return Window(size, given.endswith("%"), pause or 0, bool(stops))


def _function(client: str, fields: Mapping[str, Any]) -> FunctionChunk:
    args: list[Any] = []
    kwargs = {name: value for name, value in fields.items() if name not in _ENVELOPE and not name.startswith("__")}
    for value in _listed(fields.get("arg")):
        if isinstance(value, dict) and value.get("__kwarg__") is True:
            kwargs |= {name: item for name, item in value.items() if name != "__kwarg__"}
        elif isinstance(value, str) and client.startswith("runner"):
            positional, named = parse_arguments([value])
            args += positional
            kwargs |= named
        else:
            args.append(value)
    return FunctionChunk(
        client,
        check_name(required(fields, "fun", str)),
        args,
        kwargs | _keywords(fields),
        full_return=bool(_setting(fields, "full_return", flag)),
        timeout=_setting(fields, "timeout", _seconds),
    )


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _keywords(fields: Mapping[str, Any]) -> dict[str, Any]:
    kwargs: dict[Any, Any] = optional(fields, "kwarg", dict, {})
    if not all(isinstance(name, str) for name in kwargs):
        raise BadMessage("the name of a keyword argument must be text")
    return kwargs


def _setting(fields: Mapping[str, Any], name: str, parse: Parser[Any]) -> Any:
    """A form gives every value as text."""
    try:
        return None if fields.get(name) is None else parse(fields[name])
    except BadValue as error:
        raise BadMessage(f"field {name!r}: {error.message:.100}") from None
