"""Sends up what stock tools do to this master's files."""

from collections.abc import Callable, Iterable

from twisted.internet.interfaces import IReactorTime

from tmaster.errors import StorageError
from tmaster.runtime.tasks import Tasks
from tmaster.runtime.threads import Threads
from tmaster.runtime.timer import Debouncer
from tmaster.runtime.turns import Turns

GATHER_SECONDS = 0.05  # `salt-key` moves a key in two steps, which should go up as one.


class LocalChanges:
    """What cannot be sent waits for the next change or flush. It is bounded by the files themselves."""

    def __init__(
        self, clock: IReactorTime, push: Callable[[Iterable[str]], object], threads: Threads, tasks: Tasks
    ) -> None:
        self._push = push
        self._threads = threads
        self._names: set[str] = set()
        self._pushing = Turns(1)
        self._is_stopped = False
        self._soon = Debouncer(clock, GATHER_SECONDS, lambda: tasks.spawn("cluster-files", self.flush()))

    def __bool__(self) -> bool:
        return bool(self._names)

    def note(self, name: str) -> None:
        self._names.add(name)
        if not self._is_stopped:
            self._soon.start()

    async def flush(self) -> None:
        async with self._pushing:
            names, self._names = self._names, set()
            try:
                if names:
                    await self._threads.run(self._push, sorted(names))
            except (StorageError, OSError):
                self._names |= names
                raise

    async def stop(self) -> None:
        self._is_stopped = True
        self._soon.cancel()
        await self.flush()
