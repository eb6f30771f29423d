"""The clear command `runs`, by which tmaster's own client starts rollouts, and follows and steers runs."""

from collections.abc import Awaitable, Callable
from typing import Any

from tmaster.access.operator import Operator, PresentedCredentials
from tmaster.automation.runs.control import RunControl, pace_of
from tmaster.errors import TmasterError
from tmaster.sansio.wire.fields import Load, optional, required

from .local import PublishRequest
from .table import LocalCommand, LocalCommands

Authenticate = Callable[[PresentedCredentials, str], Awaitable[Operator]]


def run_commands(control: RunControl, authenticate: Authenticate) -> LocalCommands:
    async def perform(operator: Operator, load: Load) -> Any:
        action = required(load, "action", str)
        if action == "start":
            order = PublishRequest.parse(required(load, "job", dict)).order
            return await control.roll_out(operator, order, pace_of(required(load, "pace", dict)))
        if action == "list":
            return await control.open_runs(operator)
        jid = required(load, "jid", str)
        if action == "show":
            return await control.show(operator, jid, with_result=load.get("with_result") is True)
        if action == "follow":
            return await control.follow(
                operator, jid, required(load, "position", int), optional(load, "seconds", int, 0)
            )
        return await control.steer(operator, action, jid)

    async def answer(address: str, load: Load) -> Load:
        try:
            return {"return": await perform(await authenticate(PresentedCredentials.from_load(load), address), load)}
        except (TmasterError, OSError) as error:
            return {"refusal": type(error).__name__, "message": str(error)}

    return [LocalCommand("runs", dict, answer)]
