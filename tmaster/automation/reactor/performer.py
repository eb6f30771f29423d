"""Carries out one action of a reaction, through the access gate."""

from typing import Any

from tmaster.access import JobRequest, Operations, Started
from tmaster.access.orders import EXTRAS
from tmaster.sansio.targeting.target import Target

from .actions import Action, BadReaction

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
        operator = operations.system_operator(OPERATOR)
        if action.kind == "local":
            await operations.publish(operations.system_operator(self._account), _order(action))
            return None
        if action.kind == "caller":
            return await operations.start_runner(operator, "salt.cmd", [action.fun, *action.args], action.kwargs)
        start = operations.start_runner if action.kind == "runner" else operations.start_wheel
        return await start(operator, action.fun, action.args, self._keywords(action))

    def _keywords(self, action: Action) -> dict[str, Any]:
        function = self._operations.functions.find("runner" if action.kind == "runner" else "wheel", action.fun)
        if action.name is not None and not action.args and function and "name" in function.signature.parameters:
            return {"name": action.name, **action.kwargs}
        return action.kwargs


def _order(action: Action) -> JobRequest:
    options = action.options
    expression = options.get("tgt")
    if expression is None:
        raise BadReaction("a local action needs a `tgt`")
    # YAML reads an id of digits as a number.
    expression = [str(one) for one in expression] if isinstance(expression, list) else str(expression)
    return JobRequest(
        Target(expression, options.get("tgt_type") or "glob", options.get("delimiter") or ":"),
        action.fun,
        [*action.args, *([{**action.kwargs, "__kwarg__": True}] if action.kwargs else [])],
        ret=str(options.get("ret") or ""),
        jid=str(options.get("jid") or ""),
        extras={name: options[name] for name in EXTRAS if name in options},
        nocache=bool(options.get("nocache")),
    )
