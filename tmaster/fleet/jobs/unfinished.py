"""Puts a runner into the job cache while it still runs, so that it can be looked up, also after it was killed.

Salt stores a runner only with its result. A quick one is left to that: it costs one write, and `jobs.last_run` does not
find itself.
"""

from tmaster.fleet.events import BusEvent, Origin
from tmaster.sansio.wire.fields import Load
from tmaster.sansio.wire.names import is_jid

from .cache import JobCache, call_facts

RECORD_SECONDS = 1
_MAX_UNRECORDED = 10_000


class UnfinishedRunners:
    """It goes by events, and so also learns of those that `salt-run` runs in its own process."""

    def __init__(self, cache: JobCache, *, runner_returns: bool) -> None:
        self._cache = cache
        self._runner_returns = runner_returns
        self._new: dict[str, Load] = {}
        self._old: dict[str, Load] = {}  # Those that the last `record` found in `_new`.

    def reconfigure(self, *, runner_returns: bool) -> None:
        self._runner_returns = runner_returns

    def hear(self, event: BusEvent) -> None:
        jid, _, stage = event.tag.removeprefix("salt/run/").partition("/")
        if stage == "ret":
            self._new.pop(jid, None)
            self._old.pop(jid, None)
        elif stage == "new" and event.origin in (Origin.MASTER, Origin.TOOL) and self._runner_returns:
            fun = str(event.data.get("fun"))
            is_work = fun.startswith("runner.") and not fun.startswith(
                ("runner.jobs.", "runner.master.", "runner.record.")
            )
            if is_work and is_jid(jid) and len(self._new) < _MAX_UNRECORDED:
                self._new[jid] = call_facts(event.data)

    async def record(self, now: float) -> None:
        """Call it every RECORD_SECONDS."""
        due, self._old, self._new = self._old, self._new, {}
        for jid, facts in due.items():
            await self._cache.save_master_start(jid, facts)
