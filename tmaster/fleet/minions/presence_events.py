"""What is reported when minions come and go: a log line and a count for each departure, and Salt's presence events."""

from twisted.internet.interfaces import IReactorTime
from twisted.logger import Logger

from tmaster.fleet.events import EventBus
from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.metrics import Metrics

from .presence import Presence


class PresenceEvents:
    def __init__(self, presence: Presence, events: EventBus) -> None:
        self._presence = presence
        self._events = events
        self._reported: set[str] = set()
        self._changed = False
        presence.subscribe(self._on_change)

    def report_changes(self, now: float) -> None:
        """Waits for a roll call to end, so that a minion is not reported lost while it is only unidentified."""
        if self._changed and self._presence.is_complete():
            self._changed = False
            if self._presence.connected() != self._reported:
                self.report(now)

    def report(self, now: float) -> None:
        present = set(self._presence.connected())
        new, lost = present - self._reported, self._reported - present
        self._reported = present
        if new or lost:
            self._events.fire("salt/presence/change", {"new": sorted(new), "lost": sorted(lost)})
        self._events.fire("salt/presence/present", {"present": sorted(present)})

    def _on_change(self, minion: str, connected: bool) -> None:
        self._changed = True


class Departures:
    def __init__(self, clock: IReactorTime, metrics: Metrics) -> None:
        self._log = ThrottledLog(clock, Logger())
        self._count = metrics.counter("minion_departures_total", "Times that a minion lost its last connection.")

    def note(self, minion: str, is_connected: bool) -> None:
        if not is_connected:
            self._count.inc()
            self._log.info("{minion!r} is no longer connected", minion=minion)
