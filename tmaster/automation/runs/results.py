"""A run's result in Salt's shape, put together from its log."""

from typing import Any

from .log import RunLog


async def step_results(log: RunLog, only: int | None = None) -> dict[int, dict[str, Any]]:
    """Of the steps that have ended, in the order in which they began."""
    state, found = log.state, {}
    async for entry in log.entries(0 if only is None else state.progress[only].position):
        if entry["is"] == "ended" and only in (None, entry["step"]) and state.progress[entry["step"]].outcome:
            found[entry["step"]] = {**entry["data"], "__run_num__": state.progress[entry["step"]].number}
    return dict(sorted(found.items(), key=lambda item: item[1]["__run_num__"]))


async def result_of_run(log: RunLog) -> dict[str, Any]:
    """What `state.orchestrate` returns. `state.orchestrate_single` and `_high` return only its `data`."""
    state = log.state
    results = {state.steps[index].key: result for index, result in (await step_results(log)).items()}
    data = {state.spec["master_id"]: state.errors or results}
    if (state.compiled or {}).get("in_salt") and results:
        whole = next(iter(results.values()))["changes"].get("return")
        if isinstance(whole, dict):
            return whole
    if "high" in state.spec["order"]:
        return data
    return {"data": data, "outputter": "highstate", "retcode": int(not state.has_succeeded)}
