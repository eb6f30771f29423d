"""`salt.wait_for_event`. A run listens for all its waits from its start, so that a wait also sees what the step
before it has caused. `RunState` forgets what came earlier than that.
"""

import fnmatch
import os
import re
from collections.abc import Callable
from typing import Any

from tmaster.errors import BadMessage
from tmaster.fleet.events import BusEvent
from tmaster.sansio.find_job import RECONNECT_SECONDS
from tmaster.sansio.runs.highdata import Low
from tmaster.sansio.runs.judging import Result, result_of

from .context import RunContext

DEFAULT_SECONDS = 300


def listen(run: RunContext, spawn: Callable[[Any], object]) -> Callable[[], None]:
    """Until the returned function is called."""
    state = run.state
    starts = [re.split(r"[*?\[]", str(state.steps[index].low["name"]))[0] for index in state.waits()]
    unwritten: dict[int, list[Any]] = {}

    async def write(index: int) -> None:
        try:
            while ids := list(unwritten[index]):
                await run.record({"is": "seen", "step": index, "ids": ids})
                del unwritten[index][: len(ids)]
        finally:
            del unwritten[index]

    def hear(event: BusEvent) -> None:
        for index in state.waits():
            low = state.steps[index].low
            if fnmatch.fnmatchcase(event.tag, str(low["name"])):
                known = [*state.progress[index].seen, *unwritten.get(index, ())]
                if ids := [each for each in _named_in(event.data, low) if each not in known]:
                    is_writing = index in unwritten
                    unwritten.setdefault(index, []).extend(ids)
                    if not is_writing:
                        spawn(write(index))

    prefix = os.path.commonprefix(starts)  # noqa: RUF071 (they are tags)
    return run.parts.events.subscribe(hear, prefix) if starts else lambda: None


async def wait_for_event(run: RunContext, index: int, low: Low) -> Result:
    if run.state.spec["test"]:
        return result_of(None, f"Orchestration would wait for event '{low['name']}'")
    if not isinstance(low.get("id_list"), list):
        raise BadMessage("`id_list` must be a list")
    progress = run.state.progress[index]
    deadline = progress.attempt_began + float(low.get("timeout", DEFAULT_SECONDS))
    if run.reconnecting_since is not None:  # While the master was away, nobody could tell it anything.
        started = run.now - (run.parts.clock.seconds() - run.reconnecting_since)
        if progress.attempt_began < started:
            deadline = max(deadline, started + min(deadline - progress.attempt_began, RECONNECT_SECONDS))

    def has_all() -> bool:
        return len(progress.seen) >= len(set(map(repr, low["id_list"])))

    await run.until(has_all, deadline)
    changes = {"minions_seen": list(progress.seen)} if progress.seen else {}
    if has_all():
        return result_of(True, f"All events seen in {run.now - progress.attempt_began} seconds.", changes)
    return result_of(False, "Timeout value reached.", changes)


def _named_in(data: dict[str, Any], low: Low) -> list[Any]:
    field, inner = str(low.get("event_id", "id")), data.get("data")
    value = inner.get(field) if data.get(field) is None and isinstance(inner, dict) else data.get(field)
    wanted = low.get("id_list")
    return [
        each
        for each in (wanted if isinstance(wanted, list) else ())
        if each == value or (isinstance(value, list) and each in value)
    ]
