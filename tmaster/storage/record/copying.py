"""Copies a record from one database to another."""

from .sql import RecordDatabase, for_rows

_PAGE = 5000
_KEYS = {
    "record_jobs": ("jid",),
    "record_reach": ("jid",),
    "record_returns": ("jid", "minion"),
    "record_minions": ("minion",),
    "record_runs": ("minion", "kind"),
    "record_states": ("sls", "id", "fun", "day"),
    "record_samples": ("at",),
}


def copy_record(source: RecordDatabase, target: RecordDatabase) -> int:
    """Adds the rows that the target lacks, and gives the number of jobs. The source is read a page at a time."""
    jobs = 0
    for table, key in _KEYS.items():
        names, last = ", ".join(key), ()
        while True:
            after = f"WHERE ({names}) > ({', '.join('?' * len(key))})" if last else ""
            with source.transaction(writes=False) as run:
                rows = run(f"SELECT {names}, * FROM {table} {after} ORDER BY {names} LIMIT {_PAGE}", last)
            if not rows:
                break
            with target.transaction(writes=True) as run:
                insert = f"INSERT INTO {table} VALUES {{rows}} ON CONFLICT DO NOTHING"
                for_rows(run, insert, [row[len(key) :] for row in rows])
            last = tuple(rows[-1][: len(key)])
            jobs += len(rows) if table == "record_jobs" else 0
    return jobs
