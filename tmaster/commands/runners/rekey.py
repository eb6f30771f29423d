"""`rekey.*`: replaces the master's key pair across the fleet. Salt has no such runners."""

import os
from collections.abc import Awaitable, Callable
from typing import Any

from tmaster.access.functions import FunctionCall, Functions
from tmaster.config.model import Config
from tmaster.errors import Conflict
from tmaster.fleet.keys.directory import KeyDirectory
from tmaster.fleet.keys.succession import Succession
from tmaster.runtime.threads import Threads
from tmaster.runtime.turns import Turns
from tmaster.sansio.crypto.fingerprints import fingerprint
from tmaster.storage.files.master_keys import MasterKeys

from . import arguments
from .rekey_moves import Move

Status = dict[str, Any]


class RekeyRunners:
    """Each gives the status."""

    def __init__(
        self,
        config: Config,
        succession: Succession,
        keys: KeyDirectory,
        rotate: Callable[[], Awaitable[object]],
        disk: Threads,
    ) -> None:
        self._config = config
        self._succession = succession
        self._keys = keys
        self._rotate = rotate
        self._disk = disk
        self._left: dict[str, str] = {}
        self._turn = Turns(1)

    def register(self, functions: Functions) -> None:
        for name in ("status", "begin", "move", "finish", "abandon"):
            functions.add_runner(f"rekey.{name}", getattr(self, name))

    def status(self) -> Status:
        succession, hash_type = self._succession, self._config.process.hash_type
        status: Status = {"fingerprint": fingerprint(succession.current.public_pem, hash_type), "next": None}
        if succession.next:
            accepted = sorted(self._keys.accepted())
            status |= {
                "next": fingerprint(succession.next.public_pem, hash_type),
                "next_file": str(succession.files.public_file),
                "old": [minion for minion in accepted if succession.has_arrived(minion, at_new=False)],
                "moving": [minion for minion in accepted if minion in succession.standing.moving],
                "new": [minion for minion in accepted if succession.has_arrived(minion, at_new=True)],
                "left": self._left,
            }
        return status

    async def begin(self) -> Status:
        if self._config.cluster.database:
            raise Conflict("a cluster cannot be rekeyed; `tmaster store export` makes a single master of it")
        if self._config.keys.master_sign_pubkey and self._config.keys.master_use_pubkey_signature:
            raise Conflict("with master_use_pubkey_signature, the master cannot sign a new key; turn that off first")
        await self._succession.begin()
        return self.status()

    async def move(self, call: FunctionCall, minions: Any = None, restart: Any = None) -> Status:
        """Moves all that are left, or those of them that are named. `restart` is the command for pinned minions."""
        named = set(self._keys.accepted() if minions is None else arguments.names("minions", minions))
        if unknown := sorted(named - self._keys.accepted()):
            raise Conflict(f"{unknown[0]!r:.100} has no accepted key")
        async with self._turn:
            await self._move(call, named.intersection(self._owing(to_new=True)), restart, to_new=True)
        return self.status()

    async def finish(self, anyway: Any = False) -> Status:
        async with self._turn:
            if (owing := self._owing(to_new=True)) and not arguments.flag("anyway", anyway):
                some = ", ".join(owing[:5])
                raise Conflict(f"{len(owing)} of the minions would be shut out, such as {some}; move or delete them")
            await self._end(with_new=True)
        await self._rotate()
        return self.status()

    async def abandon(self, call: FunctionCall, restart: Any = None, anyway: Any = False) -> Status:
        """Moves minions back. The new key is dropped once none may trust it."""
        async with self._turn:
            await self._move(call, set(self._owing(to_new=False)), restart, to_new=False)
            if not self._owing(to_new=False) or arguments.flag("anyway", anyway):
                await self._end(with_new=False)
        return self.status()

    def _next(self) -> MasterKeys:
        if self._succession.next is None:
            raise Conflict("no rekey is under way")
        return self._succession.next

    def _owing(self, *, to_new: bool) -> list[str]:
        self._next()
        return sorted(each for each in self._keys.accepted() if not self._succession.has_arrived(each, at_new=to_new))

    async def _move(self, call: FunctionCall, minions: set[str], restart: Any, *, to_new: bool) -> None:
        pem = (self._next() if to_new else self._succession.current).public_pem
        move = Move(self._succession, call.gather, pem, arguments.maybe_text("restart", restart), to_new=to_new)
        syndics = minions.intersection(await self._disk.run(self._syndics))
        await move.run(minions - syndics)
        self._left = move.left | dict.fromkeys(syndics, "it is a syndic, whose two copies of the key you must replace")

    def _syndics(self) -> list[str]:
        folder = self._config.process.cachedir / "syndics"
        return os.listdir(folder) if folder.is_dir() else []

    async def _end(self, *, with_new: bool) -> None:
        await self._succession.end(with_new=with_new)
        self._left = {}
