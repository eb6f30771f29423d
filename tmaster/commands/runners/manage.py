"""`manage.*`: which minions answer, and which are connected."""

import re
from typing import Any

from tmaster.access import JobRequest
from tmaster.access.functions import FunctionCall, Functions
from tmaster.errors import TmasterError
from tmaster.fleet.keys.directory import KeyDirectory
from tmaster.fleet.minions.presence import Presence
from tmaster.sansio.targeting import Target

from . import arguments

# The master's version where it has no Salt: the newest release whose minions tmaster is tested with.
SALT_RELEASE = "3008.4"

_PRESENT = ("present", "joined", "allowed", "alived", "reaped")
_VERSION = re.compile(r"v?(\d{1,9})(?:\.(\d{1,9}))?(?:\.(\d{1,9}))?(rc|a|b)?")


class ManageRunners:
    def __init__(self, keys: KeyDirectory, presence: Presence) -> None:
        self._keys = keys
        self._presence = presence

    def register(self, functions: Functions) -> None:
        for run in (self.status, self.up, self.down, self.versions, self.list_state, self.list_not_state):
            functions.add_runner(f"manage.{run.__name__}", run)
        for name in _PRESENT:
            functions.add_runner(f"manage.{name}", self.list_state)
            functions.add_runner(f"manage.not_{name}", self.list_not_state)

    async def status(
        self,
        call: FunctionCall,
        output: Any = True,  # It has no effect in Salt either, but holds the first position.
        tgt: Any = "*",
        tgt_type: Any = "glob",
        timeout: Any = None,
        gather_job_timeout: Any = None,
    ) -> dict[str, list[str]]:
        gathered = await call.gather(
            JobRequest(Target(tgt, tgt_type), "test.ping"),
            arguments.seconds("timeout", timeout),
            arguments.seconds("gather_job_timeout", gather_job_timeout),
        )
        return {"up": sorted(gathered.returns), "down": sorted(gathered.silent)}

    async def up(
        self,
        call: FunctionCall,
        tgt: Any = "*",
        tgt_type: Any = "glob",
        timeout: Any = None,
        gather_job_timeout: Any = None,
    ) -> list[str]:
        return (await self.status(call, False, tgt, tgt_type, timeout, gather_job_timeout))["up"]

    async def down(
        self,
        call: FunctionCall,
        removekeys: Any = False,
        tgt: Any = "*",
        tgt_type: Any = "glob",
        timeout: Any = None,
        gather_job_timeout: Any = None,
    ) -> list[str]:
        remove = arguments.flag("removekeys", removekeys)
        silent = (await self.status(call, False, tgt, tgt_type, timeout, gather_job_timeout))["down"]
        for minion in silent if remove else ():
            await self._keys.delete(minion)
        return silent

    async def versions(self, call: FunctionCall) -> dict[str, Any]:
        gathered = await call.gather(JobRequest(Target("*"), "test.version"))
        try:
            own = await call.runner("salt.cmd", "test.version")
        except TmasterError:
            own = SALT_RELEASE
        groups: dict[str, Any] = {}
        for minion in sorted({*gathered.minions, *gathered.returns}):
            answer = gathered.returns.get(minion, {})
            version = None if answer.get("retcode") else answer.get("return")
            release = _release(version)
            groups.setdefault(_standing(release, _release(own)), {})[minion] = version if release else False
        return groups | {"Master": own}

    def list_state(self, subset: Any = None, show_ip: Any = False) -> list[str] | dict[str, str | None]:
        connected = self._presence.connected()
        minions = sorted(set(arguments.names("subset", subset)) & set(connected) if subset else connected)
        if arguments.flag("show_ip", show_ip):
            return {minion: self._presence.address(minion) for minion in minions}
        return minions

    def list_not_state(self, subset: Any = None, show_ip: Any = False) -> list[str]:
        """A list whatever `show_ip` says, as in Salt: these minions have no address."""
        absent = set(self._keys.accepted()) - set(self._presence.connected())
        return sorted(absent.intersection(arguments.names("subset", subset)) if subset else absent)


def _release(version: object) -> tuple[int, ...]:
    found = _VERSION.match(version) if isinstance(version, str) else None
    return (*(int(number or 0) for number in found.groups()[:3]), not found[4]) if found else ()


def _standing(release: tuple[int, ...], own: tuple[int, ...]) -> str:
    if not release:
        return "Minion offline"
    if release == own:
        return "Up to date"
    return "Minion requires update" if release < own else "Minion newer than master"
