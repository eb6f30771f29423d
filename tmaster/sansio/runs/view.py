"""A run as operators see it. It holds neither the pillar nor the steps' arguments."""

from collections import defaultdict
from typing import Any

from .ordering import Step
from .requisites import Outcome
from .state import Entry, Progress, RunState, outcome_of
from .sweep import Ending, Sweep

_OF_THE_SPEC = ("jid", "kind", "fun", "shown_args", "target", "user", "parent", "test")
_PRIVATE = frozenset({"created", "compiled", "sent", "seen"})


def summary_of(state: RunState) -> dict[str, Any]:
    ended = sum(each.outcome is not None for each in state.progress)
    sweep = state.progress[0].sweep if state.spec["kind"] == "rollout" and state.progress else None
    done, total = (len(sweep.ended), sweep.total) if sweep else (ended, len(state.steps))
    facts = {name.removeprefix("shown_"): state.spec.get(name) for name in _OF_THE_SPEC}
    times = {"began": state.spec["at"], "ended": state.ended_at if state.is_over else None}
    return facts | times | {"status": state.status.value, "is_over": state.is_over, "done": done, "total": total}


def view_of(state: RunState) -> dict[str, Any]:
    steps = [_step(state, *pair) for pair in zip(state.steps, state.progress, strict=True)]
    cancelled_by = state.cancelled["by"] if state.cancelled else None
    return summary_of(state) | {
        "master": state.spec["master_id"],
        "errors": state.errors,
        "cancelled_by": cancelled_by,
        "steps": steps,
    }


def news_of(state: RunState, entry: Entry) -> dict[str, Any] | None:
    """An entry of the log, for whoever follows the run."""
    if entry["is"] in _PRIVATE:
        return None
    step = state.steps[entry["step"]] if entry.get("step", len(state.steps)) < len(state.steps) else None
    news = {**entry, **(_names(step) if step else {})}
    if entry["is"] == "ended":
        news["status"] = _outcome_word(outcome_of(entry))
    elif entry["is"] == "returned":
        news["status"] = ending_word(entry["ending"])
    return news


def status_of(state: RunState, progress: Progress) -> str:
    outcome = progress.outcome
    if outcome is None:
        waiting = "skipped" if state.is_over else "retrying" if progress.began else "waiting"
        return "running" if progress.is_running else waiting
    return _outcome_word(outcome)


def _outcome_word(outcome: Outcome) -> str:
    if outcome.result is False:
        return "unknown" if outcome.is_unknown else "failed" if outcome.ran else "blocked"
    if not outcome.ran:
        return "skipped"
    return "would_change" if outcome.result is None else "changed" if outcome.has_changes else "succeeded"


def ending_word(ending: Ending) -> str:
    return ending if isinstance(ending, str) else "failed" if ending else "succeeded"


def _names(step: Step) -> dict[str, Any]:
    return {"id": step.low["__id__"], "name": str(step.low["name"]), "function": step.function}


def _step(state: RunState, step: Step, progress: Progress) -> dict[str, Any]:
    shown = _names(step) | {"needs": [list(need) for need in step.needs], "status": status_of(state, progress)}
    shown |= {"jid": progress.jid or None, "began": progress.began or None, "is_parallel": step.is_parallel}
    if progress.outcome:
        shown |= {"comment": progress.outcome.comment, "duration": progress.outcome.duration}
    return shown | (_sweep(progress.sweep, has_ended=progress.outcome is not None) if progress.sweep else {})


def _sweep(sweep: Sweep, *, has_ended: bool) -> dict[str, Any]:
    stages = []
    for number, minions in enumerate(sweep.stages):
        by_status = defaultdict(list)
        for minion in minions:
            waiting = "running" if minion in sweep.active else "skipped" if has_ended else "waiting"
            by_status[ending_word(sweep.ended[minion]) if minion in sweep.ended else waiting].append(minion)
        awaits = sweep.awaited_approval == number and not has_ended
        stages.append({"minions": dict(by_status), "has_passed": number in sweep.passed, "awaits_approval": awaits})
    return {"stages": stages, "absent": sweep.absent}
