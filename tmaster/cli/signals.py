"""Ctrl-C, SIGTERM and SIGHUP all end a command the same way: it prints what it has, and says what goes on."""

import contextlib
import signal
from collections.abc import Iterator

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.exit_status = 128 + number


@contextlib.contextmanager
def interruptible(*, at_once: bool = False) -> Iterator[list[Interrupted]]:
    """The first signal is only put into the list, for the caller to raise where no result can get lost.

    A second one is raised wherever the command is. A signal that was ignored, as under `nohup`, stays so.
    """
    received: list[Interrupted] = []

    def receive(number: int, frame: object) -> None:
        received.append(Interrupted(number))
        # A terminal that closes sends SIGHUP twice, once by itself and once through the shell.
        if at_once or (len(received) > 1 and number != signal.SIGHUP):
            raise received[0]

    before = {each: signal.signal(each, receive) for each in _SIGNALS if signal.getsignal(each) != signal.SIG_IGN}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
