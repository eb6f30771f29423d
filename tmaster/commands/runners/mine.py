"""`mine.*`."""

from typing import Any

from tmaster.access.functions import FunctionCall, Functions
from tmaster.fleet.minions.mine import Mine
from tmaster.sansio.targeting import Target
from tmaster.sansio.wire.codec import unpack

from . import arguments
from .execute import execute


class MineRunners:
    def __init__(self, mine: Mine, master_id: str) -> None:
        self._mine = mine
        self._master_id = master_id

    def register(self, functions: Functions) -> None:
        functions.add_runner("mine.get", self.get)
        functions.add_runner("mine.update", self.update)

    async def get(self, tgt: Any, fun: Any, tgt_type: Any = "glob") -> dict[str, Any]:
        """As in Salt, the master reads under its own id, so `mine_get` and `allow_tgt` bind it too."""
        wanted = list(dict.fromkeys(arguments.names("fun", fun)))
        answer: dict[str, Any] = unpack(
            await self._mine.get(self._master_id, Target(tgt, tgt_type), wanted, by_function=True)
        )
        return answer if isinstance(fun, list) or len(wanted) != 1 else answer.get(wanted[0], {})

    async def update(
        self, call: FunctionCall, tgt: Any, tgt_type: Any = "glob", clear: Any = False, mine_functions: Any = None
    ) -> dict[str, Any]:
        given = {"clear": arguments.flag("clear", clear), "mine_functions": mine_functions}
        kwarg = {name: value for name, value in given.items() if value}
        return await execute(call, tgt, "mine.update", tgt_type=tgt_type, kwarg=kwarg)
