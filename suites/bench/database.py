"""How many returns PostgreSQL can store, with no minions to slow the masters' writes."""

import contextlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import monotonic

from suites.cluster.postgres import Postgres
from suites.harness import equal
from tmaster.sansio.wire.codec import pack
from tmaster.storage.jobs import ReturnWrite
from tmaster.storage.postgres.database import Database
from tmaster.storage.postgres.jobs import PostgresJobStore

from .operator import result_of

WRITERS = (1, 2, 4)
SECONDS = 3
BATCH = 256


def measure_database(functions: Sequence[str]) -> dict[str, dict[int, float]]:
    """Returns a second, by function and number of writers."""
    found = {}
    for function in functions:
        rates = found[function] = {writers: _rate(function, writers) for writers in WRITERS}
        each = ", ".join(f"{rate:,.0f} from {writers}" for writers, rate in rates.items())
        print(f"The database alone stores so many returns of {function} a second, by number of writers: {each}")
    return found


def _rate(function: str, writers: int) -> float:
    with contextlib.closing(Postgres(settings={})) as server, ThreadPoolExecutor(writers) as threads:
        url = server.start().url()
        with contextlib.closing(Database(url)) as database, database.starting():
            began = monotonic()
        count = sum(threads.map(partial(_write, url, function, began + SECONDS), range(writers)))
        return count / (monotonic() - began)


def _write(url: str, function: str, end: float, writer: int) -> int:
    result, load, count = pack({"return": result_of(function)}), pack({"fun": function}), 0
    with contextlib.closing(Database(url)) as database:
        store = PostgresJobStore(database)
        while monotonic() < end:
            jid = f"{writer}{count:019}"
            writes = [ReturnWrite(jid, f"minion-{number:05}", result, load, details=load) for number in range(BATCH)]
            equal(store.write(writes), [True] * BATCH, "what was stored")
            count += BATCH
    return count
