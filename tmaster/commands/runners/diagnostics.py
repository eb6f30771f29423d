"""`test.*` and `error.error`, for trying out access rules, reactions and clients."""

from typing import Any

from twisted.internet.interfaces import IReactorTime
from twisted.internet.task import deferLater

from tmaster.access.functions import FunctionCall, Functions
from tmaster.errors import TmasterError

from . import arguments

_PLACEHOLDERS = {
    "us": "foo bar baz qux quux quuz corge grault garply waldo fred plugh xyzzy thud",
    "uk": "wibble wobble wubble flob",
}


class DiagnosticRunners:
    def __init__(self, clock: IReactorTime) -> None:
        self._clock = clock

    def register(self, functions: Functions) -> None:
        for run in (self.arg, self.raw_arg, self.metasyntactic, self.stdout_print, self.sleep, self.stream):
            functions.add_runner(f"test.{run.__name__}", run)
        functions.add_runner("error.error", error)

    def arg(self, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return self.raw_arg(*args, **{name: value for name, value in kwargs.items() if not name.startswith("__")})

    def raw_arg(self, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return {"args": list(args), "kwargs": kwargs}

    def metasyntactic(self, locality: Any = "us") -> list[str] | None:
        return _PLACEHOLDERS.get(arguments.text("locality", locality), "").split() or None

    def stdout_print(self, call: FunctionCall) -> str:
        """The master has no terminal, so what Salt's would print is a progress event."""
        call.fire("progress", {"message": "foo"})
        return "bar"

    async def sleep(self, s_time: Any = 10) -> bool:
        await deferLater(self._clock, arguments.seconds("s_time", s_time) or 0)
        return True

    async def stream(self, call: FunctionCall) -> bool:
        for percent in range(1, 100):
            call.fire("progress", {"message": f"Runner is {percent}% done"})
            await deferLater(self._clock, 0.1)
        return True


def error(name: Any = None, message: Any = "") -> dict[str, Any]:
    if name is not None:
        raise TmasterError(f"{arguments.text('name', name)}: {arguments.text('message', message)}")
    return {}
