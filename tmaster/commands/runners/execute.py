"""`salt.execute`: a job, and its returns."""

from typing import Any

from tmaster.access.functions import BadArguments, FunctionCall
from tmaster.access.low import answers_of, job_request

from . import arguments

_RESTRAINTS = {"batch", "subset", "test"}


async def execute(
    call: FunctionCall,
    /,
    tgt: Any,
    fun: Any,
    arg: Any = (),
    timeout: Any = None,
    tgt_type: Any = "glob",
    ret: Any = "",
    jid: Any = "",
    kwarg: Any = None,
    **low: Any,
) -> dict[str, Any]:
    # Salt passes over these, and really runs on all minions at once what was meant as a trial or for a few.
    if restraints := sorted(name for name in _RESTRAINTS if low.get(name)):
        raise BadArguments(f"There is no argument {restraints[0]!r}. Those of the function go in `arg` and `kwarg`.")
    low |= {"tgt": tgt, "fun": fun, "arg": arg, "tgt_type": tgt_type, "ret": ret, "jid": jid, "kwarg": kwarg}
    gathered = await call.gather(
        job_request(low),
        arguments.seconds("timeout", timeout),
        arguments.seconds("gather_job_timeout", low.get("gather_job_timeout")),
    )
    return answers_of(gathered, arguments.flag("full_return", low.get("full_return")))
