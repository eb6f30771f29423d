"""`cache.store`, `fetch`, `list` and `flush`, where Salt's cache is `localfs`."""

import os
from pathlib import Path
from typing import Any

from tmaster.access.functions import BadArguments, Functions
from tmaster.fleet.minions.data import MinionData
from tmaster.runtime.threads import Threads
from tmaster.storage.files.banks import FileBanks

from . import arguments

_MINION_BANKS = ("minions", "grains", "pillar", "mine")


class BankRunners:
    def __init__(self, cachedir: Path, data: MinionData, threads: Threads) -> None:
        self._cachedir = cachedir
        self._banks = FileBanks(cachedir)
        self._data = data
        self._threads = threads

    def register(self, functions: Functions) -> None:
        functions.add_runner("cache.store", self.store)
        functions.add_runner("cache.fetch", self.fetch, secret=True)  # One bank holds pillars.
        functions.add_runner("cache.list", self.keys)
        functions.add_runner("cache.flush", self.flush)

    async def store(self, bank: Any, key: Any, data: Any, cachedir: Any = None) -> None:
        bank = self._bank(bank, cachedir)
        await self._threads.run(self._banks.store, bank, arguments.text("key", key), data)
        self._changed(bank)

    async def fetch(self, bank: Any, key: Any, cachedir: Any = None) -> Any:
        return await self._threads.run(self._banks.fetch, self._bank(bank, cachedir), arguments.text("key", key))

    async def keys(self, bank: Any, cachedir: Any = None) -> list[str]:
        return await self._threads.run(self._banks.keys, self._bank(bank, cachedir))

    async def flush(self, bank: Any, key: Any = None, cachedir: Any = None) -> bool:
        bank = self._bank(bank, cachedir)
        was_there = await self._threads.run(self._banks.flush, bank, arguments.maybe_text("key", key))
        self._changed(bank)
        return was_there

    def _bank(self, bank: Any, cachedir: Any) -> str:
        folder = Path(os.path.abspath(arguments.maybe_text("cachedir", cachedir) or self._cachedir))
        if not folder.is_relative_to(self._cachedir):
            raise BadArguments(f"Argument 'cachedir': expected a folder within {self._cachedir}.")
        # As in Salt, a bank that begins with a slash still lies in the cache.
        return str(folder.relative_to(self._cachedir) / arguments.text("bank", bank).lstrip("/"))

    def _changed(self, bank: str) -> None:
        if bank.partition("/")[0] in _MINION_BANKS:
            self._data.stored_elsewhere(None)
