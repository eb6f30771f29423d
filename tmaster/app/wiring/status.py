"""The master's account of itself."""

from collections.abc import Sequence

from tmaster.commands.runners.status import StatusRunner
from tmaster.runtime.tasks import Chore
from tmaster.runtime.vitals import BEAT_SECONDS, Vitals

from .access import AccessArea
from .base import Area, Base
from .keys import KeysArea
from .ports import PortServices


def build_status(base: Base, keys: KeysArea, access: AccessArea, ports: Sequence[PortServices]) -> Area:
    def listeners() -> dict[str, object]:
        return {each.transport: {"ret_port": each.request.port, "publish_port": each.publish.port} for each in ports}

    runner = StatusRunner(base.reactor, base.config.process.id, listeners, keys.fleet, keys.rotation, base.metrics)
    access.functions.add_runner("master.status", runner.status)
    vitals = Vitals(base.reactor, base.disk, base.metrics)
    return Area(
        services=[runner],
        chores=[
            Chore("heartbeat", BEAT_SECONDS, vitals.beat),
            Chore("watch-clock", 1, vitals.watch_clock),
            Chore("open-files", base.config.process.loop_interval, vitals.count_open_files),
        ],
    )
