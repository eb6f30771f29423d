"""A job, as it is published."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

PARENT = "parent_jid"  # In the `metadata` of a job that a run has started.


@dataclass(frozen=True, slots=True)
class Job:
    jid: str
    fun: str | list[str]
    arg: list[Any]
    tgt: str | list[str]
    tgt_type: str
    user: str
    ret: str = ""
    # What minions get beside the above: delimiter, metadata, ret_config, to, auth_list, id and so on.
    extras: Mapping[str, Any] = field(default_factory=dict)

    def to_wire(self) -> dict[str, Any]:
        return {
            **self.extras,
            "fun": self.fun,
            "arg": self.arg,
            "tgt": self.tgt,
            "tgt_type": self.tgt_type,
            "jid": self.jid,
            "ret": self.ret,
            "user": self.user,
        }

    @classmethod
    def from_wire(cls, load: Mapping[str, Any]) -> "Job":
        """The inverse of `to_wire`, for loads that a master wrote."""
        extras = dict(load)
        own = {name: extras.pop(name) for name in ("jid", "fun", "arg", "tgt", "tgt_type", "user", "ret")}
        return cls(**own, extras=extras)
