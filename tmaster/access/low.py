"""A job as Salt's `LocalClient` takes it and answers it: a flat map of fields, which Salt calls low data.

The REST API's `local` clients, the runner `salt.execute` and the reactor's `local` actions all have this shape. As in
Salt, a field that means nothing here is passed over, since clients put their own bookkeeping into the same map.
"""

from collections.abc import Mapping
from typing import Any

from tmaster.config.schema import BadValue, Parser, flag, number
from tmaster.errors import BadMessage
from tmaster.sansio.arguments import listed, with_keywords
from tmaster.sansio.targeting import Target

from .orders import EXTRAS, Gathered, JobRequest

Low = Mapping[str, Any]

_NO_KEY = "Minion did not return. [No response]"  # Clients search the result for these words.

seconds = number(0, 10**9)


def job_request(low: Low) -> JobRequest:
    if low.get("tgt") is None:
        raise BadMessage("field 'tgt' is missing")
    fun, kwargs = low.get("fun", ""), keywords_in(low)
    if kwargs and isinstance(fun, list):
        raise BadMessage("a job of several functions has its keyword arguments in each function's list")
    return JobRequest(
        target=Target(low["tgt"], low.get("tgt_type") or low.get("expr_form") or "glob", low.get("delimiter") or ":"),
        fun=fun,
        arg=with_keywords(listed(low.get("arg")), kwargs),
        ret=returners(low.get("ret")),
        jid=str(low.get("jid") or ""),
        extras={name: low[name] for name in EXTRAS if name in low},
        timeout=field_of(low, "timeout", seconds),
        nocache=bool(field_of(low, "nocache", flag)),
    )


def keywords_in(low: Low) -> dict[str, Any]:
    """Some languages write an empty map as `[]`. Salt drops any other list unseen, and with it a `test=True`."""
    kwargs = low.get("kwarg") or {}
    if isinstance(kwargs, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in kwargs):
        kwargs = {str(name): value for name, value in kwargs}
    if not isinstance(kwargs, dict) or not all(isinstance(name, str) for name in kwargs):
        raise BadMessage("field 'kwarg' must be a map of names to values")
    return {name: value for name, value in kwargs.items() if name != "__kwarg__"}


def returners(value: object) -> str:
    names = listed(value or None)
    if not all(isinstance(name, str) for name in names):
        raise BadMessage("field 'ret' must name returners")
    return ",".join(names)


def field_of(low: Low, name: str, parse: Parser[Any]) -> Any:
    """None if it is absent or blank. A form gives every value as text."""
    try:
        return None if low.get(name) in (None, "") else parse(low[name])
    except BadValue as error:
        raise BadMessage(f"field {name!r}: {error.message:.100}") from None


def answers_of(gathered: Gathered, full_return: bool) -> dict[str, Any]:
    """By id. A silent minion has False, as before 3008. A listed id that has no key has Salt's complaint."""
    no_key = {"return": _NO_KEY, "out": "no_return", "retcode": 1}
    returns = dict.fromkeys(gathered.missing if gathered.jid else (), no_key) | gathered.returns
    return dict.fromkeys(gathered.minions, False) | {
        minion: _whole(data) if full_return else data["return"] for minion, data in returns.items()
    }


def _whole(data: Low) -> dict[str, Any]:
    return {"ret": data["return"]} | {name: data[name] for name in ("retcode", "jid", "out") if name in data}
