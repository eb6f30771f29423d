"""One batch: a window of minions that moves over the target. No I/O; the time is an argument."""

from dataclasses import dataclass, fields
from typing import Any

from tmaster.errors import BadMessage
from tmaster.sansio.wire.fields import Load, optional, required
from tmaster.sansio.wire.names import is_minion_id


@dataclass
class StoredBatch:
    """The fields are those of Salt's `.batch.p`, which `salt-run batch.*` reads."""

    jid: str
    fun: str | list[str]
    arg: list[Any]
    kwargs: Load
    tgt: Any
    tgt_type: str
    ret: str
    user: str
    all_minions: list[str]
    pending: list[str]
    active: dict[str, float]  # When each was sent the job.
    done: dict[str, Any]
    failed: dict[str, str]
    wait: list[float]  # When each slot that `batch_wait` keeps shut opens.
    batch_size: int
    batch_wait: float
    failhard: bool
    timeout: float
    gather_job_timeout: float
    created: float
    last_progress: float
    halted: bool
    halted_reason: str | None

    @classmethod
    def parse(cls, jid: str, state: Load) -> "StoredBatch":
        active = optional(state, "active", dict, {})
        return cls(
            jid=jid,
            fun=state["fun"] if isinstance(state.get("fun"), list) else required(state, "fun", str),
            arg=optional(state, "arg", list, []),
            kwargs=optional(state, "kwargs", dict, {}),
            tgt=state.get("tgt"),
            tgt_type=optional(state, "tgt_type", str, "glob"),
            ret=optional(state, "ret", str, ""),
            user=optional(state, "user", str, "root"),
            all_minions=_ids(required(state, "all_minions", list)),
            pending=_ids(required(state, "pending", list)),
            active={minion: _seconds(active[minion], 0) for minion in _ids(list(active))},
            done=optional(state, "done", dict, {}),
            failed=optional(state, "failed", dict, {}),
            wait=[_seconds(moment, 0) for moment in optional(state, "wait", list, [])],
            batch_size=max(required(state, "batch_size", int), 1),
            batch_wait=_seconds(state.get("batch_wait"), 0),
            failhard=bool(state.get("failhard")),
            timeout=_seconds(state.get("timeout"), 60),
            gather_job_timeout=_seconds(state.get("gather_job_timeout"), 10),
            created=_seconds(state.get("created"), 0),
            last_progress=_seconds(state.get("last_progress"), 0),
            halted=bool(state.get("halted")),
            halted_reason=optional(state, "halted_reason", str, None),
        )

    def to_stored(self) -> Load:
        """A copy that a thread may read while the batch moves on."""
        state = {field.name: getattr(self, field.name) for field in fields(self)}
        copies = {name: value.copy() for name, value in state.items() if isinstance(value, list | dict)}
        return state | copies | {"driver": "master"}

    @property
    def is_over(self) -> bool:
        return self.halted or not (self.pending or self.active)

    @property
    def patience(self) -> float:
        return self.timeout + self.gather_job_timeout

    def record_return(self, minion: str, retcode: object, now: float) -> bool:
        if minion not in self.active:
            return False
        self._free_slot(minion, now)
        self.done[minion] = {"ret": None, "retcode": retcode}  # The return itself is in the job cache.
        codes = retcode.values() if isinstance(retcode, dict) else retcode if isinstance(retcode, list) else [retcode]
        if self.failhard and any(codes):
            self.halt("failhard")
        return True

    def give_up_on_overdue(self, now: float) -> bool:
        overdue = [minion for minion, sent in self.active.items() if now >= sent + self.patience]
        for minion in overdue:
            self._free_slot(minion, now)
            self.failed[minion] = "timeout"
        return bool(overdue)

    def free_slots(self, now: float) -> int:
        self.wait = [moment for moment in self.wait if moment > now]
        return 0 if self.halted else max(self.batch_size - len(self.active) - len(self.wait), 0)

    def begin(self, minions: list[str], now: float) -> None:
        self.active |= dict.fromkeys(minions, now)
        self.pending = [minion for minion in self.pending if minion not in self.active]

    def put_back(self, minions: list[str]) -> None:
        self.pending[:0] = [minion for minion in minions if self.active.pop(minion, None) is not None]

    def halt(self, reason: str) -> None:
        if not self.halted:
            self.halted, self.halted_reason = True, reason

    def next_deadline(self) -> float:
        return min([*self.wait, *(sent + self.patience for sent in self.active.values())], default=float("inf"))

    def progress_event(self) -> Load:
        counts = {"total": len(self.all_minions), "active": len(self.active), "pending": len(self.pending)}
        return self._event() | counts | {"iter": None, "last_progress": self.last_progress}

    def last_event(self, now: float) -> Load:
        data = self._event() | {"duration": now - self.created}
        if not self.halted:
            return data | {"total_minions": len(self.all_minions)}
        abandoned = {"abandoned_active": sorted(self.active), "abandoned_pending": list(self.pending)}
        return data | abandoned | {"reason": self.halted_reason}

    def _event(self) -> Load:
        names = {"jid": self.jid, "fun": self.fun, "tgt": self.tgt, "tgt_type": self.tgt_type, "user": self.user}
        return names | {"completed": len(self.done), "failed": len(self.failed)}

    def _free_slot(self, minion: str, now: float) -> None:
        del self.active[minion]
        if self.batch_wait:
            self.wait.append(now + self.batch_wait)


def _ids(values: list[Any]) -> list[str]:
    if not all(map(is_minion_id, values)):
        raise BadMessage("a batch names something that is no minion id")
    return values


def _seconds(value: object, default: float) -> float:
    if value is None:
        return default
    if not isinstance(value, int | float) or not 0 <= value < float("inf"):
        raise BadMessage("a batch has a time that is no number of seconds")
    return value
