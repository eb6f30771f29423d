"""Keeps the known addresses over a restart, after which a ZeroMQ minion may begin with a large return."""

import math

from twisted.application.service import Service
from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from tmaster.errors import StorageError
from tmaster.runtime.clock import wall_time
from tmaster.runtime.threads import Threads
from tmaster.sansio.wire.addresses import KnownAddresses
from tmaster.storage.files.addresses import AddressFile

CHECK_SECONDS = 5
REFRESH_SECONDS = 3600  # With no new address, only the times change.


class AddressKeeper(Service):
    name = "addresses"
    _log = Logger()

    def __init__(self, addresses: KnownAddresses, file: AddressFile, clock: IReactorTime, disk: Threads) -> None:
        self._addresses = addresses
        self._file = file
        self._clock = clock
        self._disk = disk
        self._saved_at = -math.inf

    def startService(self) -> None:
        super().startService()
        self._saved_at = self._clock.seconds()
        try:
            self._addresses.restore(self._file.load(), wall_time(self._clock))
        except StorageError as error:
            self._log.error("every address is a stranger's until a minion speaks from it: {why}", why=str(error))

    async def check(self, now: float) -> None:
        if self._addresses.has_news or now - self._saved_at >= REFRESH_SECONDS:
            self._saved_at = -math.inf  # So that a failed write is tried again.
            await self._disk.run(self._file.save, self._addresses.snapshot(wall_time(self._clock)))
            self._saved_at = now

    async def stopService(self) -> None:
        super().stopService()
        try:
            await self.check(self._clock.seconds())
        except OSError as error:
            self._log.error("cannot store the known addresses: {why}", why=str(error))
