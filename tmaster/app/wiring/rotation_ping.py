"""`ping_on_rotate`: a job for every minion after a rotation, so that all sign in at once."""

from collections.abc import Callable

from tmaster.access import JobRequest
from tmaster.access.auth.operator import system_operator
from tmaster.sansio.targeting.target import Target

from .access import AccessArea
from .base import Base
from .keys import KeysArea


def ping_on_rotate(base: Base, keys: KeysArea, access: AccessArea, is_leader: Callable[[], bool]) -> None:
    operator = system_operator(base.config.process.user or "root")

    def ping() -> None:
        if access.is_running() and is_leader():  # Not for a rotation that is part of the start or the stop.
            base.tasks.spawn(
                "ping-on-rotate", access.operations.publish(operator, JobRequest(Target("*"), "test.ping"))
            )

    if base.config.keys.ping_on_rotate:
        keys.fleet.on_rotation(ping)
