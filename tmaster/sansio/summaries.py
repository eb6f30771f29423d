"""What the record keeps of a job and a return. Arguments, values and comments stay out: they may be secret."""

import contextlib
import datetime
from array import array
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .secrecy import without_secrets
from .verdict import Verdict, asks_for_dry_run, retcode_of, verdict_of
from .wire.codec import pack, unpack
from .wire.fields import Load
from .wire.job import PARENT

HIGHSTATE = "highstate"
MAX_NAMED_STATES = 200
_TEXT_CHARACTERS = 200
_LONGEST_MILLISECONDS = 1e10
_WITH_FILES = ("state.apply", "state.sls", "state.test")
_WITH_IDS_AS_ARGUMENTS, _HIDDEN_ID = ("state.single", "state.high", "state.template_str"), "(argument)"
_NARROWING = ("saltenv", "exclude")
APPLYING = frozenset(
    (
        *_WITH_FILES,
        *(f"state.{name}" for name in ("highstate", "top", "single", "sls_id", "high", "template", "template_str")),
    )
)

StateName = tuple[str, str, str]  # The SLS, the ID and the function.


class StateRun(NamedTuple):
    """Compact, since thousands wait for the record's next write. msgpack shares the keys between returns."""

    scope: str  # What was applied: HIGHSTATE, the SLS names, or else the function; then `saltenv` and `exclude`.
    is_dry: bool
    keys: tuple[Any, ...]
    packed_files: bytes
    milliseconds: Sequence[float]
    failed: list[int]  # Places among those.
    changed: list[int]  # In a dry run, those that would change. A failed state may be among them.

    @property
    def is_highstate(self) -> bool:
        return self.scope.partition(" ")[0] == HIGHSTATE

    def states(self) -> Iterator[tuple[str, str]]:
        """The key and the SLS of each. `state_name` makes them fit to be kept."""
        keys = map(_without_id if self.scope.partition(" ")[0] in _WITH_IDS_AS_ARGUMENTS else str, self.keys)
        return zip(keys, (str(file or "") for file in unpack(self.packed_files)), strict=True)


class ReturnSummary(NamedTuple):
    jid: str
    minion: str
    at: float
    verdict: str
    retcode: int
    run: StateRun | None = None


class JobSummary(NamedTuple):
    jid: str
    at: float
    fun: str
    target: str
    user: str
    origin: str  # master, run, schedule, minion or runner
    parent: str
    is_dry: bool
    minions: list[str]  # Those that it was sent to, or a further wave of them.


def text_of(value: object) -> str:
    """Short, and fit for any database."""
    text = ",".join(map(str, value[:100])) if isinstance(value, list) else str(value)
    text = without_secrets(text[: 5 * _TEXT_CHARACTERS])[:_TEXT_CHARACTERS]
    return text.replace("\0", "").encode(errors="replace").decode()


def state_name(key: str, file: str) -> StateName:
    parts = key.split("_|-")
    function, id = (f"{parts[0]}.{parts[-1]}", parts[1]) if len(parts) > 3 else ("", parts[0])
    return text_of(file), text_of(id), text_of(function)


def _without_id(key: object) -> str:
    parts = str(key).split("_|-")
    return f"{parts[0]}_|-{_HIDDEN_ID}_|-_|-{parts[-1]}" if len(parts) > 3 else _HIDDEN_ID


def state_run(fun: str, args: object, states: object) -> StateRun:
    """`states` is a list of errors if nothing could run."""
    found = (
        {key: state for key, state in states.items() if type(state) is dict and "result" in state}
        if isinstance(states, dict)
        else {}
    )
    results = list(found.values())
    notable = [
        (place, state) for place, state in enumerate(results) if state["result"] is not True or state.get("changes")
    ]
    return StateRun(
        _scope_of(fun, args),
        asks_for_dry_run(fun, args) or any(state["result"] is None for _, state in notable),
        tuple(found),
        pack([state.get("__sls__") for state in results]),
        _durations([state.get("duration", 0) for state in results]),
        [place for place, state in notable if state["result"] is False],
        [place for place, state in notable if state["result"] is None or state.get("changes")],
    )


def _durations(given: list[Any]) -> Sequence[float]:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if min(given) >= 0 and sum(given) < _LONGEST_MILLISECONDS:
            return array("d", given)
    return array(
        "d", [each if type(each) in (float, int) and 0 <= each < _LONGEST_MILLISECONDS else 0 for each in given]
    )


def verdict_word(retcode: int, run: StateRun | None) -> str:
    """What `verdict_of` says, without a second pass over the states."""
    if retcode or run is None or not run.changed:
        return Verdict.FAILED.value if retcode else Verdict.SUCCEEDED.value
    return Verdict.WOULD_CHANGE.value if run.is_dry else Verdict.CHANGED.value


def job_summary(jid: str, load: Mapping[str, Any], minions: list[str], now: float) -> JobSummary:
    """From a job as the job cache has it."""
    fun, metadata = text_of(load.get("fun", "")), load.get("metadata")
    parent = text_of(metadata.get(PARENT, "")) if isinstance(metadata, dict) else ""
    if fun.startswith(("runner.", "wheel.")):
        origin = "runner"
    elif load.get("schedule"):
        origin = "schedule"
    else:
        origin = "run" if parent else "minion" if load.get("cmd") != "publish" and "id" in load else "master"
    is_dry = asks_for_dry_run(fun, load.get("arg", load.get("fun_args")))
    target, user = text_of(load.get("tgt", "")), text_of(load.get("user") or "")
    return JobSummary(jid, time_of_jid(jid, now), fun, target, user, origin, parent, is_dry, minions)


def time_of_jid(jid: str, now: float) -> float:
    """Its caller may have made it up."""
    try:
        moment = datetime.datetime.fromisoformat(f"{jid[:8]}T{jid[8:14]}.{jid[14:20]}Z")
    except ValueError:
        return now
    return min(moment.timestamp(), now)


def _scope_of(fun: str, args: object) -> str:
    """`salt-call` reports its words unread, and a schedule its keywords as a plain map."""
    keywords, positional = dict[Any, Any](), []
    for each in args if isinstance(args, list) else ():
        if isinstance(each, str) and "=" in each:
            name, _, keywords[name] = each.partition("=")
        elif isinstance(each, dict):
            keywords |= each
        else:
            positional.append(each)
    if fun in _WITH_FILES and (names := keywords.get("mods") or next(iter(positional), None)):
        applied = text_of(names)
    else:
        applied = HIGHSTATE if fun in (*_WITH_FILES, "state.highstate") else fun
    return " ".join([applied, *(f"{name}={text_of(keywords[name])}" for name in _NARROWING if keywords.get(name))])


def summary_of_stored(jid: str, minion: str, job: Load, answer: Load, at: float) -> ReturnSummary:
    fun, args = job.get("fun"), job.get("arg")
    run = state_run(fun, args, answer.get("return")) if isinstance(fun, str) and fun in APPLYING else None
    return ReturnSummary(
        jid, minion, at, verdict_of(answer | {"fun": fun, "fun_args": args}).value, retcode_of(answer), run
    )
