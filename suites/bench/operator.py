"""The operator: publishes jobs as `salt` does, and hears their returns on the master's event socket."""

import getpass
from collections import Counter, defaultdict
from collections.abc import Collection
from time import monotonic
from typing import Any

from twisted.internet.defer import Deferred
from twisted.internet.endpoints import UNIXClientEndpoint, connectProtocol
from twisted.internet.protocol import Protocol

from suites.harness import Failure
from tests.waiting import until
from tmaster.sansio.wire.codec import pack, unpack
from tmaster.sansio.wire.events import TRIMMED, EventFrameReader, unpack_data
from tmaster.sansio.wire.link import Transport

from .master import HOST, Master
from .pacing import reactor
from .site import highstate

PATIENCE_SECONDS = 180.0


class Operator(Protocol):
    def __init__(self, master: Master, transport: Transport) -> None:
        self.returns: defaultdict[str, Counter[str]] = defaultdict(Counter)  # By jid: events from each minion.
        self.wrong_returns = 0
        self._master = master
        self._link = transport.link(HOST, master.port)
        self._reader = EventFrameReader()
        self._arrivals: defaultdict[str, list[float]] = defaultdict(list)
        self._waiters: dict[str, tuple[int, Deferred[None]]] = {}

    async def listen(self) -> None:
        await until(self._master.event_socket.exists, "the event socket")
        self._reader = EventFrameReader()
        await connectProtocol(UNIXClientEndpoint(reactor, str(self._master.event_socket)), self)

    def stop_listening(self) -> None:
        if self.transport is not None:
            self.transport.loseConnection()

    async def close(self) -> None:
        self.stop_listening()
        await self._link.close()

    async def ask(self, load: dict[str, Any], timeout: float = PATIENCE_SECONDS) -> Any:
        return unpack(await self._link.request(pack({"enc": "clear", "version": 3, "load": load}), timeout))

    async def publish(self, target: str | list[str], function: str, kind: str = "glob") -> tuple[str, list[str]]:
        """The jid, and the minions that the master expects."""
        kind = kind if isinstance(target, str) else "list"
        job = {"tgt": target, "tgt_type": kind, "fun": function, "arg": [], "ret": "", "jid": ""}
        reply = await self.ask({"cmd": "publish", **job, **self._credentials()})
        sent = reply.get("load") if isinstance(reply, dict) else None
        if not isinstance(sent, dict) or not sent.get("jid"):
            raise Failure(f"the master did not publish: {reply!r:.300}")
        return sent["jid"], sent["minions"]

    async def runner(self, function: str, /, *args: object, **kwargs: object) -> Any:
        """Only tmaster puts the result in its reply."""
        call = {"fun": function, "kwarg": {"arg": list(args), "kwarg": kwargs}, "wait": True}
        reply = await self.ask({"cmd": "runner", **call, **self._credentials()})
        if not isinstance(reply, dict) or not reply.get("data", {}).get("success"):
            raise Failure(f"{function} failed: {reply!r:.300}")
        return reply["data"]["return"]

    async def run(self, target: str | list[str], function: str, minions: Collection[str]) -> list[float]:
        """Waits for a return from each of `minions`. Gives the seconds from the publish to each."""
        began = monotonic()
        jid, _ = await self.publish(target, function)
        if len(self.returns[jid]) < len(minions):
            self._waiters[jid] = (len(minions), Deferred())
            await self._waiters[jid][1].addTimeout(PATIENCE_SECONDS, reactor, lambda *_: None)
            self._waiters.pop(jid, None)
        returned, arrivals = self.forget(jid)
        if returned.keys() != set(minions) or self.wrong_returns:
            raise Failure(f"{len(returned)} of {len(minions)} returned {function}, {self.wrong_returns} wrongly")
        return [arrival - began for arrival in arrivals]

    def forget(self, jid: str) -> tuple[Counter[str], list[float]]:
        return self.returns.pop(jid, Counter()), self._arrivals.pop(jid, [])

    def dataReceived(self, data: bytes) -> None:
        for tag, packed in self._reader.feed_packed(data):
            match tag.split("/", 4):
                case ["salt", "job", jid, "ret", minion]:
                    self._returned(jid, minion, unpack_data(packed))

    def _returned(self, jid: str, minion: str, event: dict[str, Any]) -> None:
        if event.get("return") == TRIMMED:
            return
        self.wrong_returns += event.get("return") != result_of(event.get("fun")) or event.get("id") != minion
        self.returns[jid][minion] += 1
        self._arrivals[jid].append(monotonic())
        if jid in self._waiters and len(self.returns[jid]) >= self._waiters[jid][0]:
            self._waiters.pop(jid)[1].callback(None)

    def _credentials(self) -> dict[str, str]:
        user = getpass.getuser()
        return {"user": user, "key": (self._master.cachedir / f".{user}_key").read_text()}


def result_of(function: object) -> object:
    return highstate() if function == "state.highstate" else {} if function == "saltutil.find_job" else True
