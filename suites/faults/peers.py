"""Peers that fall silent."""

import contextlib
import socket
from collections.abc import Iterator

from suites.bench.pacing import reactor
from suites.harness import equal
from suites.harness.process import run
from tests.waiting import until
from tmaster.client.minion import MinionClient

from .rig import MINIONS, PATIENCE_SECONDS, Plan, Rig, eventually

FAR_SIDE = "127.0.0.2"  # The master's address for one minion alone.
KEEPALIVE = {"tcp_keepalive_idle": 1, "tcp_keepalive_intvl": 1, "tcp_keepalive_cnt": 2}
BACKLOG_BYTES = 2**20
EVENTS, EVENT_BYTES = 40, 100_000


async def silent_link(plan: Plan) -> str:
    """No packet passes, and neither side is told. Loopback is the only interface here."""
    rig = Rig(plan, interface="0.0.0.0", log_level="info", **KEEPALIVE)
    _, key = rig.spare_key()
    rig.master.accept({"far": key.public})
    far = MinionClient(reactor, rig.fleet.transport, FAR_SIDE, rig.master.port, "far", key, signed_publishes=False)
    operator = rig.fleet.operator

    async def answers() -> None:
        jid, _ = await operator.publish("far", "test.ping")
        await until(lambda: operator.returns[jid], "the far minion's return", 2)

    async with rig.running():
        await far.serve(lambda job: True)
        await eventually(answers)
        await rig.shows("minions_connected", lambda count: count == MINIONS + 1)
        with _dropping(FAR_SIDE):
            await operator.publish("*", "test.ping")  # With data on its way, the kernel sends no keepalive.
            await rig.all_is_well()
            await rig.shows("minions_connected", lambda count: count == MINIONS)
            await rig.shows("minion_departures_total")
            await rig.logs("'far' .*no longer connected")
        # A stock minion's own keepalive tells it to connect again.
        await far.close()
        far = MinionClient(reactor, rig.fleet.transport, FAR_SIDE, rig.master.port, "far", key, signed_publishes=False)
        await far.serve(lambda job: True)
        await eventually(answers)
        await rig.shows("minions_connected", lambda count: count == MINIONS + 1)
        await far.close()
    return "the master sees the minion go, and takes it back"


async def deaf_listener(plan: Plan) -> str:
    rig = Rig(plan, tmaster={"limits": {"listener_backlog_bytes": BACKLOG_BYTES}})
    async with rig.running():
        with socket.socket(socket.AF_UNIX) as deaf:
            deaf.connect(str(rig.master.event_socket))
            for _ in range(EVENTS):
                await rig.fleet.minions[0].fire("noise", {"text": "x" * EVENT_BYTES})
            await rig.logs("cut off an event listener")
            await rig.shows("event_listeners_dropped_total", lambda count: count == 1)
            await rig.all_is_well()  # The operator listens on the same socket.
            deaf.settimeout(PATIENCE_SECONDS)
            unread = sum(map(len, iter(lambda: deaf.recv(2**20), b"")))
            equal(unread < BACKLOG_BYTES, True, "whether its backlog was let go")
    return "it is cut off, and the other listener reads on"


@contextlib.contextmanager
def _dropping(address: str) -> Iterator[None]:
    def rule(*words: str) -> None:
        run("ip", "rule", *words).expect()

    rule("add", "priority", "100", "lookup", "local")
    rule("delete", "priority", "0")  # Else that table would be asked before any rule of ours.
    for side in ("from", "to"):
        rule("add", "priority", "10", side, address, "blackhole")
    try:
        yield
    finally:
        for _ in ("from", "to"):
            rule("delete", "priority", "10")
        rule("add", "priority", "0", "lookup", "local")
        rule("delete", "priority", "100")
