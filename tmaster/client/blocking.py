"""The blocking client."""

import os
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any, TypeVar

from .credentials import Credentials, Password, Token
from .events import EventStream
from .following import Batch, Run
from .jobs import Order, Published, Result
from .master import MasterCommands
from .settings import ClientSettings, load_settings

R = TypeVar("R", bound=Run)


class Client:
    """Talks to a running master as Salt's tools do. It keeps no connection, and threads may share it.

    `config` is the master's file or its folder. Without `credentials` it uses the caller's key or saved token.
    """

    def __init__(
        self, config: str | os.PathLike[str] | ClientSettings | None = None, credentials: Credentials | None = None
    ) -> None:
        self.settings = config if isinstance(config, ClientSettings) else load_settings(config)
        self._master = MasterCommands(self.settings, credentials)

    def run(self, target: str | list[str], function: str, /, *args: Any, **kwargs: Any) -> dict[str, Result]:
        """Runs a function on a glob or a list of ids, and waits for the result of each minion."""
        return {result.minion: result for result in self.follow(Order(target, function, args, kwargs))}

    def publish(self, order: Order) -> Published:
        """Sends the job and does not wait."""
        return self._master.publish(order)

    def follow(self, order: Order, *, timeout: float | None = None) -> Run:
        """Sends the job. Iterating gives each minion's result as it comes."""
        return _started(Run(self._master, timeout), lambda run: run.publish(order))

    def batch(
        self,
        order: Order,
        size: int | str,
        *,
        max_failures: int | str | None = None,
        pause: float = 0,
        timeout: float | None = None,
    ) -> Run:
        """Like `follow`, on `size` minions at a time (a count, or such as "10%"). It moves on as it is iterated."""
        return _started(Batch(self._master, timeout, order, size, max_failures, pause), Batch.start)

    def runner(self, function: str, /, *args: Any, **kwargs: Any) -> Any:
        """What a runner returns, however long it takes."""
        return self._master.runner(function, args, kwargs, None)

    def wheel(self, function: str, /, *args: Any, **kwargs: Any) -> Any:
        return self._master.wheel(function, args, kwargs, None)

    def events(self, *patterns: str) -> EventStream:
        """The events from now on whose tag matches one of the globs, or all of them."""
        return EventStream(self.settings, lambda tag: not patterns or any(fnmatchcase(tag, one) for one in patterns))

    def make_token(self, password: Password) -> Token:
        return self._master.make_token(password)

    def describe_token(self, token: Token) -> dict[str, Any]:
        """Its `name`, `eauth` and `expire`; empty for one that is unknown or has expired."""
        return self._master.describe_token(token)


def _started(run: R, start: Callable[[R], object]) -> R:
    try:
        start(run)
    except BaseException:
        run.close()
        raise
    return run
