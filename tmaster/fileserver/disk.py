"""What the back ends that serve folders have in common."""

from collections.abc import Callable
from dataclasses import dataclass

from tmaster.runtime.logs import ThrottledLog
from tmaster.runtime.threads import Threads
from tmaster.runtime.watcher import Watcher

from .finder import Finder
from .index import Index
from .policy import Policy
from .scan import Scan
from .witness import Mounts


@dataclass(frozen=True)
class Disk:
    watcher: Watcher
    threads: Threads
    mounts: Mounts
    hash_type: str
    log: ThrottledLog

    def index(self, name: str, scan: Callable[[], Scan]) -> Index:
        return Index(name, scan, self.watcher, self.threads, self.mounts, self.log)

    def finder(self, backend: str, policy: Policy) -> Finder:
        return Finder(backend, policy, self.hash_type, self.threads, self.mounts, self.log)
