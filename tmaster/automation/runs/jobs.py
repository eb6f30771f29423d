"""The steps that send a job to minions: `salt.state`, `salt.function`, and a rollout's only one."""

import contextlib
import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from tmaster.access import JobRequest
from tmaster.access.low import returners
from tmaster.access.masking import masked
from tmaster.errors import AuthorizationError, BadMessage
from tmaster.sansio.arguments import with_keywords
from tmaster.sansio.plan import TRIES
from tmaster.sansio.runs.highdata import Low
from tmaster.sansio.runs.judging import Harvest, Result, judge_function, judge_states, result_of
from tmaster.sansio.runs.sweep import CANCELLED, SILENT, UNKNOWN, Pace
from tmaster.sansio.targeting import Target
from tmaster.sansio.wire.fields import Load

from .context import RunContext
from .sweeps import Sweeper, subset_of

KILL_JOB = "saltutil.kill_job"


def rollout_order(spec: Mapping[str, Any], jid: str = "") -> JobRequest:
    job = spec["job"]
    target = Target(job["tgt"], job["tgt_type"], job["delimiter"])
    return JobRequest(target, job["fun"], job["arg"], job["ret"], jid, job["extras"], job["timeout"])


async def roll_out(run: RunContext, index: int, low: Low) -> Result:
    spec = run.state.spec
    sweep = await Sweeper(run, index, rollout_order(spec, run.state.progress[index].jid), Pace(**spec["pace"])).run()
    counts = {"failed": len(sweep.failures), "skipped": len(sweep.pending()), "down": len(sweep.absent)}
    parts = [f"{len(sweep.ended) - counts['failed']} succeeded", *(f"{n} {word}" for word, n in counts.items() if n)]
    reason = f"cancelled by {run.state.cancelled['by']}" if run.state.cancelled and counts["skipped"] else sweep.halted
    comment = ", ".join(parts) + (f"; {reason}" if reason else "")
    return result_of(bool(sweep.total) and not (any(counts.values()) or sweep.halted), comment)


async def apply_states(run: RunContext, index: int, low: Low) -> Result:
    try:
        int(low.get("allow_fail", 0))
    except (TypeError, ValueError):
        return result_of(False, "Passed invalid value for 'allow_fail', must be an int")
    if not isinstance(low.get("concurrent", False), bool):
        return result_of(False, "Must pass in boolean for value of 'concurrent'")
    sls = ",".join(map(str, low["sls"])) if isinstance(low.get("sls"), list) else low.get("sls")
    if not (low.get("highstate") or low.get("top") or sls):
        return result_of(False, "No highstate or sls specified, no execution made")
    fun, args = (
        ("highstate", []) if low.get("highstate") else ("top", [low["top"]]) if low.get("top") else ("sls", [sls])
    )
    kwargs = {"test": True if run.state.spec["test"] else low.get("test"), "pillar": low.get("pillar") or None}
    kwargs |= {name: low.get(name) for name in ("pillarenv", "saltenv", "exclude")}
    kwargs = {name: value for name, value in kwargs.items() if value is not None}
    kwargs |= {name: low.get(name, False) for name in ("queue", "concurrent")}
    harvest = await _harvest(run, index, low, f"state.{fun}", args, kwargs)
    return _with_job(run, index, harvest, judge_states(harvest, low, is_test=bool(kwargs.get("test"))))


async def call_function(run: RunContext, index: int, low: Low) -> Result:
    name, args = low["name"], low.get("arg") or []
    warnings = {"warnings": ["Please specify 'arg' as a list of arguments."]} if isinstance(args, str) else {}
    if run.state.spec["test"]:
        return result_of(None, f"Function {name} would be executed on target {low.get('tgt')}") | warnings
    args = args.split() if isinstance(args, str) else args
    if not isinstance(args, list) or not isinstance(kwargs := low.get("kwarg") or {}, dict):
        raise BadMessage("`arg` must be a list, and `kwarg` a map")
    harvest, rejected = await _harvest(run, index, low, name, args, kwargs), []
    if low.get("fail_function"):
        values = [answer.get("return") for answer in harvest.returns.values()]
        verdicts = await run.in_worker("orchestration.functions", function=low["fail_function"], values=values)
        rejected = [minion for minion, is_content in zip(harvest.returns, verdicts, strict=True) if not is_content]
    return _with_job(run, index, harvest, judge_function(harvest, name, low, rejected) | warnings)


async def kill(run: RunContext, index: int) -> None:
    """Of a step that is cancelled."""
    progress, parts = run.state.progress[index], run.parts
    job = await run.patiently(lambda: parts.cache.load(progress.jid))
    minions = sorted(progress.sweep.active) if progress.sweep else job.minions if job else []
    if minions:
        order = JobRequest(Target(minions, "list"), KILL_JOB, [progress.jid])
        with contextlib.suppress(AuthorizationError):  # It is blacklisted.
            await run.patiently(lambda: parts.operations.publish(run.operator.as_master(), order))
    if progress.sweep:
        await run.record(*({"is": "returned", "step": index, "minion": one, "ending": CANCELLED} for one in minions))


def _with_job(run: RunContext, index: int, harvest: Harvest, result: Result) -> Result:
    has_jid = harvest.returns and harvest.sweep is None
    result |= {"__jid__": run.state.progress[index].jid} if has_jid else {}
    return result | {"is_unknown": bool(harvest.unknown) and result["result"] is False}


async def _harvest(run: RunContext, index: int, low: Low, fun: str, args: list[Any], kwargs: dict[str, Any]) -> Harvest:
    if "tgt" not in low:
        raise BadMessage(f"Missing parameter tgt for state salt.{low['fun']}")
    progress, tgt, kind = run.state.progress[index], low["tgt"], low.get("tgt_type") or "glob"
    extras = {name: low[name] for name in ("ret_config", "ret_kwargs") if low.get(name)}
    timeout = None if low.get("timeout") is None else float(low["timeout"])
    order = JobRequest(
        Target(tgt, kind), fun, with_keywords(args, kwargs), returners(low.get("ret")), progress.jid, extras, timeout
    )
    if not (progress.is_sent or progress.sweep):
        shown = masked({"arg": args, "kwarg": kwargs, "tgt_type": kind, "timeout": timeout, "ret": order.ret})
        run.fire_arguments({"type": low["fun"], "tgt": tgt, "name": low["name"], "args": shown})
    if low.get("batch"):
        fails_hard = (low.get("failhard") is True or run.state.spec["failhard"]) and not run.state.spec["test"]
        return await _in_batches(run, index, order, Pace([str(low["batch"])], "0" if fails_hard else None))
    if progress.is_sent:
        job = await run.patiently(lambda: run.parts.cache.load(order.jid))
        if job or not run.surely_cached(progress.attempt_began):
            expected = job or await run.parts.operations.visible_targets(run.operator, order)
            return await _collect(run, order, list(expected.minions), progress.away)
    return await _send(run, index, order, low.get("subset"))


async def _send(run: RunContext, index: int, order: JobRequest, subset: Any) -> Harvest:
    operations = run.parts.operations
    if subset:
        order = dataclasses.replace(order, target=await subset_of(run, order, int(subset)))
    expected = (await operations.visible_targets(run.operator, order)).minions
    await run.until_back(expected)
    if run.state.cancelled:
        return Harvest()
    await run.record({"is": "sent", "step": index, "away": run.parts.away(expected)})
    gathered = await run.patiently(lambda: operations.gather(run.operator, order, order.timeout))
    silent = [one for one in (*gathered.silent, *gathered.missing) if one not in gathered.returns]
    return Harvest(dict(gathered.returns), [one for one in silent if not run.parts.is_syndic(one)])


async def _collect(run: RunContext, order: JobRequest, minions: list[str], away: list[str]) -> Harvest:
    """The returns of a job that an earlier executor has sent."""
    harvest, clock = Harvest(), run.parts.clock

    def hear(minion: str, data: Load) -> None:
        harvest.returns.setdefault(minion, data)
        follower.waiter.returned(minion)
        follower.watch.wake()

    with run.parts.operations.following(run.operator, order.timeout, None, TRIES) as follower:
        follower.waiter.expect(order.jid, set(minions).difference(away), clock.seconds())
        follower.waiter.allow_for_restart(clock.seconds())
        await run.patiently(lambda: follower.watch.catch_up(order.jid, hear))
        while follower.waiter.awaited and not follower.watch.is_abandoned:
            with contextlib.suppress(AuthorizationError):  # Those who cannot be asked then count as silent.
                await follower.wait(math.inf)
    for minion in (one for one in minions if one not in harvest.returns and not run.parts.is_syndic(one)):
        (harvest.silent if minion in away else harvest.unknown).append(minion)
    return harvest


async def _in_batches(run: RunContext, index: int, order: JobRequest, pace: Pace) -> Harvest:
    harvest = Harvest(sweep=await Sweeper(run, index, order, pace).run())
    assert harvest.sweep is not None
    ended = harvest.sweep.ended
    async for entry in run.log.entries(run.state.progress[index].position):
        if entry["is"] == "returned" and entry["step"] == index and "data" in entry:
            harvest.returns[entry["minion"]] = entry["data"]
    harvest.returns = {minion: data for minion, data in harvest.returns.items() if isinstance(ended.get(minion), int)}
    harvest.silent = [minion for minion, ending in ended.items() if ending == SILENT]
    harvest.unknown = [minion for minion, ending in ended.items() if ending == UNKNOWN]
    return harvest
