"""The events of `master_stats`."""

from tmaster.fleet.events import EventBus
from tmaster.runtime.metrics import Metrics

WORKER = "tmaster"  # Salt fires one for each of its worker processes.


class Stats:
    def __init__(self, metrics: Metrics, events: EventBus, interval: float) -> None:
        self._metrics = metrics
        self._events = events
        self._interval = interval
        self._last: float | None = None
        self._totals: dict[str, tuple[int, float]] = {}

    def report(self, now: float) -> None:
        """Covers the requests since the last call."""
        requests = self._metrics.histograms.get("request_seconds")
        if requests is None:
            return
        totals = {labels[0]: (sum(counts), requests.sums[labels]) for labels, counts in requests.counts.items()}
        stats = {}
        for command, (runs, seconds) in totals.items():
            earlier_runs, earlier_seconds = self._totals.get(command, (0, 0.0))
            if runs > earlier_runs:
                stats[command] = {
                    "runs": runs - earlier_runs,
                    "mean": (seconds - earlier_seconds) / (runs - earlier_runs),
                }
        elapsed = self._interval if self._last is None else now - self._last
        self._totals, self._last = totals, now
        if stats:
            self._events.fire(f"salt/stats/{WORKER}", {"time": elapsed, "worker": WORKER, "stats": stats})
