"""Clients of a master. The names here make up the blocking one, for scripts: it does not import Twisted."""

from .blocking import Client
from .credentials import Password, Token, UserKey
from .errors import CallFailed, MasterDown, NoMinions, NoSuchJob, Unreachable
from .events import Event
from .jobs import Order, Published, Result, Status
from .runs import Rollout

__all__ = [
    "CallFailed",
    "Client",
    "Event",
    "MasterDown",
    "NoMinions",
    "NoSuchJob",
    "Order",
    "Password",
    "Published",
    "Result",
    "Rollout",
    "Status",
    "Token",
    "Unreachable",
    "UserKey",
]
