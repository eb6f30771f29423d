"""The installed Salt, and the values that cross to and from it."""

import contextvars
import datetime
import importlib
import importlib.util
import sys
from collections.abc import Mapping
from typing import Any


class Refusal(Exception):
    """Its arguments are the kind of error and the message."""


def salt(name: str) -> Any:
    return importlib.import_module("salt." + name)


def plain(value: Any) -> Any:
    """For msgpack, whatever it does not know."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, (set, frozenset)):
        return list(value)
    if isinstance(value, datetime.date):
        return sys.modules["msgpack"].ExtType(78, value.strftime("%Y%m%dT%H:%M:%S.%f").encode())
    if isinstance(value, (int, str)):
        return str(value)
    raise TypeError(f"cannot pack {type(value).__name__}")


def pack(value: Any) -> bytes:
    packb = importlib.import_module("msgpack").packb
    return bytes(packb(value, default=plain, use_bin_type=True, unicode_errors="surrogateescape"))


def stop_masking() -> None:
    """Salt 3008's `pillar.get` and its kin give asterisks, except while Salt's own pillar compiler is at work.

    The switch is replaced, not set, so that it also holds in threads that a module starts.
    """
    if importlib.util.find_spec("salt.utils.secret"):
        salt("utils.secret").mask_pillar = contextvars.ContextVar("mask_pillar", default=False)
