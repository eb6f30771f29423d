"""Questions to the record. The answers are plain maps, as the runners and the API give them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .sql import Statements
from .writing import DAY, HOUR, RETURNED, VERDICTS, Sighting

Row = dict[str, Any]

_JOB_FIELDS: Sequence[str] = ("jid", "at", "fun", "target", "user", "origin", "parent", "is_dry", "reached", *VERDICTS)
_RUN_FIELDS = ("jid", "at", "scope", "verdict", "total", "failed", "changed", "milliseconds")
MAX_SAMPLES = 600
STATE_ORDERS = {
    "failed": "HAVING sum(failed) > 0 ORDER BY sum(failed) DESC",
    "changed": "HAVING sum(changed) = sum(runs) AND sum(runs) > 1 ORDER BY sum(runs) DESC",
    "slow": "ORDER BY sum(milliseconds) / sum(runs) DESC",
}


@dataclass(frozen=True, slots=True)
class JobQuestion:
    """A job must meet every condition that is given."""

    limit: int
    minion: str = ""
    users: Sequence[str] = ()
    function: str = ""  # With * and ?, as are `target` and `jid`.
    target: str = ""
    jid: str = ""
    jids: Sequence[str] = ()
    since: float = 0
    before: str = ""  # The jid of a later job.
    has_failed: bool = False  # With `minion`, on that one.
    with_runners: bool = True


def jobs(run: Statements, asked: JobQuestion) -> list[Row]:
    """The latest first. With a `minion`, each has its `verdict` and `retcode`, or None if it has not returned."""
    conditions: dict[str, Sequence[object]] = {
        f"who IN ({','.join('?' * len(asked.users))})": asked.users,
        f"job.jid IN ({','.join('?' * len(asked.jids))})": asked.jids,
        "fun LIKE ? ESCAPE '\\'": [_like(asked.function)] if asked.function else [],
        "target LIKE ? ESCAPE '\\'": [_like(asked.target)] if asked.target else [],
        "job.jid LIKE ? ESCAPE '\\'": [_like(asked.jid)] if asked.jid else [],
        "job.at >= ?": [asked.since] if asked.since else [],
        "(job.at, job.jid) < (SELECT at, jid FROM record_jobs WHERE jid = ?)": [asked.before] if asked.before else [],
        "origin <> ?": [] if asked.with_runners else ["runner"],
    }
    where = [sql for sql, given in conditions.items() if given]
    values = [value for given in conditions.values() for value in given]
    source, fields = "job.* FROM record_jobs AS job", _JOB_FIELDS
    if asked.minion:
        [(first, last)] = run("SELECT (SELECT min(hour) FROM record_returns), (SELECT max(hour) FROM record_returns)")
        returned = f"SELECT jid FROM record_returns WHERE hour IN ({_hours(first, last)}) AND minion = ?"
        silent = f"SELECT jid FROM record_jobs JOIN record_reach USING (jid) WHERE reached > {RETURNED}"
        silent += " AND minions LIKE ? ESCAPE '\\'"
        source = f"job.*, verdict, retcode FROM ({returned} UNION {silent}) AS own CROSS JOIN record_jobs AS job"
        source += " LEFT JOIN record_returns AS answer ON answer.jid = job.jid AND answer.minion = ?"
        where.append("job.jid = own.jid")
        values[:0] = [asked.minion, f"%/{_escaped(asked.minion)}/%", asked.minion]
        fields = (*fields, "verdict", "retcode")
    if asked.has_failed:
        where.append("verdict = 'failed'" if asked.minion else "failed > 0")
    query = f"SELECT {source} WHERE {' AND '.join(where) or '1 = 1'} ORDER BY job.at DESC, job.jid DESC LIMIT ?"
    found = [dict(zip(fields, row, strict=True)) for row in run(query, [*values, asked.limit])]
    return [
        job | {"is_dry": bool(job["is_dry"]), "no_return": job["reached"] - sum(job[each] for each in VERDICTS)}
        for job in found
    ]


def verdicts(run: Statements, jid: str) -> dict[str, str | None]:
    """By minion. None stands for no return."""
    reached = [
        name
        for (minions,) in run("SELECT minions FROM record_reach WHERE jid = ?", [jid])
        for name in minions.strip("/").split("/")
    ]
    return dict.fromkeys(sorted(reached)) | dict(run("SELECT minion, verdict FROM record_returns WHERE jid = ?", [jid]))


def outcomes(run: Statements, jid: str) -> dict[str, Row]:
    rows = run("SELECT minion, verdict, retcode FROM record_returns WHERE jid = ?", [jid])
    return {minion: {"verdict": verdict, "retcode": retcode} for minion, verdict, retcode in rows}


def unanswered(run: Statements, since: str, limit: int) -> list[str]:
    query = f"SELECT jid FROM record_jobs WHERE reached > {RETURNED} AND jid >= ? ORDER BY jid DESC LIMIT ?"
    return [jid for (jid,) in run(query, [since, limit])]


def minions(run: Statements, only: str | None = None) -> tuple[dict[str, Sighting], dict[str, dict[str, Row]]]:
    """What is known of each, and the last runs by kind and minion. With `only`, they name their notable `states`."""
    where, values = ("", []) if only is None else (" WHERE minion = ?", [only])
    seen = {row[0]: Sighting._make(row[1:]) for row in run(f"SELECT * FROM record_minions{where}", values)}
    fields = _RUN_FIELDS if only is None else (*_RUN_FIELDS, "states")
    runs: dict[str, dict[str, Row]] = {"highstate": {}, "other": {}, "dry": {}}
    for row in run(f"SELECT {', '.join(fields)}, kind, minion FROM record_runs{where}", values):
        own = runs[row[-2]][row[-1]] = dict(zip(fields, row, strict=False))
        if only is not None:
            own["states"] = [
                dict(zip(("sls", "id", "function", "has_failed"), each, strict=True))
                for each in json.loads(own["states"])
            ]
    return seen, runs


def states(run: Statements, order: str, since: float, limit: int) -> list[Row]:
    sums = "sum(runs), sum(failed), sum(changed), sum(milliseconds) / sum(runs), max(longest)"
    query = f"SELECT sls, id, fun, {sums} FROM record_states WHERE day >= ? GROUP BY sls, id, fun {STATE_ORDERS[order]}"
    fields = ("sls", "id", "function", "runs", "failed", "changed", "mean_ms", "longest_ms")
    return [dict(zip(fields, row, strict=True)) for row in run(f"{query}, sls, id LIMIT ?", [int(since // DAY), limit])]


def samples(run: Statements, since: float) -> list[Row]:
    found = run("SELECT at, counts FROM record_samples WHERE at >= ? ORDER BY at", [int(since)])
    step = len(found) // MAX_SAMPLES + 1
    return [{"time": at, **json.loads(counts)} for at, counts in found[::-step][::-1]]


def marks(run: Statements) -> dict[str, tuple[float, bool]]:
    return {master: (at, bool(is_clean)) for master, at, is_clean in run("SELECT * FROM record_marks")}


def _hours(first: int | None, last: int) -> str:
    if first is None:
        return "0"
    if last - first > 400 * DAY // HOUR:  # A jid that was made up, or a clock that jumped.
        return "SELECT DISTINCT hour FROM record_returns"
    return ",".join(map(str, range(first, last + 1)))


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace("%", "\\%").replace("_", "\\_")


def _like(glob: str) -> str:
    return _escaped(glob).replace("*", "%").replace("?", "_")
