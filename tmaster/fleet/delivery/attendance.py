"""Remembers who is connected, so that the next start knows whom to expect."""

from twisted.application.service import Service

from tmaster.fleet.keys.directory import KeyDirectory
from tmaster.fleet.minions.presence import Presence
from tmaster.runtime.tasks import Tasks
from tmaster.runtime.threads import Threads
from tmaster.runtime.turns import Turns
from tmaster.storage.files.attendance import AttendanceFile

from .latecomers import Latecomers

SAVE_SECONDS = 2


class Attendance(Service):
    """It starts before anything publishes, and must stop before the ports close."""

    name = "attendance"

    def __init__(
        self,
        file: AttendanceFile,
        keys: KeyDirectory,
        presence: Presence,
        latecomers: Latecomers,
        disk: Threads,
        tasks: Tasks,
    ) -> None:
        self._file = file
        self._keys = keys
        self._presence = presence
        self._latecomers = latecomers
        self._disk = disk
        self._tasks = tasks
        self._saved: set[str] = set()
        self._saving = Turns(1)
        self._is_closed = False

    def startService(self) -> None:
        super().startService()
        self._saved = self._file.load()
        self._latecomers.expect(self._saved & self._keys.accepted())

    async def save(self, now: float) -> None:
        """Also from time to time, for the start after a crash."""
        present = {*self._presence.connected(), *self._latecomers.expected}
        if not self._is_closed and present != self._saved:
            await self._saving.run(self._disk.run, self._file.save, present)
            self._saved = present

    async def close(self) -> None:
        saving = self._tasks.spawn("attendance", self.save(0))
        self._is_closed = True
        await saving
