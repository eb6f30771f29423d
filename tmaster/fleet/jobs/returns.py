"""What happens to a return: it is stored, then fired, and only then acknowledged."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from twisted.internet.defer import Deferred, fail, succeed
from twisted.internet.interfaces import IReactorTime
from twisted.python.failure import Failure

from tmaster.errors import LimitExceeded
from tmaster.fleet.events import BusEvent, EventBus, Origin, PackedEvent, stamp_at
from tmaster.runtime.clock import wall_time
from tmaster.runtime.metrics import Metrics
from tmaster.sansio.verdict import retcode_of
from tmaster.sansio.wire.fields import Load
from tmaster.sansio.wire.loads import pack_return

from .cache import JobCache, pack_with_return

Interceptor = Callable[[str, str], bool]

MAX_WAITING_BYTES = 512 * 2**20

_ANNOUNCES_FAILED_STATES = ("state.highstate", "state.sls")  # Salt leaves out `state.apply`.
_MAX_FAILED_STATE_EVENTS = 1000
_MAX_FUNCTIONS = 1000
_MAX_USER_LENGTH = 256
_MAX_KEPT_PACKED_BYTES = 512 * 1024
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
        is_intercepted = False
        for callback in self._interceptors:
            is_intercepted |= callback(minion, jid)
        return is_intercepted

    def receive(self, load: Load, syndic: str = "") -> Deferred[None]:
        """Takes over `load`, which has `return`, and a `jid` and an `id` that the caller has checked."""
        for name in _MASTER_ONLY_FIELDS:
            load.pop(name, None)
        keep = load["jid"] != "nocache"
        if load["jid"] == "req":  # From `salt-call` or a minion's schedule.
            keep = not load.get("nocache")
            load.update(jid=self._cache.new_jid(), tgt=load["id"], tgt_type="glob")
            load.setdefault("arg", load.get("fun_args", []))
        states = _States(load)
        packed_return = pack_return(load)
        # Thousands may wait for the disk, and they take a fifth of the room packed. A huge one is slow to unpack again.
        if len(packed_return) <= _MAX_KEPT_PACKED_BYTES:
            del load["return"]
        stored: Deferred[bool]
        if self._waiting_bytes > MAX_WAITING_BYTES:
            stored = fail(LimitExceeded(f"more than {MAX_WAITING_BYTES} bytes of returns are waiting to be stored"))
        else:
            stored = self._cache.save_return(load, packed_return, syndic) if keep else succeed(True)
        self._waiting_bytes += len(packed_return)
        return stored.addBoth(self._finish, load, packed_return, states)

    def _finish(self, is_new: bool | Failure, load: Load, packed_return: bytes, states: "_States") -> None:
        self._waiting_bytes -= len(packed_return)
        if isinstance(is_new, Failure):
            self._returns.inc("not_stored")
            is_new.raiseException()
        if not is_new:
            self._returns.inc("repeated")
            return
        self._returns.inc("failed" if retcode_of(load) else "succeeded")
        load["_stamp"] = stamp_at(wall_time(self._clock))
        self._events.relay(_return_event(load, packed_return))
        for result, count in states.counts.items():
            self._states.inc(result, by=count)
        for fun, key, state in states.to_announce:
            self._announce_failed_state(load, fun, key, state)

    def _announce_failed_state(self, load: Load, fun: str, key: object, state: Load) -> None:
        parts = str(key).split("_|-")
        name = f"{parts[0]}.{parts[-1]}"
        if not _STATE_FUNCTION.fullmatch(name):  # The minion chose it, and it becomes a tag.
            return
        self._events.fire(name, state, Origin.MINION)
        error = {field: value for field, value in state.items() if field not in _MASTER_ONLY_FIELDS}
        error |= {field: load[field] for field in ("jid", "id")}
        # Like the retcode, it is repeated for each state, so it must be short.
        if isinstance(user := load.get("user"), str):
            error["user"] = user[:_MAX_USER_LENGTH]
        error |= {"fun": fun, "success": False, "return": f"Error: {name}"}
        self._events.fire(f"salt/job/{load['jid']}/sub/{load['id']}/error/{fun}", error)


def _return_event(load: Load, packed_return: bytes) -> BusEvent:
    tag, packed = f"salt/job/{load['jid']}/ret/{load['id']}", pack_with_return(load, packed_return)
    if "return" in load:
        return BusEvent(tag, dict(load), Origin.MASTER, packed)
    return PackedEvent(tag, packed, Origin.MASTER)


class _States:
    """What a return says about states."""

    def __init__(self, load: Load) -> None:
        self.counts: dict[str, int] = {}
        self.to_announce: list[tuple[str, object, Load]] = []
        for fun, states, retcode in _state_runs(load):
            failed = self._count(states)
            if retcode and fun in _ANNOUNCES_FAILED_STATES:
                room = _MAX_FAILED_STATE_EVENTS - len(self.to_announce)
                code = retcode if isinstance(retcode, int) else 1
                self.to_announce += [(fun, key, {**states[key], "retcode": code}) for key in failed[:room]]

    def _count(self, states: Load) -> list[str]:
        """Gives the keys of those that failed."""
        failed = []
        changed = unchanged = 0
        for key, state in states.items():
            if type(state) is dict and "result" in state:
                if state["result"] is False:
                    failed.append(key)
                elif state.get("changes"):
                    changed += 1
                else:
                    unchanged += 1
        for result, count in (("failed", len(failed)), ("changed", changed), ("unchanged", unchanged)):
            self.counts[result] = self.counts.get(result, 0) + count
        return failed


def _state_runs(load: Load) -> Iterator[tuple[str, Load, object]]:
    """The function, result and retcode of each `state.*` call. A multi-function job has them by name or in order."""
    fun, result, retcode = load.get("fun"), load["return"], load.get("retcode")
    calls = [(fun, result, retcode)]
    if isinstance(fun, list):
        names = enumerate(fun[:_MAX_FUNCTIONS])
        calls = [(name, _part(result, name, at), _part(retcode, name, at)) for at, name in names]
        if isinstance(result, dict):  # A name that is repeated still has one result.
            calls = list({call[0]: call for call in calls if isinstance(call[0], str)}.values())
    for name, states, code in calls:
        if isinstance(name, str) and name.startswith("state.") and isinstance(states, dict):
            yield name, states, code


def _part(whole: object, name: object, position: int) -> Any:
    if isinstance(whole, list):
        return whole[position] if position < len(whole) else None
    return whole.get(name) if isinstance(whole, dict) and isinstance(name, str) else None
