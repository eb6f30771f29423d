"""Clients of a master. The names here make up the blocking one, for scripts: it does not import Twisted."""

from .blocking import Client
from .credentials import Password, Token, UserKey
from .errors import CallFailed, MasterDown, NoMinions, Unreachable
from .events import Event
from .jobs import Order, Published, Result, Status

__all__ = [
    "CallFailed",
    "Client",
    "Event",
    "MasterDown",
    "NoMinions",
    "Order",
    "Password",
    "Published",
    "Result",
    "Status",
    "Token",
    "Unreachable",
    "UserKey",
]
