"""The master's account of itself."""

from collections.abc import Mapping, Sequence
from typing import Any

from tmaster import __version__
from tmaster.runtime.metrics import Counter, Gauge, Labels, Metrics
from tmaster.runtime.service import Lifecycle
from tmaster.runtime.tasks import Chore
from tmaster.runtime.vitals import BEAT_SECONDS, Vitals

from .access import AccessArea
from .base import Area, Base
from .keys import KeysArea
from .ports import PortServices


def build_status(base: Base, keys: KeysArea, access: AccessArea, ports: Sequence[PortServices]) -> Area:
    clock, vitals = base.reactor, Vitals(base.disk, base.metrics)
    started = 0.0

    def start() -> None:
        nonlocal started
        started = clock.seconds()

    def status() -> dict[str, Any]:
        now = clock.seconds()
        return {
            "id": base.config.process.id,
            "version": __version__,
            "uptime_seconds": round(now - started),
            "listeners": {
                one.transport: {"ret_port": one.request.port, "publish_port": one.publish.port} for one in ports
            },
            "rotation": {
                "phase": keys.rotation.phase(now).value,
                "key_age_seconds": round(now - keys.fleet.rotated_at),
            },
            **_readings(base.metrics),
        }

    access.functions.add_runner("master.status", status)
    base.metrics.gauge("start_time_seconds", "When the master started, in Unix time.", lambda: started)
    return Area(
        services=[Lifecycle("status", start=start)],
        chores=[
            Chore("heartbeat", BEAT_SECONDS, vitals.beat),
            Chore("open-files", base.config.process.loop_interval, vitals.count_open_files),
        ],
    )


def _readings(metrics: Metrics) -> dict[str, dict[str, object]]:
    return {
        "now": {name: _shown(gauge, gauge.read()) for name, gauge in sorted(metrics.gauges.items())},
        "since_start": {
            name.removesuffix("_total"): _shown(counter, counter.values)
            for name, counter in sorted(metrics.counters.items())
            if counter.values
        },
    }


def _shown(metric: Counter | Gauge, values: float | Mapping[Labels, float]) -> object:
    if not isinstance(values, Mapping):
        return round(values, 3)
    return {"/".join(labels): value for labels, value in values.items()} if metric.labels else values[()]
