"""What the back ends that serve folders have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ParamSpec, TypeVar

from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IReactorTime

from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.threads import Threads
from tmaster.runtime.watcher import Watcher

from .finder import Finder
from .index import Index, Scanner
from .policy import Policy
from .witness import Mounts

P = ParamSpec("P")
T = TypeVar("T")


class ReadingThreads:
    """A network mount can hang, so once one is in use its reads stay off the threads that store jobs and keys."""

    def __init__(self, mounts: Mounts, local: Threads, slow: Threads) -> None:
        self._mounts = mounts
        self._local = local
        self._slow = slow

    def run(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Deferred[T]:
        return (self._slow if self._mounts.any_shared else self._local).run(function, *args, **kwargs)


@dataclass(frozen=True)
class FolderReader:
    watcher: Watcher
    clock: IReactorTime
    threads: Threads
    mounts: Mounts
    hash_type: str
    log: ThrottledLog

    def index(self, name: str, scan: Scanner) -> Index:
        return Index(name, scan, self.watcher, self.clock, self.threads, self.mounts, self.log)

    def finder(self, backend: str, policy: Policy) -> Finder:
        return Finder(backend, policy, self.hash_type, self.threads, self.mounts, self.log)
