"""What a peer without a key can make the master do."""

import struct

from twisted.trial.unittest import SynchronousTestCase

from tmaster.errors import BadMessage
from tmaster.wire.addresses import KNOWN_SECONDS
from tmaster.wire.codec import pack, unpack
from tmaster.wire.envelope import parse_envelope

from ..fleet import FleetCase

STRANGER, OTHER = "127.0.0.7", "127.0.0.8"


def ping(padding=0):
    return {"enc": "clear", "version": 3, "load": {"cmd": "ping", "padding": "x" * padding}}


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

    def test_an_address_with_a_minion_is_not_slowed(self):
        self.start(tmaster={"limits": {"stranger_rate": 1}})
        self.master.enrol("a", address=STRANGER)
        self.assertEqual(self.served(15), 15)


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
