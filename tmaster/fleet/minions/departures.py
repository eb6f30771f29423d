"""A line and a count for each minion that goes, whether it hung up or its link fell silent."""

from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.metrics import Metrics


class Departures:
    def __init__(self, clock: IReactorTime, metrics: Metrics) -> None:
        self._log = ThrottledLog(clock, Logger())
        self._count = metrics.counter("minion_departures_total", "Times that a minion lost its last connection.")

    def note(self, minion: str, is_connected: bool) -> None:
        if not is_connected:
            self._count.inc()
            self._log.info("{minion!r} is no longer connected", minion=minion)
