"""Runners as code in a worker process calls them: from a template, an engine or a custom module."""

from collections.abc import Mapping
from typing import Any

from tmaster.errors import TmasterError
from tmaster.fleet.events import EventBus

from . import Operations
from .functions import FunctionCall, check_name
from .operator import Operator, system_operator


class WorkerCalls:
    def __init__(self, operations: Operations, events: EventBus, operator: Operator | None = None) -> None:
        self._operations = operations
        self._events = events
        self._operator = operator or system_operator("template")

    def has_runner(self, name: str) -> bool:
        return self._operations.functions.find("runner", name) is not None

    async def run_for_module(self, asked: Mapping[str, Any]) -> Any:
        outcome = await self._operations.run_runner(
            system_operator("Site"), asked["fun"], asked["args"], asked["kwargs"]
        )
        if not outcome.success and isinstance(outcome.value, str):
            raise TmasterError(outcome.value)
        return outcome.value

    async def run_for_template(self, asked: Mapping[str, Any]) -> Any:
        """With no job of its own: a fleet's refresh would fill the job cache, and with parts of pillars."""
        name, operator = check_name(asked["fun"]), self._operator
        call = FunctionCall("runner", name, operator, "", self._operations, self._events, asked["optional"])
        return await self._operations.functions.invoke(call, asked["arg"], asked["kwarg"])
