"""What checks a password: the interface, and the back ends that are one callable."""

import hmac
import inspect
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from tmaster.access.operator import Identity
from tmaster.errors import TmasterError
from tmaster.runtime.threads import Threads

# Takes a name and a password. Only True or an Identity lets the user in.
Check = Callable[[str, str], Identity | bool | Awaitable[Identity | bool | None] | None]


class BackendError(TmasterError):
    """The password could not be checked. The message is for the master's log, not for the caller."""


class AuthBackend(Protocol):
    async def check(self, username: str, password: str) -> Identity | None: ...

    async def rights(self, username: str, password: str, configured: list[Any]) -> list[Any]:
        """The user's ACL, given the entries that `external_auth` has for them. With a token, `password` is empty."""


class CallableBackend:
    """A coroutine function runs on the reactor. Any other runs in a thread, so it may block."""

    def __init__(self, check: Check, threads: Threads) -> None:
        self._check = check
        self._threads = threads

    async def check(self, username: str, password: str) -> Identity | None:
        answer: object
        if inspect.iscoroutinefunction(self._check):
            answer = self._check(username, password)
        else:
            [answer] = await self._threads.run(lambda: [self._check(username, password)])
        if inspect.isawaitable(answer):
            answer = await answer
        return answer if isinstance(answer, Identity) else Identity() if answer is True else None

    async def rights(self, username: str, password: str, configured: list[Any]) -> list[Any]:
        return configured


def same_secret(given: str, known: str) -> bool:
    return hmac.compare_digest(given.encode(errors="surrogatepass"), known.encode(errors="surrogatepass"))


def check_shared_secret(secret: str, username: str, password: str) -> bool:
    """For a front end that has checked the user itself."""
    return same_secret(password, secret)
