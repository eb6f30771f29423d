"""Adds to the record, and removes what is old. Adding the same job or return again changes nothing."""

import json
import operator
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import starmap
from typing import Any, NamedTuple

from tmaster.sansio.summaries import MAX_NAMED_STATES, JobSummary, ReturnSummary, StateName, StateRun, state_name

from .sql import Statements, for_names, for_rows

HOUR, DAY = 3600, 86400
VERDICTS = ("failed", "would_change", "changed", "succeeded")
RETURNED = " + ".join(VERDICTS)
MAX_STATE_ROWS = 300_000
_EXPIRY_JOBS, _EXPIRY_RETURNS = 500, 20_000


class Sighting(NamedTuple):
    """None leaves a field as it is."""

    seen: float | None = None
    address: str | None = None
    version: str | None = None
    pillar_fails: int | None = None


@dataclass
class Additions:
    jobs: list[JobSummary] = field(default_factory=list)
    returns: list[ReturnSummary] = field(default_factory=list)
    sightings: dict[str, Sighting] = field(default_factory=dict)
    replaced: dict[str, float] = field(default_factory=dict)  # Minions whose key went, and when.

    def __len__(self) -> int:
        return len(self.jobs) + len(self.returns) + len(self.sightings) + len(self.replaced)


def add(run: Statements, additions: Additions) -> None:
    _add_jobs(run, additions.jobs)
    new = _add_returns(run, additions.returns)
    if applied := [(one, one.run) for one in new if one.run]:
        _add_runs(run, applied)
    for minion, at in additions.replaced.items():  # Another host may get the id, and has not failed.
        run("DELETE FROM record_runs WHERE minion = ? AND at <= ?", [minion, at])
    kept = (f"{name} = coalesce(excluded.{name}, record_minions.{name})" for name in Sighting._fields[1:])
    latest = (
        "CASE WHEN record_minions.seen > coalesce(excluded.seen, 0) THEN record_minions.seen ELSE excluded.seen END"
    )
    upsert = f"INSERT INTO record_minions VALUES {{rows}} ON CONFLICT (minion) DO UPDATE SET seen = {latest}, "
    upsert += ", ".join(kept)
    for_rows(run, upsert, [(minion, *sighting) for minion, sighting in additions.sightings.items()])


def mark(run: Statements, master: str, at: float, *, is_clean: bool) -> None:
    update = "DO UPDATE SET at = excluded.at, is_clean = excluded.is_clean"
    run(f"INSERT INTO record_marks VALUES (?, ?, ?) ON CONFLICT (master) {update}", [master, at, int(is_clean)])


def add_sample(run: Statements, at: int, counts: dict[str, int]) -> None:
    upsert = "INSERT INTO record_samples VALUES (?, ?) ON CONFLICT (at) DO UPDATE SET counts = excluded.counts"
    run(upsert, [at, json.dumps(counts)])


def size(run: Statements) -> int:
    """The jobs, and their minions."""
    return int(run("SELECT count(*) + coalesce(sum(reached), 0) FROM record_jobs")[0][0])


def expire_jobs(run: Statements, before: float, excess: int) -> int:
    """Some of the oldest, if they are from before then or there are too many. Gives by how much `size` has fallen."""
    jids, freed = [], 0
    for jid, at, reached in run(f"SELECT jid, at, reached FROM record_jobs ORDER BY at LIMIT {_EXPIRY_JOBS}"):
        if (at >= before and freed >= excess) or freed > _EXPIRY_RETURNS:
            break
        jids.append(jid)
        freed += 1 + reached
    for table in ("record_returns", "record_reach", "record_jobs"):
        for_names(run, f"DELETE FROM {table} WHERE jid IN ({{names}})", jids)
    return freed


def expire_rest(run: Statements, before: float, kept_minions: frozenset[str]) -> None:
    run("DELETE FROM record_samples WHERE at < ?", [int(before)])
    run("DELETE FROM record_states WHERE day < ?", [int(before // DAY)])
    surplus = "SELECT sls, id, fun, day FROM record_states ORDER BY day DESC, runs DESC"
    surplus += f" LIMIT {2**31} OFFSET {MAX_STATE_ROWS}"
    run(f"DELETE FROM record_states WHERE (sls, id, fun, day) IN ({surplus})")
    unseen = run("SELECT minion FROM record_minions WHERE coalesce(seen, 0) < ?", [before])
    gone = [minion for (minion,) in unseen if minion not in kept_minions]
    for table in ("record_minions", "record_runs"):
        for_names(run, f"DELETE FROM {table} WHERE minion IN ({{names}})", gone)


def _add_jobs(run: Statements, jobs: Sequence[JobSummary]) -> None:
    first = {job.jid: job for job in reversed(jobs)}
    rows = [(*job[:7], int(job.is_dry), 0, 0, 0, 0, 0) for job in first.values()]
    # A return that came first, as on another master, has left a row without these.
    facts = ", ".join(
        f"{name} = excluded.{name}" for name in ("at", "fun", "target", "who", "origin", "parent", "is_dry")
    )
    update = f"DO UPDATE SET {facts} WHERE record_jobs.fun = ''"
    for_rows(run, f"INSERT INTO record_jobs VALUES {{rows}} ON CONFLICT (jid) {update}", rows)
    sent: dict[str, set[str]] = defaultdict(set)
    for job in (job for job in jobs if job.minions):
        sent[job.jid].update(job.minions)
    known, answered = _reach_of(run, list(sent)), _answered(run, list(sent))
    upsert = "INSERT INTO record_reach VALUES {rows} ON CONFLICT (jid) DO UPDATE SET minions = excluded.minions"
    for_rows(run, upsert, [(jid, f"/{'/'.join(minions | known[jid])}/") for jid, minions in sent.items()])
    for jid, minions in sent.items():
        returned = run("SELECT minion FROM record_returns WHERE jid = ?", [jid]) if jid in answered else ()
        if further := minions - known[jid] - {minion for (minion,) in returned}:
            run("UPDATE record_jobs SET reached = reached + ? WHERE jid = ?", [len(further), jid])


def _reach_of(run: Statements, jids: list[str]) -> dict[str, set[str]]:
    found = for_names(run, "SELECT jid, minions FROM record_reach WHERE jid IN ({names})", jids)
    return defaultdict(set, {jid: set(minions.strip("/").split("/")) for jid, minions in found})


def _answered(run: Statements, jids: list[str]) -> set[str]:
    query = f"SELECT jid FROM record_jobs WHERE jid IN ({{names}}) AND {RETURNED} > 0"
    return {jid for (jid,) in for_names(run, query, jids)}


def _add_returns(run: Statements, returns: Sequence[ReturnSummary]) -> list[ReturnSummary]:
    """Gives those that were new."""
    unique = {one[:2]: one for one in returns}
    jids = list({jid for jid, _ in unique})
    answered = _answered(run, jids)  # Most returns are the first of their job, or of their minion.
    known = "WITH given (jid, minion) AS (VALUES {rows})"
    known += " SELECT jid, minion FROM given JOIN record_returns USING (jid, minion)"
    for jid, minion in for_rows(run, known, [key for key in unique if key[0] in answered]):
        del unique[jid, minion]
    new = list(unique.values())
    rows = [
        (jid, minion, int(at // HOUR), verdict, retcode & 0xFFFFFFFF) for jid, minion, at, verdict, retcode, _ in new
    ]
    for_rows(run, "INSERT INTO record_returns VALUES {rows} ON CONFLICT DO NOTHING", rows)
    counts, times = Counter((one.jid, one.verdict) for one in new), {one.jid: one.at for one in new}
    reach = _reach_of(run, list(times))
    unexpected = Counter(one.jid for one in new if one.minion not in reach[one.jid])
    tallies = {jid: [unexpected[jid], *(counts[jid, verdict] for verdict in VERDICTS)] for jid in times}
    added = ", ".join(f"{name} = record_jobs.{name} + excluded.{name}" for name in ("reached", *VERDICTS))
    upsert = f"INSERT INTO record_jobs VALUES {{rows}} ON CONFLICT (jid) DO UPDATE SET {added}"
    for_rows(run, upsert, [(jid, times[jid], "", "", "", "master", "", 0, *own) for jid, own in tallies.items()])
    return new


def _add_runs(run: Statements, applied: list[tuple[ReturnSummary, StateRun]]) -> None:
    latest: dict[tuple[str, str], tuple[Any, ...]] = {}
    tally = _StateTally()
    for one, states in sorted(applied, key=lambda pair: pair[0].at):
        shape = tally.shape_of(states)
        if not states.is_dry:
            tally.add(int(one.at // DAY), states, shape)
        failed = set(states.failed)
        notable = [*states.failed, *(place for place in states.changed if place not in failed)][:MAX_NAMED_STATES]
        named = json.dumps([[*shape.names[place], place in failed] for place in notable])
        counts = (len(shape.names), len(states.failed), len(states.changed), sum(states.milliseconds))
        kind = "dry" if states.is_dry else "highstate" if states.is_highstate else "other"
        latest[one.minion, kind] = (
            one.minion,
            kind,
            one.jid,
            one.at,
            states.scope,
            one.verdict,
            *counts,
            named,
        )
    columns = ("jid", "at", "scope", "verdict", "total", "failed", "changed", "milliseconds", "states")
    replaced = ", ".join(f"{name} = excluded.{name}" for name in columns)
    update = f"DO UPDATE SET {replaced} WHERE excluded.at >= record_runs.at"
    for_rows(run, f"INSERT INTO record_runs VALUES {{rows}} ON CONFLICT (minion, kind) {update}", list(latest.values()))
    sums = ", ".join(
        f"{name} = record_states.{name} + excluded.{name}" for name in ("runs", "failed", "changed", "milliseconds")
    )
    longest = "CASE WHEN excluded.longest > record_states.longest THEN excluded.longest ELSE record_states.longest END"
    update = f"DO UPDATE SET {sums}, longest = {longest}"
    for_rows(run, f"INSERT INTO record_states VALUES {{rows}} ON CONFLICT (sls, id, fun, day) {update}", tally.rows())


class _Shape(NamedTuple):
    names: list[StateName]
    firsts: list[int]  # The first place with each one's name. The `names` of a state share it, and count as one.


class _StateTally:
    """A fleet's runs mostly have the same states, so those with equal ones are named once and summed as columns."""

    def __init__(self) -> None:
        self._shapes: dict[tuple[object, ...], _Shape] = {}
        self._name = cache(state_name)
        self._alike: dict[tuple[int, int], tuple[_Shape, list[Sequence[float]], Counter[int], Counter[int]]] = {}

    def shape_of(self, states: StateRun) -> _Shape:
        if (shape := self._shapes.get(key := (states.keys, states.packed_files, states.scope))) is None:
            names, first = list(starmap(self._name, states.states())), dict[StateName, int]()
            shape = self._shapes[key] = _Shape(names, [first.setdefault(name, at) for at, name in enumerate(names)])
        return shape

    def add(self, day: int, states: StateRun, shape: _Shape) -> None:
        _, durations, failed, changed = self._alike.setdefault((day, id(shape)), (shape, [], Counter(), Counter()))
        durations.append(states.milliseconds)
        failed.update({shape.firsts[place] for place in states.failed})
        changed.update({shape.firsts[place] for place in states.changed})

    def rows(self) -> list[tuple[Any, ...]]:
        sums: dict[tuple[Any, ...], list[float]] = defaultdict(lambda: [0, 0, 0, 0.0, 0.0])
        for (day, _), (shape, durations, failed, changed) in self._alike.items():
            columns: dict[int, tuple[float, ...]] = {}
            for place, column in zip(shape.firsts, zip(*durations, strict=True), strict=True):
                columns[place] = tuple(map(operator.add, columns[place], column)) if place in columns else column
            for place, column in columns.items():
                runs, failures, changes, total, longest = own = sums[day, *shape.names[place]]
                own[:] = (
                    runs + len(column),
                    failures + failed[place],
                    changes + changed[place],
                    total + sum(column),
                    max(longest, *column),
                )
        return [(*key, *own) for key, own in sums.items()]
