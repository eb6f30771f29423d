"""What happens to a return: it is stored, then fired, and only then acknowledged."""

import datetime
import re
from collections.abc import Callable, Iterator
from typing import Any

from twisted.internet.defer import Deferred, fail, succeed
from twisted.internet.interfaces import IReactorTime
from twisted.python.failure import Failure

from tmaster.errors import LimitExceeded
from tmaster.events import Event, EventBus, Origin
from tmaster.runtime.metrics import Metrics
from tmaster.wire.codec import pack
from tmaster.wire.fields import Load

from .cache import JobCache, pack_with_return

Interceptor = Callable[[str, str], bool]

MAX_WAITING_BYTES = 512 * 2**20

_ANNOUNCES_FAILED_STATES = ("state.highstate", "state.sls")  # Salt leaves out `state.apply`.
_MAX_FAILED_STATE_EVENTS = 1000
_STATE_FUNCTION = re.compile(r"\w{1,100}\.\w{1,100}")
# `salt` takes the first as more minions to wait for, and the second as the master's refusal of the job.
_MASTER_ONLY_FIELDS = ("minions", "error")


class Returns:
    def __init__(self, cache: JobCache, events: EventBus, clock: IReactorTime, metrics: Metrics) -> None:
        self._cache = cache
        self._events = events
        self._clock = clock
        self._waiting_bytes = 0
        self._interceptors: list[Interceptor] = []
        self._returns = metrics.counter("returns_total", "Returns from minions.", "outcome")
        self._states = metrics.counter("state_results_total", "Results of states in returns.", "result")

    def intercept(self, callback: Interceptor) -> None:
        """Called with the minion and the jid of every `_return`. After True it is neither stored nor fired."""
        self._interceptors.append(callback)

    def is_intercepted(self, minion: str, jid: str) -> bool:
        verdicts = [callback(minion, jid) for callback in self._interceptors]
        return any(verdicts)

    def receive(self, load: Load, syndic: str = "") -> Deferred[None]:
        """Takes over `load`, which has `return`, and a `jid` and an `id` that the caller has checked."""
        for name in _MASTER_ONLY_FIELDS:
            load.pop(name, None)
        keep = load["jid"] != "nocache"
        if load["jid"] == "req":  # From `salt-call` or a minion's schedule.
            keep = not load.get("nocache")
            load.update(jid=self._cache.new_jid(), tgt=load["id"], tgt_type="glob")
            load.setdefault("arg", load.get("fun_args", []))
        packed_return = pack(load["return"])
        stored: Deferred[bool]
        if self._waiting_bytes > MAX_WAITING_BYTES:
            stored = fail(LimitExceeded(f"more than {MAX_WAITING_BYTES} bytes of returns are waiting to be stored"))
        else:
            stored = self._cache.save_return(load, packed_return, syndic) if keep else succeed(True)
        self._waiting_bytes += len(packed_return)
        return stored.addBoth(self._finish, load, packed_return)

    def _finish(self, is_new: bool | Failure, load: Load, packed_return: bytes) -> None:
        self._waiting_bytes -= len(packed_return)
        if isinstance(is_new, Failure):
            self._returns.inc("not_stored")
            is_new.raiseException()
        if is_new:
            self._announce(load, packed_return)
        else:
            self._returns.inc("repeated")

    def _announce(self, load: Load, packed_return: bytes) -> None:
        self._returns.inc("failed" if _has_failed(load) else "succeeded")
        now = datetime.datetime.fromtimestamp(self._clock.seconds(), datetime.UTC)
        load["_stamp"] = now.isoformat(timespec="microseconds").removesuffix("+00:00")
        rest = load.copy()
        del rest["return"]
        tag = f"salt/job/{load['jid']}/ret/{load['id']}"
        self._events.relay(Event(tag, load, Origin.MASTER, pack_with_return(rest, packed_return)))
        for fun, states, retcode in _state_runs(load):
            failed = self._count_states(states)
            if retcode and fun in _ANNOUNCES_FAILED_STATES:
                for key in failed[:_MAX_FAILED_STATE_EVENTS]:
                    self._announce_failed_state(load, fun, key, {**states[key], "retcode": retcode})

    def _count_states(self, states: Load) -> list[Any]:
        """Gives the keys of those that failed."""
        failed = []
        changed = unchanged = 0
        for key, state in states.items():
            if isinstance(state, dict) and "result" in state:
                if state["result"] is False:
                    failed.append(key)
                elif state.get("changes"):
                    changed += 1
                else:
                    unchanged += 1
        for result, count in (("failed", len(failed)), ("changed", changed), ("unchanged", unchanged)):
            self._states.inc(result, by=count)
        return failed

    def _announce_failed_state(self, load: Load, fun: str, key: object, state: Load) -> None:
        parts = str(key).split("_|-")
        name = f"{parts[0]}.{parts[-1]}"
        if not _STATE_FUNCTION.fullmatch(name):  # The minion chose it, and it becomes a tag.
            return
        self._events.fire(name, state, Origin.MINION)
        error = {field: value for field, value in state.items() if field not in _MASTER_ONLY_FIELDS}
        error |= {field: load[field] for field in ("jid", "id", "user") if field in load}
        error |= {"fun": fun, "success": False, "return": f"Error: {name}"}
        self._events.fire(f"salt/job/{load['jid']}/sub/{load['id']}/error/{fun}", error)


def _has_failed(load: Load) -> bool:
    retcode = load.get("retcode")
    if isinstance(retcode, dict | list):
        return any(retcode.values() if isinstance(retcode, dict) else retcode)
    return bool(retcode) or load.get("success") is False


def _state_runs(load: Load) -> Iterator[tuple[str, Load, object]]:
    """The function, result and retcode of each `state.*` call. A multi-function job has them by name or in order."""
    fun, result, retcode = load.get("fun"), load["return"], load.get("retcode")
    calls = [(fun, result, retcode)]
    if isinstance(fun, list):
        calls = [(name, _part(result, name, at), _part(retcode, name, at)) for at, name in enumerate(fun)]
    for name, states, code in calls:
        if isinstance(name, str) and name.startswith("state.") and isinstance(states, dict):
            yield name, states, code


def _part(whole: object, name: object, position: int) -> Any:
    if isinstance(whole, list):
        return whole[position] if position < len(whole) else None
    return whole.get(name) if isinstance(whole, dict) and isinstance(name, str) else None
