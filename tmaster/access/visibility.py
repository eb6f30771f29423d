"""What an operator may look at. The rule: no more than it could learn by a call that its ACL allows."""

from collections.abc import Mapping, Set
from typing import Any

from tmaster.access.auth import Operator
from tmaster.access.functions import Kind
from tmaster.fleet.events import BusEvent, Origin
from tmaster.sansio.acl import ANY_TARGET, Invocation

MAX_FOLLOWED_JOBS = 10_000

_JOB_TAGS = ("salt/job/", "salt/run/", "salt/wheel/", "salt/batch/")
_PRESENCE_LISTS = ("present", "new", "lost")


def is_own(operator: Operator, user: object) -> bool:
    """Whether a job with this `user` is the operator's."""
    return user in (operator.name, f"sudo_{operator.name}")


class View:
    """It holds the ACL's targets as they resolved when it was made. A long stream should `Operations.view` anew."""

    def __init__(self, operator: Operator, members: Mapping[str, Set[str]], earlier: "View | None" = None) -> None:
        self.operator = operator
        self.members = members
        self._own_jids: dict[str, None] = earlier._own_jids if earlier else {}
        self.sees_keys = self.may_call("wheel", "key.list_all")
        self.sees_fingerprints = self.sees_keys and self.may_call("wheel", "key.finger")
        self.sees_all_jobs = self.may_call("runner", "jobs.list_job")
        self.sees_all_events = self.may_call("runner", "state.event")
        self.sees_all_minions = ANY_TARGET in operator.rights.targets() or self.sees_keys
        self.sees_load = self.sees_all_minions or self.may_call("runner", "master.status")  # It counts the whole fleet.

    def may_call(self, kind: Kind, fun: str) -> bool:
        return self.operator.rights.allows_function(kind, Invocation(fun))

    def may_run(self, fun: str, minion: str) -> bool:
        """With any arguments."""
        targets = self.operator.rights.targets_for(Invocation(fun))
        return ANY_TARGET in targets or any(minion in self.members[target] for target in targets)

    def sees_minion(self, minion: str) -> bool:
        """Its id, and whether it is connected."""
        return self.sees_all_minions or any(minion in members for members in self.members.values())

    def sees_grains(self, minion: str) -> bool:
        return self.may_run("grains.items", minion) or self.may_call("runner", "cache.grains")

    def sees_states(self, minion: str) -> bool:
        """How its last state runs went."""
        return self.sees_all_jobs or self.may_run("state.apply", minion) or self.may_run("state.highstate", minion)

    def sees_job(self, user: object) -> bool:
        """A job with its arguments and returns, by the `user` who started it."""
        return self.sees_all_jobs or is_own(self.operator, user)

    def event(self, event: BusEvent) -> dict[str, Any] | None:
        """The data to show, or None. Pass every event, in order."""
        if self.sees_all_events:
            return event.data
        if event.tag.startswith("salt/presence/") and event.origin is not Origin.MINION:
            return self._presence(event.data)
        return event.data if self._sees_event(event) else None

    def _sees_event(self, event: BusEvent) -> bool:
        tag, minion = event.tag, event.data.get("id")
        if tag.startswith(_JOB_TAGS):
            return self.sees_all_jobs or self._is_own(event)
        if tag in ("salt/auth", "salt/key"):
            return self.sees_keys
        if tag.startswith("minion/refresh/"):
            return self.sees_minion(tag.removeprefix("minion/refresh/"))
        if not isinstance(minion, str):
            return False
        if tag in (f"salt/minion/{minion}/start", "minion_start"):
            return self.sees_grains(minion) if "grains" in event.data else self.sees_minion(minion)
        # A minion's own events can hold anything that is on it.
        is_own = event.data.get("cmd") == "_minion_event" or tag.startswith(f"salt/beacon/{minion}/")
        return is_own and self.may_run("cmd.run", minion)

    def _is_own(self, event: BusEvent) -> bool:
        """Progress events and returns through a syndic name no user, so a job is known by its `new` event."""
        jid, _, suffix = event.tag.split("/", 2)[2].partition("/")
        is_named = self.sees_job(event.data.get("user"))
        if suffix == "new" and event.origin is not Origin.MINION:
            self._own_jids.pop(jid, None)  # A user can choose a jid that the master later gives to another's job.
            if is_named:
                self._own_jids[jid] = None
            if len(self._own_jids) > MAX_FOLLOWED_JOBS:
                del self._own_jids[next(iter(self._own_jids))]
        return is_named or jid in self._own_jids

    def _presence(self, data: dict[str, Any]) -> dict[str, Any]:
        lists = {name: data[name] for name in _PRESENCE_LISTS if isinstance(data.get(name), list)}
        return data | {name: [id for id in ids if self.sees_minion(str(id))] for name, ids in lists.items()}
