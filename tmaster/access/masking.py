"""Copies of arguments and results without their secrets."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from tmaster.sansio.acl import Invocation
from tmaster.sansio.secrecy import HIDDEN, is_secret_name, without_secrets

MAX_DEPTH = 64

# Functions whose arguments are secrets or the content of files, whatever they are called.
_SECRET_FUNCTION = re.compile(
    r"passw|secret|token|^cp\.recv|^sdb\.set|^vault\.(?:write|patch|get_)|_roots\.write|^config\.(?:apply|update)"
)


def holds_private_key(value: Any, depth: int = 0) -> bool:
    if isinstance(value, str):
        return "PRIVATE KEY-----" in value
    if isinstance(value, bytes):
        return b"PRIVATE KEY-----" in value
    if isinstance(value, Mapping):
        value = list(value.values())
    if not isinstance(value, list | tuple):
        return False
    return depth >= MAX_DEPTH or any(holds_private_key(item, depth + 1) for item in value)


def masked(value: Any, depth: int = 0) -> Any:
    """Hides what is filed under a secret's name, what is assigned to one in text, logins in URLs, and private keys."""
    if depth >= MAX_DEPTH:
        return HIDDEN
    if isinstance(value, Mapping):
        return {name: HIDDEN if is_secret_name(name) else masked(item, depth + 1) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [masked(item, depth + 1) for item in value]
    if holds_private_key(value):
        return HIDDEN
    return without_secrets(value) if isinstance(value, str) else value


def masked_call(call: Invocation, parameters: Sequence[str] = ()) -> Invocation:
    """`parameters` are the names of the positional arguments, where they are known."""
    if _SECRET_FUNCTION.search(call.fun):
        return Invocation(call.fun, [HIDDEN] * len(call.args), dict.fromkeys(call.kwargs, HIDDEN))
    secret = {index for index, name in enumerate(parameters) if is_secret_name(name) or name == "pillar"}
    args = [HIDDEN if index in secret else value for index, value in enumerate(call.args)]
    kwargs = {name: HIDDEN if name == "pillar" else value for name, value in call.kwargs.items()}
    return Invocation(call.fun, masked(args), masked(kwargs))
