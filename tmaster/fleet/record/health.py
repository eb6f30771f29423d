"""How each minion is doing: from the record, the keys, and who is connected now."""

from collections.abc import Callable, Mapping
from functools import partial

from twisted.internet.interfaces import IReactorTime

from tmaster.fleet.keys.directory import KeyDirectory
from tmaster.fleet.minions.presence import Presence
from tmaster.runtime.clock import wall_time
from tmaster.runtime.metrics import Metrics
from tmaster.runtime.patience import patiently
from tmaster.runtime.threads import Threads
from tmaster.sansio.summaries import APPLYING
from tmaster.sansio.wire.names import is_minion_id
from tmaster.storage.key_store import KeyState
from tmaster.storage.record import reading, writing
from tmaster.storage.record.reading import Row
from tmaster.storage.record.writing import DAY, Sighting

from .keeper import RecordKeeper

UNSEEN_SECONDS = 7 * DAY
COUNT_SECONDS = 5
SAMPLE_SECONDS = 300
FILL_PATIENCE_SECONDS = 5

# In the order in which they decide an authentication.
_OBSTACLES = {KeyState.REJECTED: "rejected", KeyState.PENDING: "pending", KeyState.DENIED: "denied"}

# Each takes a minion's row, and the time before which it counts as unseen.
CONDITIONS: Mapping[str, Callable[[Row, float], bool]] = {
    "all": lambda row, long_ago: row["is_accepted"],
    "connected": lambda row, long_ago: row["connected"],
    "away": lambda row, long_ago: row["is_accepted"] and not row["connected"],
    "failed": lambda row, long_ago: row["has_failed"],
    "drifted": lambda row, long_ago: row["has_drifted"],
    "unseen": lambda row, long_ago: row["is_accepted"] and not row["connected"] and (row["last_seen"] or 0) < long_ago,
    "blocked": lambda row, long_ago: row["obstacle"] is not None,
}


class FleetHealth:
    def __init__(
        self,
        keeper: RecordKeeper,
        keys: KeyDirectory,
        presence: Presence,
        clock: IReactorTime,
        threads: Threads,
        metrics: Metrics,
    ) -> None:
        self._keeper = keeper
        self._keys = keys
        self._presence = presence
        self._clock = clock
        self._threads = threads
        self._counts: dict[str, int] = {}
        self._counted = (-1, -1)  # The keeper's edition, and the sample.
        metrics.gauge(
            "minions_health",
            "Minions by condition, as of some seconds ago.",
            lambda: {(name,): self._counts.get(name, 0) for name in ("failed", "drifted", "unseen", "blocked")},
            "condition",
        )

    @property
    def now(self) -> float:
        return wall_time(self._clock)

    @property
    def is_filling(self) -> bool:
        return self._keeper.is_filling

    async def ready(self) -> None:
        """A record that is being filled gets a moment to finish."""
        if self._keeper.is_filling:
            await patiently(self._clock, FILL_PATIENCE_SECONDS, self._keeper.when_filled())

    async def minions(self, only: str | None = None) -> dict[str, Row]:
        """Each that has a key in any state, sorted."""
        if only is not None and not is_minion_id(only):
            return {}
        await self.ready()
        recorded = await self._keeper.ask(partial(reading.minions, only=only))
        keys = {state: self._keys.names(state) for state in _OBSTACLES}
        accepted, connected = set(self._keys.accepted()), self._presence.addresses()
        return await self._threads.run(_rows, *recorded, accepted, keys, connected, self.now, only)

    def counts(self, rows: Mapping[str, Row], unseen_seconds: float = UNSEEN_SECONDS) -> dict[str, int]:
        long_ago = self.now - unseen_seconds
        return {name: sum(holds(row, long_ago) for row in rows.values()) for name, holds in CONDITIONS.items()}

    def having(self, condition: str, rows: Mapping[str, Row], unseen_seconds: float = UNSEEN_SECONDS) -> list[str]:
        long_ago, holds = self.now - unseen_seconds, CONDITIONS[condition]
        return [minion for minion, row in rows.items() if holds(row, long_ago)]

    async def history(self, seconds: float) -> list[Row]:
        return await self._keeper.ask(partial(reading.samples, since=self.now - seconds))

    async def count(self, now: float) -> None:
        """For the metrics, and the history."""
        sample = int(self.now // SAMPLE_SECONDS) * SAMPLE_SECONDS
        if (due := (self._keeper.edition, sample)) != self._counted and not self._keeper.is_filling:
            self._counted, self._counts = due, await self._threads.run(self.counts, await self.minions())
            await self._keeper.change(partial(writing.add_sample, at=sample, counts=self._counts))


def _rows(
    sightings: dict[str, Sighting],
    runs: dict[str, dict[str, Row]],
    accepted: set[str],
    keys: dict[KeyState, list[str]],
    addresses: dict[str, str],
    now: float,
    only: str | None,
) -> dict[str, Row]:
    obstacles = {minion: word for state, word in reversed(_OBSTACLES.items()) for minion in keys[state]}
    known, found, unseen = accepted.union(obstacles), {}, Sighting()
    highstates, others, dry_runs = runs["highstate"], runs["other"], runs["dry"]
    for minion in sorted(known if only is None else known & {only}):
        seen, address, version, pillar_fails = sightings.get(minion, unseen)
        highstate, other, dry = highstates.get(minion), others.get(minion), dry_runs.get(minion)
        last = other if other and (not highstate or other["at"] >= highstate["at"]) else highstate
        is_connected = minion in addresses and minion in accepted
        # Another host's key, denied or left over, is no obstacle to the one that is connected.
        obstacle = None if is_connected else obstacles.get(minion)
        found[minion] = {
            "is_accepted": minion in accepted,
            "connected": is_connected,
            "obstacle": obstacle or ("pillar" if pillar_fails else None),
            "last_seen": now if is_connected else seen,
            "last_address": addresses[minion] if is_connected else address,
            "version": version,
            "pillar_fails": bool(pillar_fails),
            "last_run": last,
            "last_highstate": highstate,
            "last_dry_run": dry,
            "has_failed": _has_failed(last) or _has_failed(highstate),  # A small run does not make a highstate good.
            "has_drifted": bool(
                dry and dry["changed"] and not (_has_mended(highstate, dry) or _has_mended(other, dry))
            ),
        }
    return found


def _has_failed(run: Row | None) -> bool:
    return run is not None and run["verdict"] == "failed"


def _has_mended(run: Row | None, dry: Row) -> bool:
    """A scope that is a mere function, such as `state.single`, does not say what was applied."""
    is_same = run is not None and run["at"] > dry["at"] and run["scope"] == dry["scope"]
    return is_same and dry["scope"].partition(" ")[0] not in APPLYING and not _has_failed(run)
