"""Salt's `ping_on_rotate`: a job for every minion after a rotation, so that all fetch the new AES key at once."""

from collections.abc import Callable

from twisted.application.service import Service

from tmaster.access import JobRequest, Operations
from tmaster.access.operator import system_operator
from tmaster.fleet.keys.fleet import FleetKeys
from tmaster.runtime.tasks import Tasks
from tmaster.sansio.targeting.target import Target


class PingOnRotate(Service):
    name = "ping-on-rotate"

    def __init__(
        self, fleet: FleetKeys, operations: Operations, user: str, is_leader: Callable[[], bool], tasks: Tasks
    ) -> None:
        self._operations = operations
        self._operator = system_operator(user)
        self._is_leader = is_leader
        self._tasks = tasks
        fleet.on_rotation(self._ping)

    def _ping(self) -> None:
        if self.running and self._is_leader():  # Not for a rotation that is part of the start or the stop.
            ping = JobRequest(Target("*"), "test.ping")
            self._tasks.spawn("ping-on-rotate", self._operations.publish(self._operator, ping))
