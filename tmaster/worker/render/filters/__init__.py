"""Salt's additions to Jinja's filters and tests. Templates pass arguments by Salt's names, so those are kept."""

from collections.abc import Callable
from typing import Any

from jinja2 import pass_context

from . import collections, formats, host, network, text

ONLY_IN_SALT = (
    "dns_check",
    *(f"json_{verb}_{shape}" for verb in ("encode", "decode") for shape in ("dict", "list")),
    "mysql_to_dict",
    "xml",
)


def afresh(function: Callable[..., Any]) -> Callable[..., Any]:
    """Jinja runs a filter on a constant while it compiles, and we keep what it compiles. Not if it takes a context."""
    return pass_context(lambda _context, /, *args, **kwargs: function(*args, **kwargs))


FILTERS: dict[str, Callable[..., Any]] = {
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
