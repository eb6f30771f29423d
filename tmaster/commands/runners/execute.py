"""`salt.execute`: a job, and its returns."""

from typing import Any

from tmaster.access import JobRequest
from tmaster.access.functions import BadArguments, FunctionCall
from tmaster.access.orders import EXTRAS
from tmaster.sansio.targeting import Target

from . import arguments


async def execute(
    call: FunctionCall,
    tgt: Any,
    fun: Any,
    arg: Any = (),
    timeout: Any = None,
    tgt_type: Any = "glob",
    ret: Any = "",
    jid: Any = "",
    kwarg: Any = None,
    *,
    full_return: Any = False,
    gather_job_timeout: Any = None,
    delimiter: Any = ":",
    **extras: Any,
) -> dict[str, Any]:
    """By minion. One that stays silent has False."""
    if unknown := sorted(extras.keys() - set(EXTRAS)):
        raise BadArguments(f"There is no argument {unknown[0]!r:.100}. Those of the function go in `arg` and `kwarg`.")
    args = list(arg) if isinstance(arg, list | tuple) else [] if arg is None else [arg]
    if keywords := arguments.mapping("kwarg", kwarg):
        args.append({**keywords, "__kwarg__": True})
    whole = arguments.flag("full_return", full_return)
    ret, jid = arguments.maybe_text("ret", ret) or "", arguments.maybe_text("jid", jid) or ""
    gathered = await call.gather(
        JobRequest(Target(tgt, tgt_type, delimiter), fun, args, ret, jid, extras),
        arguments.seconds("timeout", timeout),
        arguments.seconds("gather_job_timeout", gather_job_timeout),
    )
    answers = {minion: _whole(each) if whole else each.get("return") for minion, each in gathered.returns.items()}
    return dict.fromkeys(gathered.silent, False) | answers


def _whole(answer: dict[str, Any]) -> dict[str, Any]:
    return {"ret": answer.get("return")} | {name: answer[name] for name in ("out", "retcode", "jid") if name in answer}
