"""The steps that run on the master: runners, wheel functions, nested runs and other states."""

from typing import Any

from twisted.internet.defer import Deferred, FirstError, gatherResults

from tmaster.access.functions import Kind
from tmaster.access.masking import masked
from tmaster.errors import BadMessage, LimitExceeded
from tmaster.sansio.arguments import parse_arguments
from tmaster.sansio.runs.highdata import Low
from tmaster.sansio.runs.judging import Result, result_of
from tmaster.sansio.runs.ordering import FROM_FILES, arguments_of
from tmaster.sansio.runs.requisites import Gate

from .context import RunContext
from .results import result_of_run

UNKNOWN = "The master stopped during this step, so its outcome is unknown."
# Salt takes them for the engine's, and gives them to no runner.
_NOT_FOR_RUNNERS = ("saltenv", "runas", "umask", "check_cmd", "full_return")


def unknown() -> Result:
    return result_of(False, UNKNOWN) | {"is_unknown": True}


async def call_runner(run: RunContext, index: int, low: Low) -> Result:
    kind: Kind = "wheel" if low["fun"] == "wheel" else "runner"
    name, progress = low["name"], run.state.progress[index]
    if run.state.spec["test"]:
        return result_of(None, f"{kind.title()} function '{name}' would be executed.")
    found = await _nested(run, index) or (await _stored(run, progress.jid) if progress.is_sent else None)
    native = run.parts.operations.functions.find(kind, name)
    if found is None and progress.is_sent and not (native and native.durable):  # A run without a log has done nothing.
        return unknown()
    if found is None:
        await run.record({"is": "sent", "step": index})
        found = await _call(run, kind, name, low, progress.jid)
    value, success = found
    success = success and not (isinstance(value, dict) and "Error" in value)
    comment = f"{kind.title()} function '{name}' {'executed' if success else 'failed'}."
    return result_of(success, comment, {"return": value}) | {"__jid__": progress.jid}


async def call_runners(run: RunContext, index: int, low: Low) -> Result:
    """`salt.parallel_runners`"""
    runners = low.get("runners")
    if not isinstance(runners, dict) or not all(isinstance(each, list) for each in runners.values()):
        raise BadMessage("`runners` must map each id to a list with `name` and `kwarg`")
    if run.state.spec["test"]:
        return result_of(None, f"The runners {', '.join(map(str, runners))} would be executed.")
    if run.state.progress[index].is_sent:
        return unknown()
    await run.record({"is": "sent", "step": index})
    lows = [
        {"name": id, "__env__": low["__env__"]} | {key: value for each in given for key, value in each.items()}
        for id, given in runners.items()
    ]
    calls = [Deferred.fromCoroutine(_call(run, "runner", each["name"], each, "")) for each in lows]
    try:
        found = dict(zip(runners, await gatherResults(calls, consumeErrors=True), strict=True))
    except FirstError as error:
        error.subFailure.raiseException()
    failed = [str(id) for id, (_, success) in found.items() if not success]
    comment = f"Runner {', '.join(failed)} failed." if failed else "All runner functions executed successfully."
    return result_of(not failed, comment, {"ret": {id: value for id, (value, _) in found.items()}})


async def run_state(run: RunContext, index: int, low: Low) -> Result:
    """In a worker, or in the Salt helper."""
    state = run.state
    if state.progress[index].is_sent and low["state"] != "test":
        return unknown()
    await run.record({"is": "sent", "step": index})
    watched = [
        "{state}: {__id__}".format_map(state.steps[other].low)
        for kind, other in state.steps[index].needs
        if kind == "watch" and (outcome := state.progress[other].outcome) and outcome.has_changes
    ]
    is_watching = state.gate(index) is Gate.WATCHED
    return dict(await run.in_worker("orchestration.state", low=low, watched=watched if is_watching else None))


async def _nested(run: RunContext, index: int) -> tuple[Any, bool] | None:
    """A run that this step has started before: it may have gone on meanwhile, or is now to be resumed."""
    progress = run.state.progress[index]
    if (child := await run.patiently(lambda: run.runs.find(progress.jid))) is None:
        return None
    if not progress.is_sent:
        await run.patiently(lambda: run.runs.resume(child, run.operator.name))
        await run.record({"is": "sent", "step": index})
    await run.runs.ended(child)
    return await run.patiently(lambda: result_of_run(child)), child.state.has_succeeded


async def _stored(run: RunContext, jid: str) -> tuple[Any, bool] | None:
    for answer in (await run.patiently(lambda: run.parts.cache.returns(jid))).values():
        return answer["return"].get("return"), bool(answer["return"].get("success"))
    return None


async def _call(run: RunContext, kind: Kind, name: str, low: Low, jid: str) -> tuple[Any, bool]:
    """Its value as events may show it, since the run's result goes where they go."""
    operations = run.parts.operations
    given = {key: value for key, value in arguments_of(low).items() if key not in _NOT_FOR_RUNNERS}
    args, kwargs = parse_arguments(given.pop("arg", None) or []) if kind == "runner" else ([], {})
    kwargs |= {**(given.pop("kwarg", None) or {}), **given} if kind == "runner" else given
    native, env = operations.functions.find(kind, name), low.get("saltenv") or low["__env__"]
    if "saltenv" in native.signature.parameters if native else env != "base":
        kwargs["saltenv"] = env
    if name in FROM_FILES:
        kwargs["orchestration_jid"] = run.orchestration_jid
    run.fire_arguments({"type": kind, "name": name, "args": masked(args), "kwargs": masked(kwargs)})

    async def start() -> Any:
        return operations.start_function(kind, run.operator, name, args, kwargs, optional=["saltenv"], jid=jid)

    outcome = await (await run.patiently(start, (LimitExceeded,))).finished
    return outcome.shown, outcome.success
