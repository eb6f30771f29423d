"""Health, the metrics in Prometheus's text format, and their recent history for the console's charts."""

import hmac
import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate

from tmaster.access import Operations
from tmaster.access.auth import Operator
from tmaster.config.web import WebConfig
from tmaster.runtime.metrics import SECONDS_BUCKETS, Counter, Gauge, Histogram, Labels, Metrics

from .exchange import HttpError, HttpReply, Request, Route
from .sessions import Sessions

SAMPLE_SECONDS = 5
KEPT_SAMPLES = 720
_TEXT = "text/plain; charset=utf-8"
_RATES = ("returns", "publishes", "events", "sign_ins")


def exposition(metrics: Metrics) -> Iterator[str]:
    for metric in sorted(metrics, key=lambda each: each.name):
        name = f"tmaster_{metric.name}"
        yield f"# HELP {name} {_escaped(metric.help)}\n# TYPE {name} {type(metric).__name__.lower()}\n"
        if isinstance(metric, Histogram):
            yield from _histogram(name, metric)
        else:
            for labels, value in _values(metric).items():
                yield _sample(name, metric.labels, labels, value)


def _values(metric: Counter | Gauge) -> Mapping[Labels, float]:
    if isinstance(metric, Counter):
        return metric.values if metric.labels else {(): metric.value()}
    read = metric.read()
    return read if isinstance(read, Mapping) else {(): read}


def _histogram(name: str, metric: Histogram) -> Iterator[str]:
    for labels, counts in metric.counts.items():
        for bound, count in zip((*map(str, SECONDS_BUCKETS), "+Inf"), accumulate(counts), strict=True):
            yield _sample(f"{name}_bucket", (*metric.labels, "le"), (*labels, bound), count)
        yield _sample(f"{name}_sum", metric.labels, labels, metric.sums[labels])
        yield _sample(f"{name}_count", metric.labels, labels, sum(counts))


def _sample(name: str, names: Labels, labels: Labels, value: float) -> str:
    quoted = (_escaped(label).replace('"', r"\"") for label in labels)
    pairs = ",".join(f'{key}="{label}"' for key, label in zip(names, quoted, strict=True))
    return f"{name}{{{pairs}}} {float(value)!r}\n" if pairs else f"{name} {float(value)!r}\n"


def _escaped(text: str) -> str:
    return text.replace("\\", r"\\").replace("\n", r"\n")


def resident_bytes() -> int:
    """The kernel answers from memory, so this does not block."""
    try:
        with open("/proc/self/statm", "rb") as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    except OSError:  # Out of descriptors, which is when the other metrics matter most.
        return 0


class LoadHistory:
    """The last hour. Each sample covers the time since the one before."""

    def __init__(self, metrics: Metrics) -> None:
        self.samples: deque[dict[str, float]] = deque(maxlen=KEPT_SAMPLES)
        self._metrics = metrics
        self._last: dict[str, float] = {}

    def sample(self, now: float) -> None:
        totals = self._totals(now)
        last, self._last = self._last, totals
        if not last or now <= last["time"]:
            return
        grown = {name: totals[name] - last[name] for name in totals}
        sample = {name: grown[name] / grown["time"] for name in (*_RATES, "requests", "cpu")}
        sample["request_seconds"] = grown["request_seconds"] / max(1, grown["requests"])
        sample["lag_seconds"] = grown["lag_seconds"] / max(1, grown["beats"])
        sample["connected"] = sum(_values(self._metrics.gauges["minions_connected"]).values())
        sample |= {"time": now, "resident_bytes": resident_bytes()}
        self.samples.append({name: round(value, 5) for name, value in sample.items()})

    def _totals(self, now: float) -> dict[str, float]:
        totals = {name: sum(self._metrics.counters[f"{name}_total"].values.values()) for name in _RATES}
        for count, seconds, name in (
            ("requests", "request_seconds", "request_seconds"),
            ("beats", "lag_seconds", "reactor_lag_seconds"),
        ):
            histogram = self._metrics.histograms[name]
            totals[count], totals[seconds] = (
                sum(map(sum, histogram.counts.values())),
                math.fsum(histogram.sums.values()),
            )
        return totals | {"time": now, "cpu": time.process_time()}


class Monitoring:
    def __init__(
        self,
        config: WebConfig,
        sessions: Sessions,
        operations: Operations,
        metrics: Metrics,
        history: LoadHistory,
        reasons_not_ready: Callable[[], list[str]],
    ) -> None:
        self._config = config
        self._sessions = sessions
        self._operations = operations
        self._metrics = metrics
        self._history = history
        self._reasons_not_ready = reasons_not_ready
        metrics.gauge("process_cpu_seconds", "CPU time of the main process, without its workers.", time.process_time)
        metrics.gauge("process_resident_bytes", "Memory of the main process, without its workers.", resident_bytes)

    def reconfigure(self, config: WebConfig) -> None:
        self._config = config

    def routes(self) -> list[Route]:
        return [
            Route("GET", "/healthz", self._health, needs_login=False),
            Route("GET", "/readyz", self._readiness, needs_login=False),
            Route("GET", "/metrics", self._scrape, needs_login=False),
            Route("GET", "/stats", self._stats),
            Route("GET", "/master/load", self._load),
        ]

    async def _health(self, request: Request) -> HttpReply:
        return HttpReply(b"ok\n", content_type=_TEXT)

    async def _readiness(self, request: Request) -> HttpReply:
        reasons = self._reasons_not_ready()
        return HttpReply("\n".join([*(reasons or ["ok"]), ""]).encode(), 503 if reasons else 200, content_type=_TEXT)

    async def _admit(self, operator: Operator) -> None:
        if not (await self._operations.view(operator)).sees_load:
            raise HttpError(403, "these figures need a right on all minions, key.list_all or the runner master.status")

    async def _scrape(self, request: Request) -> HttpReply:
        expected = self._config.metrics_token
        if not (expected and hmac.compare_digest(self._sessions.token_in(request).encode(), expected.encode())):
            await self._admit(await self._sessions.authenticate(request))
        text = "".join(exposition(self._metrics))
        return HttpReply(text.encode(errors="replace"), content_type="text/plain; version=0.0.4; charset=utf-8")

    async def _stats(self, request: Request) -> HttpReply:
        await self._admit(request.operator)
        figures = {
            metric.name + "".join(f"/{label}" for label in labels): value
            for metric in sorted(self._metrics, key=lambda each: each.name)
            if not isinstance(metric, Histogram)
            for labels, value in _values(metric).items()
        }
        return HttpReply({"tmaster": figures})

    async def _load(self, request: Request) -> HttpReply:
        await self._admit(request.operator)
        after = request.count("after", 0, 0, 10**11 - 1)
        samples = [sample for sample in self._history.samples if sample["time"] > after]
        return HttpReply({"interval": SAMPLE_SECONDS, "samples": samples})
