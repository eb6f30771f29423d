"""`event.send`."""

from typing import Any

from tmaster.access.functions import BadArguments, Functions
from tmaster.fleet.events import EventBus, Origin

from . import arguments


class EventRunners:
    def __init__(self, events: EventBus) -> None:
        self._events = events

    def register(self, functions: Functions) -> None:
        functions.add_runner("event.send", self.send)

    def send(self, tag: Any, data: Any = None) -> bool:
        tag = arguments.text("tag", tag)
        if not tag or "\n" in tag:  # On the event socket, line feeds end the tag.
            raise BadArguments("Argument 'tag': expected one line of text.")
        self._events.fire(tag, arguments.mapping("data", data), Origin.TOOL)
        return True
