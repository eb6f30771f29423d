"""Every publish goes through the database, and every master sends it to its own subscribers from there.

So all masters send the same jobs in the same order, and the position gives a serial that rises for a minion whichever
master it moves to. The database takes a publish only from a master that knew of every revocation and rotation before
it. Otherwise that master catches up and addresses the job anew, so no job reaches a key that was deleted before it.
"""

import contextlib
from collections.abc import Awaitable, Callable

from tmaster.errors import StorageError
from tmaster.fleet.delivery.publisher import Addressed
from tmaster.fleet.delivery.transmitter import Transmitter
from tmaster.fleet.keys.fleet import FleetKeys
from tmaster.sansio.wire.codec import pack, unpack
from tmaster.sansio.wire.job import Job
from tmaster.storage.postgres.log import PUBLISH, Message

from .link import ClusterLink
from .messages import Messages

_SERIALS_PER_POSITION = 1000  # Which makes them nanoseconds, as a single master's are.


class SharedCarrier:
    is_shared = True

    def __init__(
        self,
        link: ClusterLink,
        messages: Messages,
        push_keys: Callable[[], Awaitable[object]],
        fleet: FleetKeys,
        transmitter: Transmitter,
    ) -> None:
        self._link = link
        self._messages = messages
        self._fleet = fleet
        self._transmitter = transmitter
        self._push_keys = push_keys
        self._sent: Callable[[int], None] | None = None  # Of the one publish that is under way.
        messages.handle(PUBLISH, self._send)

    async def carry(self, jobs: list[Addressed], sent: Callable[[int], None]) -> None:
        wire = [(job.to_wire(), None if recipients is None else list(recipients)) for job, recipients in jobs]
        message = Message(PUBLISH, "", pack([self._fleet.epoch, wire]), self._link.seen)
        self._sent = sent
        try:
            with contextlib.suppress(StorageError):
                await self._push_keys()
                if not self._link.problems():
                    self._messages.say(message)
                    await self._messages.flush()
            while not await self._link.catch_up():
                if self._link.is_closing:
                    raise StorageError(f"{len(jobs)} jobs are not published: the database is out of reach")
        finally:
            self._sent = None

    async def _send(self, message: Message) -> None:
        epoch, wire = unpack(message.body)
        if message.run == self._link.run and self._sent:
            self._sent(epoch)
        if 0 <= self._fleet.epoch - epoch < len(self._fleet.recent):
            first = message.position * _SERIALS_PER_POSITION
            jobs = [Addressed(Job.from_wire(job), recipients and set(recipients)) for job, recipients in wire]
            await self._transmitter.send(jobs, epoch, range(first, first + len(jobs)))
