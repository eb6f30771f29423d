"""Times a master from a process of its own, so that the load generator's queue is not part of the figures."""

import json
import os
import pickle
import sys
from collections.abc import Awaitable
from time import monotonic

from twisted.internet.task import react

from suites.harness import Failure
from suites.harness.process import Process
from suites.harness.stock import CHECKOUT
from tests.waiting import sleep, until

from .fleet import Fleet, Minion
from .keys import master_key
from .master import Master
from .pacing import together

PROBE_NUMBER = 99_999
PROBE_ID = f"minion-{PROBE_NUMBER}"
_PING_PAUSE_SECONDS, _ECHO_PAUSE_SECONDS = 0.02, 0.005


class Probe:
    """A "ping" is a job for one minion, from the publish to the event. An "echo" is answered by the reactor alone."""

    def __init__(self, master: Master) -> None:
        """Make it before the master starts."""
        master.accept({PROBE_ID: master_key().public})
        self._stem = master.root / "probe"
        self._description = pickle.dumps(master)
        self._samples: list[tuple[str, float, float]] = []

    async def __aenter__(self) -> "Probe":
        command = [sys.executable, "-m", "suites.bench.probe", self._description.hex()]
        self._process = Process(command, self._stem, cwd=CHECKOUT)
        self._output = self._process.stdout.open("rb")
        self._unread = b""
        await until(lambda: len(self._read()) > 100, "the probe")
        return self

    async def __aexit__(self, *_: object) -> None:
        self._process.kill()
        self._output.close()

    async def during(self, work: Awaitable[object]) -> dict[str, list[float]]:
        """The milliseconds that each ping and echo took."""
        began = monotonic()
        await work
        ended = monotonic()
        await until(lambda: self._has_passed(ended), "the probe")
        overlapping = [(kind, end - start) for kind, start, end in self._samples if end > began and start < ended]
        return {name: [1000 * took for kind, took in overlapping if kind == name] for name in ("ping", "echo")}

    def _read(self) -> list[tuple[str, float, float]]:
        if self._process.status is not None:
            raise Failure(f"the probe has failed: {self._process.stderr.read_text()}")
        *lines, self._unread = (self._unread + self._output.read()).split(b"\n")
        self._samples += map(json.loads, lines)
        return self._samples

    def _has_passed(self, when: float) -> bool:
        return len({kind for kind, start, _ in self._read()[-100:] if start > when}) == 2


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
