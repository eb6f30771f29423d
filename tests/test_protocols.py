from twisted.internet.testing import AccumulatingProtocol

from tmaster.sansio.crypto.crypticle import Crypticle, new_key
from tmaster.sansio.wire.codec import pack
from tmaster.sansio.wire.frames import EMPTY_HEAD, frame

from .support import FleetCase, connected

REQUEST_PORT, PUBLISH_PORT = 4506, 4505
STRANGER = "192.0.2.1"


def ping(size=0):
    return frame(EMPTY_HEAD, pack({"enc": "clear", "version": 3, "load": {"cmd": "ping", "data": "x" * size}}))


class PortCase(FleetCase):
    def connect(self, port, data=b"", address="127.0.0.1"):
        end = self.master.network.connect(port, AccumulatingProtocol(), address)
        end.write(data)
        self.master.advance(0)
        return end


class PublishPortTests(PortCase):
    def test_a_job_goes_only_to_its_targets(self):
        self.start()
        self.master.enrol("web", grains={"role": "web"})
        other = self.master.enrol("db", grains={"role": "db"})
        before = [end.received for end in other.transport.ends]
        for target, kind in (("web", "glob"), ("role:web", "grain"), ("not G@role:db", "compound")):
            self.assertEqual(
                self.master.returns(self.master.publish(target, "test.ping", tgt_type=kind)), {"web": True}
            )
        self.assertEqual([end.received for end in other.transport.ends], before)

    def test_a_subscriber_that_proves_no_id_gets_nothing_and_is_closed(self):
        """CVE-2026-123944"""
        self.start(order_masters=True, tmaster={"limits": {"handshake_seconds": 3}})
        a, b = self.signed_in("a"), self.signed_in("b")

        def hello(key, **load):
            return frame(EMPTY_HEAD, pack({"enc": "aes", "version": 3, "load": key.seal(pack(load))}))

        silent = self.connect(PUBLISH_PORT)
        forged = [
            self.connect(PUBLISH_PORT, data)
            for data in (
                hello(a.publishes, id="b", tok=a.tok),
                hello(a.publishes, id="b"),
                hello(Crypticle(new_key()), id="b", tok=b.tok),
                frame(EMPTY_HEAD, pack({"enc": "clear", "version": 3, "load": {"id": "b", "tok": b.tok}})),
            )
        ]
        self.master.publish("*", "test.ping")
        self.assertEqual([end.is_lost for end in (silent, *forged)], [False, True, True, True, True])
        self.master.advance(3.1)
        self.assertEqual({(end.received, end.is_lost) for end in (silent, *forged)}, {(0, True)})
        self.assertEqual(set(connected(self.master)), set())

    def test_a_hello_under_an_older_key_counts(self):
        self.start()
        hello = self.signed_in("a").hello()
        (self.cache / ".dfn").touch()
        self.master.advance(4)
        self.master.restart()
        end = self.connect(PUBLISH_PORT, frame(EMPTY_HEAD, hello))
        self.master.publish("a", "test.ping")
        self.assertEqual((self.rotations(), end.is_lost, end.received > 0), (1, False, True))

    def test_a_subscriber_that_never_reads_is_cut_off_alone(self):
        self.start(tmaster={"limits": {"subscriber_bytes": 100_000}})
        reader, laggard = self.master.enrol("reader"), self.master.enrol("laggard")
        laggard.stall()
        for _ in range(6):
            self.master.publish("*", "test.echo", "x" * 40_000)
        self.assertEqual((len(reader.jobs), set(connected(self.master))), (6, {"reader"}))
        self.assertIn("subscriber_bytes", self.log())


class RequestPortTests(PortCase):
    def test_strangers_get_little_until_a_minion_has_proven_itself_there(self):
        self.start()
        self.assertGreater(self.connect(REQUEST_PORT, ping(), STRANGER).received, 0)
        self.assertTrue(self.connect(REQUEST_PORT, ping(300_000)[:-5], STRANGER).is_lost)
        self.assertIn("past the limit of 262144 bytes", self.log())
        minion = self.master.enrol("a", address=STRANGER)
        minion.functions["large"] = lambda: "x" * 3_000_000
        self.assertEqual(len(self.master.returns(self.master.publish("a", "large"))["a"]), 3_000_000)
        self.assertIn(b"a clear request", self.connect(REQUEST_PORT, ping(300_000), STRANGER).protocol.data)

    def test_connections_from_a_stranger_are_few_and_brief(self):
        self.start(tmaster={"limits": {"stranger_connections": 2, "handshake_seconds": 3}})
        ends = [self.connect(REQUEST_PORT, address=address) for address in (STRANGER,) * 3 + ("127.0.0.1",) * 3]
        self.assertEqual([end.is_lost for end in ends], [False, False, True, False, False, False])
        self.master.advance(3.1)
        self.assertEqual([end.is_lost for end in ends], [True] * 3 + [False] * 3)
        self.assertFalse(self.connect(REQUEST_PORT, ping(), STRANGER).is_lost)

    def test_a_peer_that_does_not_read_is_not_served(self):
        self.start()
        end = self.connect(REQUEST_PORT)
        end.is_reading = False
        end.write(ping(20_000) * 50)
        self.master.advance(0)
        self.assertEqual((len(end.inbox), end.other.is_reading), (4, False))
        end.is_reading = True
        self.master.advance(0)
        self.assertEqual(end.protocol.data.count(b"ping"), 50)

    def test_another_protocol_is_closed(self):
        for self.transport in ("tcp", "ws"):
            self.start()
            for data in (b"\x16\x03\x01\x02\x00" * 9 + b"\r\n\r\n", b"GET /x HTTP/1.1\r\nHost: a\r\n\r\n"):
                self.assertTrue(self.connect(REQUEST_PORT, data).is_lost)
