"""Runners and wheel functions that are not native: those of custom modules, and then Salt's."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tmaster.access.auth import Proof
from tmaster.access.functions import BadArguments, FunctionCall, Functions, Kind, UnknownFunction
from tmaster.content.pool import NoSuchFunction
from tmaster.content.pool.site import Site
from tmaster.worker.context import InvalidArguments


class CustomRunners:
    def __init__(self, site: Site, folders: Mapping[str, Sequence[str]], deadline: float) -> None:
        self._folders = folders
        self._site = site
        self._deadline = deadline

    def register(self, functions: Functions) -> None:
        functions.set_fallback(self)
        functions.add_runner("salt.cmd", self.execution_function)

    def replaces(self, kind: Kind, name: str) -> bool:
        """Sites patch a runner with a copy of its file. Elsewhere this costs the reactor a few failed opens."""
        module, _, function = name.partition(".")
        for folder in self._folders[kind]:
            with contextlib.suppress(OSError):
                return bool(re.search(rf"(?m)^def {function}_?\(".encode(), Path(folder, f"{module}.py").read_bytes()))
        return False

    async def run(self, call: FunctionCall, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return await self._run(call, call.kind, call.name, args, kwargs)

    async def execution_function(self, call: FunctionCall, /, fun: str, *args: Any, **kwargs: Any) -> Any:
        """On the master itself."""
        # Only Salt knows the pillar of its own master, and all of its grains.
        if "with_pillar" in kwargs or (str(fun).startswith("grains.") and not self._site.why_no_salt):
            return await self.run(call, [fun, *args], kwargs)
        return await self._run(call, "module", str(fun), args, kwargs)

    async def _run(
        self, call: FunctionCall, kind: str, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        trim = [keyword for keyword in kwargs if keyword in call.optional]
        order = {"kind": kind, "name": name, "args": args, "kwargs": dict(kwargs), "trim": trim, "by_operator": True}
        if kind != "module":
            order["job"] = {"jid": call.jid, "tag": call.tag, "user": call.operator.name}
        handlers = {
            "site.runner": lambda asked: call.runner(asked["fun"], *asked["args"], **asked["kwargs"]),
            "site.progress": lambda event: call.fire(str(event["suffix"]), dict(event["data"])),
        }
        try:
            for_minion = call.operator.proof is Proof.PEER
            outcome = await self._site.run(order, deadline=self._deadline, handlers=handlers, for_minion=for_minion)
        except NoSuchFunction as error:
            raise UnknownFunction(str(error)) from None
        except InvalidArguments as error:
            raise BadArguments(str(error)) from None
        call.retcode = outcome.retcode if isinstance(outcome.retcode, int) else 1
        return outcome.value
