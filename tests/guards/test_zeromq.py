"""What libzmq would otherwise hold for anyone. Each peer here speaks ZMTP by hand, from a loopback alias."""

import contextlib
import socket
import time

from twisted.internet.testing import EventLoggingObserver
from twisted.logger import formatEvent, globalLogPublisher

from tmaster.access import JobRequest
from tmaster.access.operator import system_operator
from tmaster.client.minion.session import MinionSession, new_nonce
from tmaster.sansio.targeting import Target
from tmaster.sansio.wire.codec import pack
from tmaster.testing import key_for

from ..transports import test_sockets
from ..waiting import until

STRANGER = "127.0.0.7"
GREETING = b"\xff" + bytes(8) + b"\x7f\x03\x00" + b"NULL".ljust(52, b"\0")
MORE, LONG, COMMAND = 1, 2, 4


def frame(body, flags=0):
    return bytes([flags | LONG]) + len(body).to_bytes(8) + body


class Wire:
    def __init__(self, port, kind, source):
        self.socket = socket.create_connection(("127.0.0.1", port), source_address=(source, 0))
        self.socket.setblocking(False)
        self.received = b""
        self.is_closed = False
        self.unsent = GREETING + frame(b"\x05READY\x0bSocket-Type" + len(kind).to_bytes(4) + kind, COMMAND)

    def pump(self):
        try:
            with contextlib.suppress(BlockingIOError):
                self.unsent = self.unsent[self.socket.send(self.unsent) :]
            with contextlib.suppress(BlockingIOError):
                data = self.socket.recv(65536)
                self.received += data
                self.is_closed = not data
        except ConnectionError:
            self.is_closed = True
        return self


class IntakeTests(test_sockets.SocketCase):
    def wire(self, kind, source=STRANGER):
        ports = self.parts.ports[0]
        wire = Wire((ports.publish if kind == b"SUB" else ports.request).port, kind, source)
        self.addCleanup(wire.socket.close)
        return wire

    async def cut_off(self, wire, data, reason):
        logged = EventLoggingObserver.createWithCleanup(self, globalLogPublisher)
        await until(lambda: b"READY" in wire.pump().received or wire.is_closed)
        wire.unsent += data
        await until(lambda: wire.pump().is_closed)
        await until(lambda: reason in "\n".join(map(formatEvent, logged)))

    async def ask(self, wire, envelope, expected):
        await until(lambda: b"READY" in wire.pump().received)
        wire.received = b"READY"
        wire.unsent += b"\x01\x00" + frame(envelope)
        await until(lambda: expected in wire.pump().received or wire.is_closed)
        self.assertFalse(wire.is_closed)

    async def test_a_message_that_never_ends(self):
        """CVE-2023-20897"""
        self.start(tmaster={"limits": {"request_bytes": 500_000}})
        await self.cut_off(self.wire(b"REQ"), b"\x01\x00" * 150_000, "tmaster.limits.stranger_bytes")
        await self.cut_off(self.wire(b"REQ"), frame(bytes(400_000))[:-1], "tmaster.limits.stranger_bytes")
        endless = frame(bytes(1000), MORE) * 600
        await self.cut_off(self.wire(b"REQ", "127.0.0.1"), endless, "tmaster.limits.request_bytes")
        self.assertEqual(await self.minion(self.zeromq()).request("_file_envs"), ["base"])

    async def test_what_was_delivered_does_not_count(self):
        self.start()
        wire, ping = self.wire(b"REQ"), {"cmd": "ping", "padding": "x" * 200_000, "last": "the end"}
        for _ in range(5):
            await self.ask(wire, pack({"enc": "clear", "version": 3, "load": ping}), b"the end")

    async def test_a_connection_that_ignores_its_refusals_is_closed(self):
        self.start(tmaster={"limits": {"stranger_rate": 1}})
        ping = b"\x01\x00" + frame(pack({"enc": "clear", "version": 3, "load": {"cmd": "ping"}}))
        await self.cut_off(self.wire(b"REQ"), ping * 500, "tmaster.limits.stranger_rate")

    async def test_age_earns_a_connection_no_room(self):
        self.start()
        wire = self.wire(b"REQ")
        await self.ask(wire, pack({"enc": "clear", "version": 3, "load": {"cmd": "ping"}}), b"cmd")
        for peer in self.parts.ports[0].request._server.monitor.peers.values():
            peer.account._since -= 30 * 86400
        await self.cut_off(wire, b"\x01\x00" * 150_000, "tmaster.limits.stranger_bytes")

    async def test_subscriptions_without_end(self):
        self.start()
        topics = b"".join(frame(b"\x01%100d" % number) for number in range(200))
        await self.cut_off(self.wire(b"SUB"), topics, "bytes of subscriptions")
        await self.serve(self.minion(self.zeromq()))

    def test_a_flood_is_cut_off_while_the_reactor_is_held_up(self):
        self.start()
        wire, deadline = self.wire(b"SUB"), time.monotonic() + 30
        while not wire.pump().is_closed and time.monotonic() < deadline:
            if b"READY" in wire.received and not wire.unsent:
                wire.unsent = frame(b"\x01" + bytes(100))
        self.assertTrue(wire.is_closed)

    async def test_only_addresses_that_signed_in_may_subscribe(self):
        self.start(tmaster={"zeromq": {"signed_in_subscribers": True}})
        await self.cut_off(self.wire(b"SUB"), frame(b"\x01"), "tmaster.zeromq.signed_in_subscribers")
        await self.ask(self.wire(b"REQ"), MinionSession("a", key_for("a")).sign_in_request(new_nonce()), b"session")
        subscriber = self.wire(b"SUB")
        await until(lambda: b"READY" in subscriber.pump().received)
        subscriber.unsent += frame(b"\x01")
        while b"aes" not in subscriber.pump().received and not subscriber.is_closed:
            await self.parts.access.operations.publish(system_operator("test"), JobRequest(Target("a"), "test.ping"))
        self.assertFalse(subscriber.is_closed)
