"""Starts processes at a cost that does not grow with the fleet.

Twisted asks about each open descriptor before it spawns, which holds the reactor for 30 ms with 5,000 minions. Python
and libzmq open theirs as close-on-exec, and every program that the master starts closes any others itself.
"""

import contextlib
import fcntl
import os
import signal
from collections.abc import Mapping, Sequence
from typing import Any

from twisted.internet.interfaces import IProcessProtocol
from twisted.internet.process import Process

_STANDARD = {0, 1, 2}


def install_spawning(reactor: Any) -> None:
    """Only for the daemon's own reactor: it takes just the arguments that the master uses."""

    def spawn(
        protocol: IProcessProtocol,
        executable: str,
        args: Sequence[str],
        env: Mapping[str, str],
        *,
        childFDs: Mapping[int, int | str] | None = None,
    ) -> Process:
        return _Process(reactor, executable, args, env, None, protocol, childFDs=childFDs)

    reactor.spawnProcess = spawn


class _Process(Process):
    def _fork(self, path: Any, uid: Any, gid: Any, executable: Any, args: Any, environment: Any, **kwargs: Any) -> None:
        given: dict[int, int] = kwargs["fdmap"]
        ignored = [number for number in signal.valid_signals() if signal.getsignal(number) == signal.SIG_IGN]
        with contextlib.ExitStack() as copies:
            actions: list[tuple[int, ...]] = [(os.POSIX_SPAWN_CLOSE, number) for number in _STANDARD - given.keys()]
            for number, descriptor in given.items():
                # From above the child's numbers, so that placing one cannot overwrite another.
                copy = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, max(*given, *_STANDARD) + 1)
                copies.callback(os.close, copy)
                actions.append((os.POSIX_SPAWN_DUP2, copy, number))
            self.pid = os.posix_spawnp(executable, args, environment, file_actions=actions, setsigdef=ignored)
        self.status = -1
