"""A return, from the edge to the store and the bus.

Its value is packed once, or stays as the minion packed it: thousands may wait for the disk, and they take a fifth of
the room that way. So whatever the master wants to know about the value is read when the `Return` is made.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

from tmaster.errors import BadMessage

from .verdict import retcode_of
from .wire.codec import pack
from .wire.fields import Load, optional, unambiguous
from .wire.loads import pack_return
from .wire.names import is_jid

# `salt` takes the first as more minions to wait for, and the second as the master's refusal of the job.
MASTER_ONLY_FIELDS = ("minions", "error")
_NOT_PASSED_ON = ("jid", "id", "resource_id", "return", *MASTER_ONLY_FIELDS)
_ANNOUNCES_FAILED_STATES = ("state.highstate", "state.sls")  # Salt leaves out `state.apply`.
_MAX_FAILED_STATES = 1000
_MAX_FUNCTIONS = 1000


class FailedState(NamedTuple):
    fun: str
    key: object
    result: Load  # With the retcode of its run.


class Return(NamedTuple):
    jid: str  # Or "req", from `salt-call` or a minion's schedule, or "nocache".
    minion: str
    packed_value: bytes
    fields: Load  # The rest of its event, unchecked: `fun`, `retcode`, `out` and so on.
    has_failed: bool
    state_counts: dict[str, int]  # How many failed, changed and were unchanged.
    failed_states: list[FailedState]  # Those for which Salt fires events.

    @classmethod
    def parse(cls, load: Load) -> Self:
        """The load of a `_return`. `minion` is empty, unless it is for a resource of the sender's."""
        return cls.of(check_return(load)["jid"], optional(load, "resource_id", str, ""), load)

    @classmethod
    def of(cls, jid: str, minion: str, load: Load) -> Self:
        fields = load.copy()
        for name in _NOT_PASSED_ON:
            if name in fields:
                del fields[name]
        counts, failed = _read_states(load) if isinstance(load["return"], (dict, list)) else ({}, [])
        return cls(jid, minion, pack_return(load), fields, bool(retcode_of(load)), counts, failed)

    def by(self, minion: str) -> "Return":
        return Return(self.jid, minion, *self[2:])

    def event(self, **more: object) -> Load:
        """The data of its event, without `return`."""
        return {**self.fields, "jid": self.jid, "id": self.minion, **more}

    def packed_with(self, fields: Load) -> bytes:
        """A map of those fields and `return`."""
        return pack({**fields, "return": None})[:-1] + self.packed_value


def check_return(load: Load) -> Load:
    if not is_jid(load.get("jid")):
        raise BadMessage("a return's jid is malformed")
    if "return" not in load:
        raise BadMessage("a return has no field 'return'")
    return unambiguous(load)


def _read_states(load: Load) -> tuple[dict[str, int], list[FailedState]]:
    failed = changed = unchanged = 0
    announced: list[FailedState] = []
    runs = list(_state_runs(load))
    for fun, states, retcode in runs:
        for key, state in states.items():
            if type(state) is not dict or "result" not in state:
                continue
            if state["result"] is False:
                failed += 1
                if retcode and fun in _ANNOUNCES_FAILED_STATES and len(announced) < _MAX_FAILED_STATES:
                    announced.append(FailedState(fun, key, state | {"retcode": retcode if type(retcode) is int else 1}))
            elif state.get("changes"):
                changed += 1
            else:
                unchanged += 1
    return {"failed": failed, "changed": changed, "unchanged": unchanged} if runs else {}, announced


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
