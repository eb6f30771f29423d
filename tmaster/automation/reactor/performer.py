"""Carries out one action of a reaction, through the access check."""

from tmaster.access import Operations, Started
from tmaster.access.functions import Kind
from tmaster.access.low import job_request

from .actions import STATE_FIELDS, Action

# Events with this user cause no reaction, which keeps a runner from setting itself off.
OPERATOR = "Reactor"


class Performer:
    """Jobs go out under the master's `account`, as in Salt, so that their returns can cause further reactions."""

    def __init__(self, operations: Operations, account: str) -> None:
        self._operations = operations
        self._account = account

    async def perform(self, action: Action) -> Started | None:
        """Returns once a job is published, or a function has started."""
        operations = self._operations
        if action.kind == "local":
            request = job_request(action.fields | {"fun": action.fun, "arg": action.args, "kwarg": action.kwargs})
            await operations.publish(operations.system_operator(self._account), request)
            return None
        kind: Kind = "wheel" if action.kind == "wheel" else "runner"
        fun, args = ("salt.cmd", [action.fun, *action.args]) if action.kind == "caller" else (action.fun, action.args)
        operator, optional = operations.system_operator(OPERATOR), STATE_FIELDS if action.is_loose else ()
        return operations.start_function(kind, operator, fun, args, action.kwargs, optional=optional)
