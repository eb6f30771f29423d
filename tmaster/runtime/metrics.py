"""Counters, gauges and histograms. Each master has its own, and updates them on the reactor only."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

Labels = tuple[str, ...]

SECONDS_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0)


@dataclass
class Counter:
    """Label values come from a fixed set, never from a peer."""

    name: str
    help: str
    labels: Labels
    values: dict[Labels, float] = field(default_factory=dict)

    def inc(self, *labels: str, by: float = 1) -> None:
        self.values[labels] = self.values.get(labels, 0) + by

    def value(self, *labels: str) -> float:
        return self.values.get(labels, 0)


@dataclass
class Gauge:
    name: str
    help: str
    labels: Labels
    read: Callable[[], float | Mapping[Labels, float]]


@dataclass
class Histogram:
    name: str
    help: str
    labels: Labels
    counts: dict[Labels, list[int]] = field(default_factory=dict)  # One for each bucket, and one for the rest.
    sums: dict[Labels, float] = field(default_factory=dict)

    def observe(self, seconds: float, *labels: str) -> None:
        counts = self.counts.get(labels)
        if counts is None:
            counts = self.counts[labels] = [0] * (len(SECONDS_BUCKETS) + 1)
            self.sums[labels] = 0.0
        counts[bisect_left(SECONDS_BUCKETS, seconds)] += 1
        self.sums[labels] += seconds


class Metrics:
    """Names are given without the `tmaster_` prefix. Asking twice for a counter or histogram gives the same one."""

    def __init__(self) -> None:
        self.counters: dict[str, Counter] = {}
        self.gauges: dict[str, Gauge] = {}
        self.histograms: dict[str, Histogram] = {}

    def counter(self, name: str, help: str, *labels: str) -> Counter:
        return self.counters.setdefault(name, Counter(name, help, labels))

    def histogram(self, name: str, help: str, *labels: str) -> Histogram:
        return self.histograms.setdefault(name, Histogram(name, help, labels))

    def gauge(self, name: str, help: str, read: Callable[[], float | Mapping[Labels, float]], *labels: str) -> None:
        self.gauges[name] = Gauge(name, help, labels, read)

    def __iter__(self) -> Iterator[Counter | Gauge | Histogram]:
        yield from self.counters.values()
        yield from self.gauges.values()
        yield from self.histograms.values()
