"""The real master, with no socket, thread or process. Only its folders are real."""

import os
import time
from collections.abc import Awaitable, Mapping
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from twisted.internet.defer import Deferred
from twisted.internet.testing import MemoryReactorClock
from twisted.python.failure import Failure

from tmaster.app.wiring.parts import Substitutes
from tmaster.config.loader import config_from_mapping
from tmaster.content.pool.inline import InlineWorkers
from tmaster.fleet.events import BusEvent
from tmaster.runtime.threads import InlineThreads
from tmaster.sansio.crypto.rsa import PrivateKey
from tmaster.sansio.wire.codec import pack, unpack
from tmaster.sansio.wire.envelope import CURRENT_VERSION
from tmaster.services import MasterService, assemble

from .minion import MemoryMinion, key_for
from .network import MemoryTransport, Network, memory_ports

T = TypeVar("T")

STEP_SECONDS = 0.1


class MemoryMaster:
    """Nothing happens unless the test calls `wait` or `advance`. `config` holds options as the config file would."""

    def __init__(self, folder: str | os.PathLike[str], config: Mapping[str, Any] | None = None) -> None:
        self.folder = Path(folder).resolve()
        self.states, self.pillars = self.folder / "srv/salt", self.folder / "srv/pillar"
        self.config: dict[str, Any] = {
            "id": "memory_master",
            "root_dir": str(self.folder),
            "interface": "127.0.0.1",
            "transport": "tcp",
            "file_roots": {"base": [str(self.states)]},
            "pillar_roots": {"base": [str(self.pillars)]},
            **(config or {}),
        }
        self.reactor = MemoryReactorClock()
        self.reactor.advance(time.time())  # Files carry the real time.
        self.network = Network(self.reactor)
        self.events: list[BusEvent] = []
        self._minions: list[MemoryMinion] = []
        self.service = self._build()

    @cached_property
    def service(self) -> MasterService:
        """A service runs once, so after a stop this is a new one."""
        return self._build()

    def start(self) -> "MemoryMaster":
        pki_dir = self.service.config.process.pki_dir
        for folder in (self.states, self.pillars, pki_dir):
            folder.mkdir(parents=True, exist_ok=True)
        if not (pki_dir / "master.pem").exists():
            (pki_dir / "master.pem").write_bytes(key_for("the master").to_pem())
        self.service.startService()
        return self

    def stop(self) -> None:
        """Stops the master, which `start` can then start anew. Its minions go on trying to reach it."""
        if "service" in vars(self) and self.service.running:
            self.reactor.tcpServers.clear()
            self.wait(self.service.stopService())
            del self.service

    def restart(self) -> None:
        self.stop()
        self.start()

    def close(self) -> None:
        """Stops the minions and the master."""
        for minion in self._minions:
            self.wait(minion.close())
        self.stop()

    def minion(
        self,
        id: str,
        *,
        key: PrivateKey | None = None,
        grains: Mapping[str, Any] | None = None,
        address: str = "127.0.0.1",
    ) -> MemoryMinion:
        """A minion that has not said anything yet."""
        config = self.service.config
        minion = MemoryMinion(
            self.reactor,
            self._transport(address),
            config.network.listeners[0].ret_port,
            id,
            key or key_for(id),
            grains,
            signed_publishes=config.keys.sign_pub_messages,
        )
        self._minions.append(minion)
        return minion

    def enrol(self, id: str, **settings: Any) -> MemoryMinion:
        """A running minion with an accepted key. It takes the settings of `minion`."""
        minion = self.minion(id, **settings)
        (self.service.config.process.pki_dir / "minions" / id).write_text(minion.key.public.pem)
        self.wait(minion.serve(minion.run))
        return minion

    def send(self, envelope: object, address: str = "127.0.0.1") -> Any:
        """The reply to one envelope on the request port, unpacked. Bytes are sent as they are."""
        link = self._transport(address).link("127.0.0.1", self.service.config.network.listeners[0].ret_port)
        try:
            return unpack(self.wait(link.request(envelope if isinstance(envelope, bytes) else pack(envelope), 60)))
        finally:
            self.wait(link.close())

    def command(self, name: str, /, **fields: object) -> Any:
        """The reply to a clear command, sent as stock tools send it, with the key of the master's own user."""
        process = self.service.config.process
        (key_file, *_) = sorted(process.cachedir.glob(".*_key"), key=lambda file: file.stat().st_uid != os.geteuid())
        load = {"cmd": name, "user": key_file.name[1:-4], "key": key_file.read_text(), **fields}
        return self.send({"enc": "clear", "version": CURRENT_VERSION, "load": load})

    def publish(self, target: object, fun: str, *args: object, tgt_type: str = "glob", **kwargs: object) -> str:
        """Publishes as `salt --async` does, and returns the job's id. `kwargs` are options such as `metadata`."""
        fields = {"tgt": target, "tgt_type": tgt_type, "fun": fun, "arg": list(args), "ret": "", "jid": ""}
        reply = self.command("publish", **fields, kwargs=kwargs)
        jid = reply.get("load", {}).get("jid") if isinstance(reply, dict) else None
        if not isinstance(jid, str):
            raise AssertionError(f"nothing was published: {reply!r}")
        return jid

    def returns(self, jid: str) -> dict[str, Any]:
        """What each minion has returned so far."""
        return {data["id"]: data["return"] for data in self.fired(f"salt/job/{jid}/ret/*")}

    def fired(self, pattern: str) -> list[dict[str, Any]]:
        """The data of each event so far whose tag matches the glob."""
        return [event.data for event in self.events if fnmatchcase(event.tag, pattern)]

    def advance(self, seconds: float) -> None:
        """Lets time pass in small steps, with messages flowing at each."""
        self._flush()
        for _ in range(round(seconds / STEP_SECONDS)):
            self.reactor.advance(STEP_SECONDS)
            self._flush()

    def wait(self, work: Awaitable[T], seconds: float = 120) -> T:
        """The result or exception of a Deferred or coroutine. Time passes only if it has to."""

        async def awaited() -> T:
            return await work

        outcomes: list[T | Failure] = []
        Deferred.fromCoroutine(awaited()).addBoth(outcomes.append)
        deadline = self.reactor.seconds() + seconds
        self._flush()
        while not outcomes and self.reactor.seconds() < deadline:
            self.advance(STEP_SECONDS)
        if not outcomes:
            raise AssertionError(f"no result in {seconds} seconds")
        if isinstance(outcomes[0], Failure):
            outcomes[0].raiseException()
        return outcomes[0]

    def _build(self) -> MasterService:
        substitutes = Substitutes(InlineThreads(), InlineWorkers(), memory_ports, event_sockets=False)
        config = config_from_mapping(self.config)
        self.parts = assemble(config, self.reactor, substitutes)  # For tmaster's own tests: it is not in the manual.
        self.parts.base.events.subscribe(self.events.append)
        return MasterService(config, self.reactor, _parts=self.parts)

    def _transport(self, address: str) -> MemoryTransport:
        return MemoryTransport(self.reactor, self.network, self.service.config.network.transport, address)

    def _flush(self) -> None:
        while True:
            for reader in self.reactor.getReaders():  # File watchers.
                reader.doRead()
            self.network.flush()
            calls = self.reactor.getDelayedCalls()
            if not calls or calls[0].getTime() > self.reactor.seconds():
                return
            self.reactor.advance(0)
