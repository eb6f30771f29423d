"""A minion that records its jobs."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from twisted.internet.interfaces import IReactorTime

from tmaster.client.minion import MinionClient
from tmaster.sansio.crypto.rsa import PrivateKey
from tmaster.sansio.wire.fields import Load

from .network import MemoryTransport

_KEY_BITS = 1280  # The least that carries every algorithm, and several times quicker than a real key.


@lru_cache(maxsize=1024)
def key_for(name: str) -> PrivateKey:
    """A weak key for tests, the same for each name within a process."""
    return PrivateKey.generate(_KEY_BITS)


class MemoryMinion(MinionClient):
    """`jobs` lists what it has run. `functions` maps names to what it answers with."""

    def __init__(
        self,
        reactor: IReactorTime,
        transport: MemoryTransport,
        port: int,
        id: str,
        key: PrivateKey,
        grains: Mapping[str, Any] | None,
        *,
        signed_publishes: bool,
    ) -> None:
        super().__init__(
            reactor, transport, "127.0.0.1", port, id, key, grains=grains, signed_publishes=signed_publishes
        )
        self.key = key
        self.transport = transport
        self.jobs: list[Load] = []
        self.functions: dict[str, Callable[..., object]] = {"test.ping": lambda: True, "test.echo": lambda text: text}

    def run(self, job: Load) -> object:
        self.jobs.append(job)
        args = list(job["arg"])
        has_keywords = args and isinstance(args[-1], dict) and args[-1].get("__kwarg__")
        keywords = {name: value for name, value in args.pop().items() if name != "__kwarg__"} if has_keywords else {}
        return self.functions[job["fun"]](*args, **keywords)

    def stall(self, stalled: bool = True) -> None:
        """Stops reading, as a frozen machine does, or goes on."""
        self.transport.stall(stalled)
