"""Salt's additions to Jinja's filters and tests. Templates pass arguments by Salt's names, so those are kept."""

import functools
from collections.abc import Callable
from typing import Any

from jinja2 import Environment, pass_context, pass_environment
from jinja2.runtime import Context

from . import collections, formats, host, network, text

ONLY_IN_SALT = (
    "dns_check",
    *(f"json_{verb}_{shape}" for verb in ("encode", "decode") for shape in ("dict", "list")),
    "mysql_to_dict",
    "xml",
)


def afresh(function: Callable[..., Any]) -> Callable[..., Any]:
    """Jinja runs a filter on a constant while it compiles, and we keep what it compiles. Not if it takes a context."""
    return pass_context(functools.wraps(function)(lambda _context, /, *args, **kwargs: function(*args, **kwargs)))


@pass_environment
def _method_call(environment: Environment, obj: Any, f_name: str, *args: Any, **kwargs: Any) -> Any:
    """Salt's version goes around the sandbox."""
    return environment.getattr(obj, f_name)(*args, **kwargs) if hasattr(obj, f_name) else None


@pass_context
def _http_query(
    context: Context, url: str, method: str = "GET", params: Any = None, data: Any = None, **more: Any
) -> Any:
    query = (context.get("salt") or context["__salt__"])["http.query"]
    return query(url, method=method, params=params, data=data, **more)


FILTERS: dict[str, Callable[..., Any]] = {
    "http_query": _http_query,
    "method_call": _method_call,
    **collections.FILTERS,
    **formats.FILTERS,
    **network.FILTERS,
    **text.FILTERS,
    **{name: afresh(function) for name, function in host.FILTERS.items()},
}

TESTS: dict[str, Callable[..., Any]] = {
    "list": collections.is_list,
    "match": lambda *args, **kwargs: text.regex_match(*args, **kwargs) is not None,
}
