"""Patterns such as `roles/{pillar[roles]}`, from which Vault's paths, policies and metadata are made."""

import itertools
import math
from collections.abc import Mapping
from string import Formatter
from typing import Any

from tmaster.errors import LimitExceeded

MAX_EXPANSIONS = 1000


def expand(pattern: str, values: Mapping[str, Any]) -> list[str]:
    """One text for each item of each list or map that the pattern names. None at all if it names what is absent.

    Salt formats a list's items again, which lets a grain hold placeholders of its own. Here they stay text.
    """
    formatter = Formatter()
    parts = list(formatter.parse(pattern))
    try:
        found = {name: formatter.get_field(name, (), values)[0] for _, name, _, _ in parts if name is not None}
    except (LookupError, TypeError, AttributeError):
        return []
    choices = [value if isinstance(value, list | dict) else [value] for value in found.values()]
    if math.prod(map(len, choices)) > MAX_EXPANSIONS:
        raise LimitExceeded(f"the pattern {pattern!r} stands for more than {MAX_EXPANSIONS} names")

    def filled(chosen: Mapping[str, Any]) -> str:
        return "".join(
            literal + ("" if name is None else format(formatter.convert_field(chosen[name], conversion), spec or ""))
            for literal, name, spec, conversion in parts
        )

    return [filled(dict(zip(found, chosen, strict=True))) for chosen in itertools.product(*choices)]


def names_a_list(pattern: str, values: Mapping[str, Any]) -> bool:
    """For a pattern that `expand` can fill."""
    formatter = Formatter()
    names = (name for _, name, _, _ in formatter.parse(pattern) if name is not None)
    return any(isinstance(formatter.get_field(name, (), values)[0], list | dict) for name in names)
