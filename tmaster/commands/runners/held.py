"""`held.*`: jobs that wait for minions that are away. Salt has no such runners."""

from typing import Any

from tmaster.access.functions import Functions
from tmaster.fleet.delivery.held import HeldJobs

from . import arguments


class HeldRunners:
    def __init__(self, held: HeldJobs) -> None:
        self._held = held

    def register(self, functions: Functions) -> None:
        functions.add_runner("held.list", self._held.list)
        functions.add_runner("held.cancel", self.cancel)

    async def cancel(self, jid: Any) -> bool:
        return await self._held.cancel(arguments.text("jid", jid))
