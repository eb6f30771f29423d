"""The results of `salt.state` and `salt.function`, from what the minions returned. The comments are Salt's."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from tmaster.sansio.verdict import Answer, retcode_of

from .sweep import Sweep

Result = dict[str, Any]


def result_of(result: bool | None, comment: str, changes: Any = None) -> Result:
    return {"changes": changes or {}, "comment": comment, "result": result}


@dataclass
class Harvest:
    """What came of one step's job."""

    returns: dict[str, Answer] = field(default_factory=dict)
    silent: list[str] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)  # They may have run it while the master was away.
    sweep: Sweep | None = None


def states_hold(value: Any, *, is_top: bool = True) -> bool:
    """Salt's `check_result`: a map of states, or of such maps, of which none is false."""
    if not isinstance(value, dict) or not value:
        return False
    maps = [each for each in value.values() if isinstance(each, dict)]
    if is_top and len(maps) < len(value):
        return False
    return all(each["result"] is not False if "result" in each else states_hold(each, is_top=False) for each in maps)


def judge_states(harvest: Harvest, arguments: Mapping[str, Any], *, is_test: bool) -> Result:
    expects = arguments.get("expect_minions", True)
    silent = [*(harvest.silent if expects else ()), *harvest.unknown]
    if expects and not harvest.returns and not silent:
        return _annotated(result_of(False, "No minions returned"), harvest)
    values = {minion: answer.get("return") for minion, answer in harvest.returns.items()}
    faults = {minion: _fault(minion, value) for minion, value in values.items() if not states_hold(value, is_top=False)}
    faults |= {minion: f"Minion {minion} did not return a state result." for minion in silent}
    changed = {minion: value for minion, value in values.items() if minion in faults or _has_changes(value)}
    changed |= dict.fromkeys(silent, False)
    changes = {"out": "highstate", "ret": changed} if changed else {}
    failed = sorted(faults.keys() - set(_excused(arguments)))
    if len(failed) > int(arguments.get("allow_fail", 0)):
        details = "".join(f"\n{faults[minion]}" for minion in failed if faults[minion])
        return _annotated(result_of(False, f"Run failed on minions: {', '.join(failed)}{details}", changes), harvest)
    comment = "States ran successfully." + (f" Updating {', '.join(changed)}." if changed else "")
    if unchanged := [minion for minion in values if minion not in changed]:
        comment += f" No changes made to {', '.join(unchanged)}."
    return _annotated(result_of(None if is_test and changes else True, comment, changes), harvest)


def judge_function(harvest: Harvest, name: str, arguments: Mapping[str, Any], rejected: Collection[str]) -> Result:
    """`rejected` are those whose answer `fail_function` found wanting."""
    values = {minion: answer.get("return") for minion, answer in harvest.returns.items()}
    values |= dict.fromkeys([*(harvest.silent if arguments.get("expect_minions") else ()), *harvest.unknown], False)
    if not values:
        return _annotated(result_of(False, "No minions responded"), harvest)
    failed = {minion for minion, value in values.items() if value is False or minion in rejected}
    failed = failed.difference(_excused(arguments)) | {
        one for one, answer in harvest.returns.items() if answer.get("retcode") and retcode_of(answer)
    }
    comment = (
        f"Running function {name} failed on minions: {', '.join(sorted(failed))}"
        if failed
        else "Function ran successfully."
    )
    return _annotated(
        result_of(not failed, f"{comment} Function {name} ran on {', '.join(values)}.", {"ret": values}), harvest
    )


def _excused(arguments: Mapping[str, Any]) -> list[str]:
    given = arguments.get("fail_minions")
    return (
        [each.strip() for each in given.split(",")]
        if isinstance(given, str)
        else list(map(str, given))
        if isinstance(given, list)
        else []
    )


def _has_changes(states: Any) -> bool:
    return any(isinstance(each, dict) and each.get("changes") for each in states.values())


def _fault(minion: str, value: Any) -> str:
    if not isinstance(value, list):
        return "" if isinstance(value, dict) else f"Minion {minion} returned {value!r} instead of a state result."
    errors = "; ".join(str(each) for each in value if each)
    return f"Minion {minion} returned errors: {errors}" if errors else f"Minion {minion} returned an empty error list."


def _annotated(result: Result, harvest: Harvest) -> Result:
    """With what Salt passes over in silence."""
    sweep = harvest.sweep or Sweep([], {})
    notes = {
        "The master stopped during this step, so the outcome is unknown on": harvest.unknown,
        "Left out of the batch, as they were down": sorted(sweep.absent),
        "Skipped, as the batch was halted": sweep.pending(),
    }
    result["comment"] += "".join(f"\n{note}: {', '.join(minions)}" for note, minions in notes.items() if minions)
    if sweep.pending():
        result["result"] = False
    return result
