"""Times a master from a process of its own, so that the load generator's queue is not part of the figures."""

import json
import os
import pickle
import sys
from collections.abc import Awaitable
from time import monotonic

from twisted.internet.defer import Deferred
from twisted.internet.protocol import ProcessProtocol
from twisted.internet.task import react
from twisted.python.failure import Failure

from .fleet import Fleet, Minion
from .keys import master_key
from .master import CHECKOUT, Master
from .waiting import Wrong, reactor, sleep, together, until

PROBE_NUMBER = 99_999
PROBE_ID = f"minion-{PROBE_NUMBER}"
_PING_PAUSE_SECONDS, _ECHO_PAUSE_SECONDS = 0.02, 0.005


class Probe(ProcessProtocol):
    """A "ping" is a job for one minion, from the publish to the event. An "echo" is answered by the reactor alone."""

    def __init__(self, master: Master) -> None:
        """Make it before the master starts."""
        master.accept({PROBE_ID: master_key().public})
        self._description = pickle.dumps(master)
        self._samples: list[tuple[str, float, float]] = []
        self._unread = b""
        self._ended: Deferred[None] = Deferred()

    async def __aenter__(self) -> "Probe":
        command = [sys.executable, "-m", "suites.bench.probe", self._description.hex()]
        self._process = reactor.spawnProcess(self, command[0], command, os.environ, CHECKOUT, childFDs={1: "r", 2: 2})
        await until(lambda: len(self._samples) > 100 or self._ended.called, "the probe")
        return self

    async def __aexit__(self, *_: object) -> None:
        if not self._ended.called:
            self._process.signalProcess("KILL")
        await self._ended

    async def during(self, work: Awaitable[object]) -> dict[str, list[float]]:
        """The milliseconds that each ping and echo took."""
        began = monotonic()
        await work
        ended = monotonic()
        await until(lambda: self._has_passed(ended) or self._ended.called, "the probe")
        if self._ended.called:
            raise Wrong("the probe has failed")
        overlapping = [(kind, end - start) for kind, start, end in self._samples if end > began and start < ended]
        return {name: [1000 * took for kind, took in overlapping if kind == name] for name in ("ping", "echo")}

    def outReceived(self, data: bytes) -> None:
        *lines, self._unread = (self._unread + data).split(b"\n")
        self._samples += map(json.loads, lines)

    def processEnded(self, reason: Failure) -> None:
        self._ended.callback(None)

    def _has_passed(self, when: float) -> bool:
        return len({kind for kind, start, _ in self._samples[-100:] if start > when}) == 2


async def _sample(master: Master) -> None:
    fleet = Fleet(master, 0)
    operator, echoes = fleet.operator, Fleet(master, 0, fleet.transport).operator
    fleet.minions.append(Minion(fleet, master, PROBE_NUMBER, master_key()))
    await operator.listen()
    await fleet.minions[0].join()
    await sleep(1)

    async def repeat(kind: str, pause: float) -> None:
        while True:
            began = monotonic()
            await (operator.run(PROBE_ID, "test.ping", [PROBE_ID]) if kind == "ping" else echoes.ask({"cmd": "ping"}))
            os.write(1, json.dumps([kind, began, monotonic()]).encode() + b"\n")
            await sleep(pause)

    await together(repeat("ping", _PING_PAUSE_SECONDS), repeat("echo", _ECHO_PAUSE_SECONDS))


if __name__ == "__main__":
    react(lambda _: _sample(pickle.loads(bytes.fromhex(sys.argv[1]))))
