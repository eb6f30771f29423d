"""A return, from the edge to the store and the bus.

Its value is packed once, or stays as the minion packed it: thousands may wait for the disk, and they take a fifth of
the room that way. So whatever the master wants to know about the value is read when the `Return` is made.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

from tmaster.errors import BadMessage

from .summaries import APPLYING, StateRun, state_run, verdict_word
from .verdict import retcode_of, verdict_of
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
    retcode: int  # As its verdict has it.
    state_counts: dict[str, int]  # How many failed, changed and were unchanged.
    failed_states: list[FailedState]  # Those for which Salt fires events.
    state_run: StateRun | None
    verdict: str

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
        counts, failed, run = _read_states(load) if isinstance(load["return"], (dict, list, str)) else ({}, [], None)
        retcode, is_plain = retcode_of(load), not isinstance(load["return"], (dict, list))
        verdict = (
            verdict_word(retcode, run) if is_plain or (run and isinstance(load["fun"], str)) else verdict_of(load).value
        )
        return cls(jid, minion, pack_return(load), fields, retcode, counts, failed, run, verdict)

    @property
    def has_failed(self) -> bool:
        return self.retcode != 0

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


def _read_states(load: Load) -> tuple[dict[str, int], list[FailedState], StateRun | None]:
    failed = changed = unchanged = 0
    announced: list[FailedState] = []
    last, has_states = None, False
    for fun, args, states, retcode in _state_runs(load):
        run = state_run(fun, args, states)
        last = run if fun in APPLYING else last
        if isinstance(states, dict):
            has_states, both = True, len(set(run.failed).union(run.changed))
            failed, changed, unchanged = (
                failed + len(run.failed),
                changed + both - len(run.failed),
                unchanged + len(run.keys) - both,
            )
            for place in run.failed if retcode and fun in _ANNOUNCES_FAILED_STATES else ():
                if len(announced) < _MAX_FAILED_STATES:
                    state = states[run.keys[place]] | {"retcode": retcode if type(retcode) is int else 1}
                    announced.append(FailedState(fun, run.keys[place], state))
    return {"failed": failed, "changed": changed, "unchanged": unchanged} if has_states else {}, announced, last


def _state_runs(load: Load) -> Iterator[tuple[str, object, object, object]]:
    """The function, arguments, result and retcode of each `state.*` call. Several come by name or in order."""
    fun, args, result, retcode = (
        load.get("fun"),
        load.get("fun_args", load.get("arg")),
        load["return"],
        load.get("retcode"),
    )
    calls = [(fun, args, result, retcode)]
    if isinstance(fun, list):
        names = enumerate(fun[:_MAX_FUNCTIONS])
        calls = [(name, *(_part(whole, name, at) for whole in (args, result, retcode))) for at, name in names]
        if isinstance(result, dict):  # A name that is repeated still has one result.
            calls = list({call[0]: call for call in calls if isinstance(call[0], str)}.values())
    for name, *rest in calls:
        if isinstance(name, str) and name.startswith("state."):
            yield name, *rest


def _part(whole: object, name: object, position: int) -> Any:
    if isinstance(whole, list):
        return whole[position] if position < len(whole) else None
    return whole.get(name) if isinstance(whole, dict) and isinstance(name, str) else None
