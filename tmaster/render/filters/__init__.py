"""Salt's additions to Jinja's filters and tests. Templates pass arguments by Salt's names, so those are kept."""

from collections.abc import Callable
from typing import Any

from . import collections, formats, network, text

FILTERS: dict[str, Callable[..., Any]] = {
    **collections.FILTERS,
    **formats.FILTERS,
    **network.FILTERS,
    **text.FILTERS,
}

TESTS: dict[str, Callable[..., Any]] = {
    "list": collections.is_list,
    "match": lambda *args, **kwargs: text.regex_match(*args, **kwargs) is not None,
}
