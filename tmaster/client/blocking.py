"""The blocking client."""

import os
from fnmatch import fnmatchcase
from typing import Any

from tmaster.sansio.runs.sweep import Pace

from .credentials import Credentials, Password, Token
from .events import EventStream
from .following import Run
from .jobs import Order, Published, Result
from .master import MasterCommands
from .runs import Batch, News, Rollout
from .settings import ClientSettings, load_settings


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
        run = Run(self._master, timeout)
        try:
            run.publish(order)
        except BaseException:
            run.close()
            raise
        return run

    def batch(
        self,
        order: Order,
        size: int | str,
        *,
        max_failures: int | str | None = None,
        pause: float = 0,
        timeout: float | None = None,
    ) -> Batch:
        """Like `follow`, on `size` minions at a time (a count, or such as "10%"). Closing it starts no more."""
        return self.attach(self.roll_out(order, Rollout(size, max_failures, pause), timeout=timeout))

    def roll_out(self, order: Order, rollout: Rollout, *, timeout: float | None = None) -> str:
        """Starts a rollout on the master, and gives its jid. Raises ValueError for a size that makes no sense."""
        if order.hold or order.metadata.get("hold"):
            raise ValueError("a batch cannot be held: returning minions would run it all at once")
        Pace.from_request(pace := rollout.to_wire())
        return self._master.roll_out(order, pace, timeout)

    def attach(self, jid: str) -> Batch:
        """The results of a rollout, from its start."""
        return Batch(self._master, jid)

    def start_runner(self, function: str, /, *args: Any, **kwargs: Any) -> str:
        """Gives its jid, and does not wait. An orchestration is stored by then."""
        return self._master.start_runner(function, args, kwargs, "under way")[0]

    def begin_runner(self, function: str, /, *args: Any, **kwargs: Any) -> tuple[str, Any]:
        """An orchestration's jid, to follow. For any other runner, "" and its result."""
        return self._master.start_runner(function, args, kwargs, "unless run")

    def news(self, jid: str) -> News:
        """What happens in an orchestration or a rollout, from its start to its end."""
        return News(self._master, jid)

    def plan(self, jid: str) -> dict[str, Any]:
        """A run's status and steps, and an orchestration's `result` so far."""
        return dict(self._master.runs("show", jid=jid, with_result=True))

    def open_runs(self) -> list[dict[str, Any]]:
        return list(self._master.runs("list"))

    def steer(self, jid: str, action: str) -> dict[str, Any]:
        """`pause`, `resume`, `approve`, `halt` or `cancel`. The last also takes an ordinary job."""
        return dict(self._master.runs(action, jid=jid))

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
