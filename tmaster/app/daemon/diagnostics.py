"""SIGUSR1 writes every thread's stack to a file. SIGUSR2 starts a profile of the reactor, and the next one saves it."""

import marshal
import signal
import sys
import threading
import traceback
from pathlib import Path
from typing import Any

from twisted.internet.interfaces import IReactorFromThreads
from twisted.logger import Logger

from tmaster.storage.files.disk import make_folder, write_atomically

_log = Logger(namespace="tmaster.daemon")


class Diagnostics:
    """The work is done in the signal handler, since these are wanted most when the reactor is stuck."""

    def __init__(self, reactor: IReactorFromThreads, folder: Path) -> None:
        self._reactor = reactor
        self._folder = folder
        self._profile: Any = None

    def install(self) -> None:
        signal.signal(signal.SIGUSR1, lambda *_: self.dump_stacks())
        signal.signal(signal.SIGUSR2, lambda *_: self.toggle_profile())

    def dump_stacks(self) -> None:
        names = {thread.ident: thread.name for thread in threading.enumerate()}
        stacks = (
            f"Thread {names.get(ident, ident)}:\n{''.join(traceback.format_stack(frame))}"
            for ident, frame in sys._current_frames().items()
        )
        self._save("stacks.txt", "\n".join(stacks).encode(errors="replace"))

    def toggle_profile(self) -> None:
        import cProfile

        profile, self._profile = self._profile, None
        if profile is not None:
            profile.create_stats()
            self._save("profile.pstats", marshal.dumps(profile.stats))
            return
        profile = cProfile.Profile()
        try:
            profile.enable()
        except ValueError as error:  # Another profiler is active.
            self._say("cannot profile: {error}", error=error)
        else:
            self._profile = profile
            self._say("profiling until the next SIGUSR2")

    def _save(self, name: str, content: bytes) -> None:
        try:
            make_folder(self._folder, 0o700)
            write_atomically(self._folder / name, content)
        except OSError as error:
            self._say("cannot write {name}: {error}", name=name, error=error)
        else:
            self._say("wrote {path}", path=self._folder / name)

    def _say(self, format: str, **fields: Any) -> None:
        """Not from the handler, which may have interrupted the log itself."""
        self._reactor.callFromThread(_log.warn, format, **fields)
