"""What happens to a return: it is stored, then fired, and only then acknowledged."""

import re
from collections.abc import Callable

from twisted.internet.defer import Deferred, succeed
from twisted.internet.interfaces import IReactorTime
from twisted.python.failure import Failure

from tmaster.fleet.events import EventBus, Origin, ReturnEvent, stamp_at
from tmaster.runtime.clock import wall_time
from tmaster.runtime.metrics import Metrics
from tmaster.sansio.returns import MASTER_ONLY_FIELDS, FailedState, Return

from .cache import JobCache

Interceptor = Callable[[str, str], bool]

_MAX_USER_LENGTH = 256
_STATE_FUNCTION = re.compile(r"\w{1,100}\.\w{1,100}")


class Returns:
    def __init__(self, cache: JobCache, events: EventBus, clock: IReactorTime, metrics: Metrics) -> None:
        self._cache = cache
        self._events = events
        self._clock = clock
        self._listeners: list[Callable[..., object]] = []
        self._interceptors: list[Interceptor] = []
        self._returns = metrics.counter("returns_total", "Returns from minions.", "outcome")
        self._states = metrics.counter("state_results_total", "Results of states in returns.", "result")

    def intercept(self, callback: Interceptor) -> None:
        """Called with the minion and the jid of every `_return`. After True it is neither stored nor fired."""
        self._interceptors.append(callback)

    def on_stored(self, listener: Callable[..., object]) -> None:
        """It gets each new `Return`, and `is_own_job`."""
        self._listeners.append(listener)

    def is_intercepted(self, minion: str, jid: str) -> bool:
        is_intercepted = False
        for callback in self._interceptors:
            is_intercepted |= callback(minion, jid)
        return is_intercepted

    def receive(self, returned: Return, syndic: str = "") -> Deferred[None]:
        """The caller has checked that the sender may return for that minion."""
        keep, is_own_job = returned.jid != "nocache", returned.jid == "req"
        if is_own_job:
            keep = not returned.fields.get("nocache")
            job = {"tgt": returned.minion, "tgt_type": "glob"}
            fields = {"arg": returned.fields.get("fun_args", [])} | returned.fields | job
            returned = returned._replace(jid=self._cache.new_jid(), fields=fields)
        stored = self._cache.save_return(returned, syndic) if keep else succeed(True)
        return stored.addBoth(self._announce, returned, keep, is_own_job or "schedule" in returned.fields)

    def _announce(self, is_new: bool | Failure, returned: Return, is_kept: bool, is_own_job: bool) -> None:
        if isinstance(is_new, Failure):
            self._returns.inc("not_stored")
            is_new.raiseException()
        if not is_new:
            self._returns.inc("repeated")
            return
        self._returns.inc("failed" if returned.has_failed else "succeeded")
        for listener in self._listeners if is_kept else ():
            listener(returned, is_own_job=is_own_job)
        self._events.relay(ReturnEvent(returned, stamp_at(wall_time(self._clock))))
        for result, count in returned.state_counts.items():
            self._states.inc(result, by=count)
        for state in returned.failed_states:
            self._announce_failed_state(returned, state)

    def _announce_failed_state(self, returned: Return, state: FailedState) -> None:
        parts = str(state.key).split("_|-")
        name = f"{parts[0]}.{parts[-1]}"
        if not _STATE_FUNCTION.fullmatch(name):  # The minion chose it, and it becomes a tag.
            return
        self._events.fire(name, state.result, Origin.MINION)
        error = {field: value for field, value in state.result.items() if field not in MASTER_ONLY_FIELDS}
        error |= {"jid": returned.jid, "id": returned.minion}
        # Like the retcode, it is repeated for each state, so it must be short.
        if isinstance(user := returned.fields.get("user"), str):
            error["user"] = user[:_MAX_USER_LENGTH]
        error |= {"fun": state.fun, "success": False, "return": f"Error: {name}"}
        self._events.fire(f"salt/job/{returned.jid}/sub/{returned.minion}/error/{state.fun}", error)
