"""`master.status`: the master's account of itself."""

from collections.abc import Callable, Mapping
from typing import Any

from twisted.application.service import Service
from twisted.internet.interfaces import IReactorTime

from tmaster import __version__
from tmaster.fleet.keys.fleet import FleetKeys
from tmaster.fleet.keys.rotation import Rotation
from tmaster.runtime.clock import wall_time
from tmaster.runtime.metrics import Counter, Gauge, Labels, Metrics


class StatusRunner(Service):
    name = "status"

    def __init__(
        self,
        clock: IReactorTime,
        master_id: str,
        listeners: Callable[[], Mapping[str, object]],
        fleet: FleetKeys,
        rotation: Rotation,
        metrics: Metrics,
    ) -> None:
        self._clock = clock
        self._master_id = master_id
        self._listeners = listeners
        self._fleet = fleet
        self._rotation = rotation
        self._metrics = metrics
        self._started = self._start_time = 0.0
        metrics.gauge("start_time_seconds", "When the master started, in Unix time.", lambda: self._start_time)

    def startService(self) -> None:
        super().startService()
        self._started, self._start_time = self._clock.seconds(), wall_time(self._clock)

    def status(self) -> dict[str, Any]:
        now = self._clock.seconds()
        return {
            "id": self._master_id,
            "version": __version__,
            "uptime_seconds": round(now - self._started),
            "listeners": self._listeners(),
            "rotation": {
                "phase": self._rotation.phase(now).value,
                "key_age_seconds": round(wall_time(self._clock) - self._fleet.rotated_at),
            },
            "now": {name: _shown(gauge, gauge.read()) for name, gauge in sorted(self._metrics.gauges.items())},
            "since_start": {
                name.removesuffix("_total"): _shown(counter, counter.values)
                for name, counter in sorted(self._metrics.counters.items())
                if counter.values
            },
        }


def _shown(metric: Counter | Gauge, values: float | Mapping[Labels, float]) -> object:
    if not isinstance(values, Mapping):
        return round(values, 3)
    return {"/".join(labels): value for labels, value in values.items()} if metric.labels else values[()]
