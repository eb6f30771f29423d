"""What a peer without a key can make the master do."""

import struct
import tracemalloc

from twisted.internet.defer import Deferred
from twisted.trial.unittest import SynchronousTestCase

from tmaster.commands.requests.authentication import Authentications
from tmaster.errors import BadMessage
from tmaster.sansio.wire.addresses import KNOWN_SECONDS
from tmaster.sansio.wire.codec import pack, unpack
from tmaster.sansio.wire.envelope import parse_envelope
from tmaster.sansio.wire.frames import EMPTY_HEAD, frame
from tmaster.testing import key_for

from ..support import FleetCase
from ..web.site import Caller

STRANGER, OTHER = "127.0.0.7", "127.0.0.8"


def ping(padding=0):
    return {"enc": "clear", "version": 3, "load": {"cmd": "ping", "padding": "x" * padding}}


def masked(first_byte, payload=b""):
    """A short WebSocket frame."""
    return bytes([first_byte, 0x80 | len(payload), 0, 0, 0, 0]) + payload


class RateTests(FleetCase):
    def served(self, count, address=STRANGER, padding=0):
        return sum("error" not in self.master.send(ping(padding), address) for _ in range(count))

    def test_a_stranger_is_slowed_and_nobody_else(self):
        self.start(tmaster={"limits": {"stranger_rate": 1}})
        self.assertEqual(self.served(15), 10)
        self.assertIn("tmaster.limits.stranger_rate", self.master.send(ping(), STRANGER)["error"])
        self.assertEqual((self.served(10, OTHER), self.served(15, "127.0.0.1")), (10, 15))
        self.master.advance(2.5)
        self.assertEqual(self.served(5), 3)

    def test_a_large_request_counts_as_many(self):
        self.start(tmaster={"limits": {"stranger_rate": 1}})
        self.assertEqual(self.served(3, padding=50_000), 1)

    def test_so_does_one_with_many_items_however_it_hides_them(self):
        self.start(tmaster={"limits": {"stranger_rate": 1}})
        self.assertEqual(self.served(15, padding=3000), 10)
        items = pack({"enc": "clear", "version": 3, "load": {"cmd": "ping", "a": [{}] * 3000, "b": 0}})
        overwritten, broken = items.replace(b"\xa1b", b"\xa1a"), items.replace(b"clear", b"other")
        for number, body in enumerate((items, overwritten, broken), 20):
            self.master.send(body, f"127.0.0.{number}")
            self.assertEqual(self.served(1, f"127.0.0.{number}"), 0)

    def test_an_address_with_a_minion_is_not_slowed(self):
        self.start(tmaster={"limits": {"stranger_rate": 1}})
        self.master.enrol("a", address=STRANGER)
        self.assertEqual(self.served(15), 15)


class FloodTests(FleetCase):
    def connect(self, port, address):
        caller = Caller()
        self.master.network.connect(port, caller, address)
        return caller

    def survives(self, caller, data):
        caller.transport.write(data)
        self.master.advance(0)
        return not caller.is_closed

    def test_a_connection_that_ignores_its_refusals_is_closed(self):
        self.start(tmaster={"limits": {"stranger_rate": 1}})
        request = frame(EMPTY_HEAD, pack(ping()))
        flooding, patient = self.connect(4506, STRANGER), self.connect(4506, STRANGER)
        self.assertFalse(self.survives(flooding, request * 1000))
        self.assertLess(self.count("requests_refused_total", "LimitExceeded"), 20)
        for _ in range(10):
            self.assertTrue(self.survives(patient, request * 5))
            self.master.advance(1)
        self.assertGreater(patient.received.count(b"stranger_rate"), 30)
        self.assertTrue(self.survives(self.connect(4506, "127.0.0.1"), request * 1000))

    def test_websocket_frames_count_though_they_are_no_requests(self):
        self.start(transport="ws", tmaster={"limits": {"stranger_rate": 1}})
        upgrade = b"GET /ws HTTP/1.1\r\nHost: x\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
        upgrade += b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n\r\n"
        kinds = {
            "ping": (4506, b"", masked(0x89)),
            "pong": (4505, b"", masked(0x8A)),
            "fragment": (4506, masked(0x02), masked(0x00)),
            "message to the publish port": (4505, b"", masked(0x82, b"x")),
        }
        for number, (kind, (port, opening, each)) in enumerate(kinds.items(), 20):
            stranger, own = self.connect(port, f"127.0.0.{number}"), self.connect(port, "127.0.0.1")
            self.assertTrue(self.survives(stranger, upgrade) and self.survives(own, upgrade), kind)
            self.assertTrue(self.survives(stranger, opening + each * 5), kind)
            self.assertFalse(self.survives(stranger, each * 100), kind)
            self.assertTrue(self.survives(own, opening + each * 100), kind)
        self.assertIn("is closed: too many requests from this address (tmaster.limits.stranger_rate)", self.log())

    def test_a_waiting_sign_in_holds_little(self):
        self.start()
        busy = []
        patch = self.patch(Authentications, "_decide", lambda *_: busy.append(Deferred()) or busy[-1])
        load = {"cmd": "_auth", "id": "a", "pub": key_for("a").public.pem, "nonce": "n", "more": [{}] * 50_000}
        request = pack({"enc": "clear", "version": 3, "load": load | {"autosign_grains": {"many": [{}] * 8000}}})
        caller = self.connect(4506, STRANGER)
        tracemalloc.start()
        self.addCleanup(tracemalloc.stop)
        self.survives(caller, frame(EMPTY_HEAD, request))
        held, _ = tracemalloc.get_traced_memory()
        patch.restore()
        (waiting,) = busy
        waiting.callback(pack("done"))
        self.assertLess(held, 300_000)


class KnownAddressTests(FleetCase):
    def is_known(self):
        """A stranger is cut off in the middle of so large a request."""
        try:
            return self.master.send(pack({"enc": "aes", "version": 3, "load": bytes(300_000)}), STRANGER) == "bad load"
        except ConnectionError:
            return False

    def visit(self):
        self.start()
        self.assertFalse(self.is_known())
        self.assertIn("tmaster.limits.stranger_bytes", self.log())
        self.master.wait(self.master.enrol("a", address=STRANGER).close())
        self.file = self.master.service.config.process.state_dir / "addresses.p"

    def test_they_outlast_a_restart_but_not_a_month(self):
        self.visit()
        self.master.restart()
        self.assertTrue(self.is_known())
        self.master.stop()
        self.master.reactor.advance(KNOWN_SECONDS + 1)
        self.master.start()
        self.assertFalse(self.is_known())

    def test_they_are_stored_without_a_stop(self):
        self.visit()
        self.master.advance(11)
        self.assertEqual(list(unpack(self.file.read_bytes())["seen"]), [STRANGER])

    def test_a_damaged_file_is_reported(self):
        self.visit()
        self.master.stop()
        self.file.write_bytes(pack({"version": 1, "seen": [1]}))
        self.master.start()
        self.assertFalse(self.is_known())
        self.assertIn(f"cannot read {self.file}", self.log())


class CollisionTests(SynchronousTestCase):
    def test_no_key_has_a_hash_that_the_peer_can_choose_freely(self):
        timestamp = b"\xc7\x0c\xff" + struct.pack(">Iq", 0, 7)
        for tail in (b"\xc0", b"\xa1\xff"):
            self.assertEqual([type(key) for key in unpack(b"\x81" + timestamp + tail)], [float])

    def test_a_strangers_maps_are_short(self):
        def envelope(count):
            return pack({"enc": "clear", "load": dict.fromkeys(range(count))})

        self.assertEqual(len(parse_envelope(envelope(4096), 262144).load), 4096)
        self.assertRaises(BadMessage, parse_envelope, envelope(4097), 262144)
