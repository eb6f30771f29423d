"""Peers that fall silent."""

import contextlib
import socket
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from time import monotonic

from suites.bench.pacing import reactor
from suites.harness import equal
from suites.harness.process import run
from tests.waiting import sleep, until
from tmaster.client.minion import MinionClient

from .rig import MINIONS, PATIENCE_SECONDS, Plan, Rig, eventually

FAR_SIDE = "127.0.0.2"  # The master's address for one minion alone.
KEEPALIVE = {"tcp_keepalive_idle": 1, "tcp_keepalive_intvl": 1, "tcp_keepalive_cnt": 2}
OUTAGE_SECONDS, SHORT_OUTAGE_SECONDS = 60, 1
RECOVERY_SECONDS = 10
LOST, NO_ROUTE = "lookup 7", "blackhole"  # Table 7 leads nowhere. Of the other, the sender's kernel knows at once.
BACKLOG_BYTES = 2**20
EVENTS, EVENT_BYTES = 40, 100_000


async def silent_link(plan: Plan) -> str:
    """No packet passes, and neither side is told. Loopback is the only interface here."""
    rig = Rig(plan, interface="0.0.0.0", log_level="info", **KEEPALIVE)
    new_far, operator, answers = _far_minion(rig), rig.fleet.operator, partial(_far_answers, rig)
    async with rig.running():
        await (far := new_far()).serve(lambda job: True)
        await eventually(answers)
        await rig.shows("minions_connected", lambda count: count == MINIONS + 1)
        with _dropping(FAR_SIDE, NO_ROUTE):
            await operator.publish("*", "test.ping")  # With data on its way, the kernel sends no keepalive.
            await rig.all_is_well()
            await rig.shows("minions_connected", lambda count: count == MINIONS)
            await rig.shows("minion_departures_total")
            await rig.logs("'far' .*no longer connected")
        # A stock minion's own keepalive tells it to connect again.
        await far.close()
        await (far := new_far()).serve(lambda job: True)
        await eventually(answers)
        await rig.shows("minions_connected", lambda count: count == MINIONS + 1)
        await far.close()
    return "the master sees the minion go, and takes it back"


async def outage(plan: Plan) -> str:
    """With default settings, and a job that is published while no packet passes."""
    rig, seconds = Rig(plan, interface="0.0.0.0"), SHORT_OUTAGE_SECONDS if plan.is_short else OUTAGE_SECONDS
    far, operator = _far_minion(rig)(), rig.fleet.operator

    async def lives_through(action: str) -> float:
        with _dropping(FAR_SIDE, action):
            meanwhile, _ = await operator.publish("far", "test.ping")
            await sleep(seconds)
        back = monotonic()
        await until(lambda: operator.returns[meanwhile], "the return of the job from the outage", RECOVERY_SECONDS)
        await _far_answers(rig)
        return monotonic() - back

    async with rig.running():
        await far.serve(lambda job: True)
        await eventually(partial(_far_answers, rig))
        recovery = max([await lives_through(LOST), await lives_through(NO_ROUTE)])
        await far.close()
    return f"after {seconds} s, the minion answers within {recovery:.1f} s and has missed no job"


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


def _far_minion(rig: Rig) -> Callable[[], MinionClient]:
    _, key = rig.spare_key()
    rig.master.accept({"far": key.public})
    return partial(MinionClient, reactor, rig.fleet.transport, FAR_SIDE, rig.master.port, "far", key)


async def _far_answers(rig: Rig) -> None:
    jid, _ = await rig.fleet.operator.publish("far", "test.ping")
    await until(lambda: rig.fleet.operator.returns[jid], "the far minion's return", 2)


@contextlib.contextmanager
def _dropping(address: str, action: str) -> Iterator[None]:
    def ip(*commands: str) -> None:
        for command in commands:
            run("ip", *command.split()).expect()

    ip("link add name near arp off up type veth peer name nowhere", "link set nowhere up")
    Path("/proc/sys/net/ipv4/conf/near/route_localnet").write_text("1")
    ip("route add default dev near table 7", "rule add priority 100 lookup local")
    ip("rule delete priority 0")  # Else that table would be asked before any rule of ours.
    ip(f"rule add priority 10 from {address} {action}", f"rule add priority 10 to {address} {action}")
    try:
        yield
    finally:
        ip("rule delete priority 10", "rule delete priority 10", "link delete near")
        ip("rule add priority 0 lookup local", "rule delete priority 100")
