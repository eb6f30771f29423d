"""Slows down the guessing of passwords."""

import contextlib
import ipaddress
from collections import Counter
from collections.abc import AsyncIterator

from twisted.internet.interfaces import IReactorTime

from tmaster.errors import AuthenticationError, LimitExceeded
from tmaster.runtime.turns import Turns

from .origins import parse_address

MAX_WAITING_LOGINS = 500
MAX_REMEMBERED = 20_000
NAMES_PER_ADDRESS = 10  # An address as a whole gets this many times the failures of one name.

_Key = tuple[str, ...]


class Throttled(AuthenticationError):
    """Too many logins failed, so this one was not tried."""


class LoginThrottle:
    """Failures count for one name from one address, so that nobody can lock another address out.

    They also count for the address as a whole, unless it is loopback, where salt-api speaks for all its users.
    """

    def __init__(self, clock: IReactorTime, failures: int, pause: float) -> None:
        self._failures = failures
        self._pause = pause
        self._clock = clock
        self._failed: dict[_Key, tuple[int, float]] = {}  # The count and the latest time, oldest first.
        self._locks: dict[_Key, Turns] = {}
        self._waiting: Counter[_Key] = Counter()

    def reconfigure(self, failures: int, pause: float) -> None:
        self._failures, self._pause = failures, pause

    @contextlib.asynccontextmanager
    async def attempt(self, address: str, backend: str, username: str) -> AsyncIterator[None]:
        """An AuthenticationError from the body is a failure. Attempts on one name take turns, so a burst counts."""
        source = _source(address)
        key = (source or address, backend, "".join(username.casefold().split()))
        limits = {key: self._failures} | ({(source,): self._failures * NAMES_PER_ADDRESS} if source else {})
        async with self._turn(key):
            if any(self._count(counted) >= limit for counted, limit in limits.items()):
                raise Throttled(f"too many failed logins; try again in {self._pause:g} seconds")
            try:
                yield
            except AuthenticationError:
                for counted in limits:
                    self._note_failure(counted)
                raise
            self._failed.pop(key, None)

    @contextlib.asynccontextmanager
    async def _turn(self, key: _Key) -> AsyncIterator[None]:
        if self._waiting.total() >= MAX_WAITING_LOGINS:
            raise LimitExceeded(f"{MAX_WAITING_LOGINS} logins are waiting")
        self._waiting[key] += 1
        try:
            async with self._locks.setdefault(key, Turns(1)):
                yield
        finally:
            self._waiting[key] -= 1
            if not self._waiting[key]:
                del self._waiting[key], self._locks[key]

    def _count(self, key: _Key) -> int:
        count, latest = self._failed.get(key, (0, 0.0))
        return count if self._clock.seconds() - latest < self._pause else 0

    def _note_failure(self, key: _Key) -> None:
        count = self._count(key) + 1
        self._failed.pop(key, None)
        self._failed[key] = (count, self._clock.seconds())
        if len(self._failed) > MAX_REMEMBERED:
            del self._failed[next(iter(self._failed))]


def _source(text: str) -> str | None:
    """What counts as one sender: an IPv4 address or an IPv6 subnet."""
    address = parse_address(text)
    if address is None or address.is_loopback:
        return None
    return str(address if address.version == 4 else ipaddress.ip_network((address, 64), strict=False))
