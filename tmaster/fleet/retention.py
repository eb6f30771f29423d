"""What is old enough to delete, whatever the wall clock does.

Jobs and pending keys are stamped with the wall clock, and deleted by age. Judged by the wall clock alone, all would be
old after a jump forward. So age is counted in the time that the master has seen pass, its uptime over all runs:

- The *offset* is the wall clock less the uptime. It changes at a jump, and at a start, since nobody can tell a wrong
  clock from time spent down.
- A stamp is `seconds` old if it is so under every offset that was in force during the last `seconds` of uptime.

So nothing goes early, and a jump that stays is believed once everything from before it is truly old.
"""

import contextlib
import json
from collections.abc import Callable
from pathlib import Path

from twisted.application.service import Service
from twisted.internet.interfaces import IReactorTime

from tmaster.runtime.clock import wall_time
from tmaster.runtime.threads import Threads
from tmaster.storage.files.disk import make_folder, write_atomically

OBSERVE_SECONDS = 1
SAVE_SECONDS = 600  # After a crash, the time since counts as spent down.
LONGEST_GAP_SECONDS = 30  # Between two observations. A longer one may be a jump of an application's own reactor.
MAX_OFFSETS = 100

Cutoff = Callable[[float], float]


class Retention(Service):
    """`last_written` stands in for a missing file: when the store was last written to, or None for a new store."""

    name = "retention"

    def __init__(
        self, clock: IReactorTime, file: Path, last_written: Callable[[], float | None], disk: Threads
    ) -> None:
        self._clock = clock
        self._file = file
        self._last_written = last_written
        self._disk = disk
        self._uptime = 0.0
        self._observed_at = clock.seconds()
        self._offset = wall_time(clock)
        self._earlier: list[tuple[float, float]] = []  # Each offset, after the uptime at which it ended.

    def startService(self) -> None:
        super().startService()
        self._observed_at = self._clock.seconds()
        try:
            uptime, offset, earlier = json.loads(self._file.read_bytes())
            self._earlier = [(float(ended), float(former)) for ended, former in earlier]
            self._uptime, self._offset = float(uptime), float(offset)
        except (OSError, ValueError, TypeError):
            self._offset = self._last_written() or wall_time(self._clock)
        self.observe(self._observed_at)
        with contextlib.suppress(OSError):  # A full disk is reported by the next `save`.
            self._write(self._packed())

    async def stopService(self) -> None:
        super().stopService()
        with contextlib.suppress(OSError):  # It costs only a later expiry.
            await self.save(self._clock.seconds())

    def cutoff(self, seconds: float) -> float:
        """The wall time before which a stamp is surely that old."""
        self.observe(self._clock.seconds())
        since = self._uptime - seconds
        return since + min([self._offset, *(offset for ended, offset in self._earlier if ended > since)])

    def is_clock_sure(self, seconds: float) -> bool:
        """Whether going by the wall clock would delete nothing more than a tenth of that age too early."""
        return wall_time(self._clock) - seconds - self.cutoff(seconds) <= seconds / 10

    def observe(self, now: float) -> None:
        passed, self._observed_at = now - self._observed_at, now
        if 0 <= passed <= LONGEST_GAP_SECONDS:
            self._uptime += passed
        offset = wall_time(self._clock) - self._uptime
        if offset >= self._offset + OBSERVE_SECONDS:
            self._earlier.append((self._uptime, self._offset))
            if len(self._earlier) > MAX_OFFSETS:
                (_, oldest), (ended, following) = self._earlier[:2]
                self._earlier[:2] = [(ended, min(oldest, following))]
        self._offset = offset

    async def save(self, now: float) -> None:
        self.observe(now)
        await self._disk.run(self._write, self._packed())

    def _packed(self) -> bytes:
        return json.dumps([self._uptime, self._offset, self._earlier]).encode()

    def _write(self, packed: bytes) -> None:
        make_folder(self._file.parent, 0o700)
        write_atomically(self._file, packed)
