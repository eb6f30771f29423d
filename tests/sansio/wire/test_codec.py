import datetime
import tracemalloc

import msgpack
from twisted.trial.unittest import SynchronousTestCase

from tmaster.errors import BadMessage, LimitExceeded
from tmaster.sansio.wire import limits
from tmaster.sansio.wire.codec import pack, unpack
from tmaster.sansio.wire.envelope import Clear, Sealed, parse_envelope
from tmaster.sansio.wire.names import is_jid, is_minion_id


class CodecTests(SynchronousTestCase):
    def test_text_and_bytes_that_salt_packed_alike_are_told_apart(self):
        packed = msgpack.packb({"text": ["é"], 1: b"\xff\x00"}, use_bin_type=False)
        self.assertEqual(unpack(packed), {"text": ["é"], 1: b"\xff\x00"})

    def test_other_types(self):
        moment = datetime.datetime(2026, 1, 2, 3, 4, 5, 6)
        self.assertEqual(pack(moment), pack(msgpack.ExtType(78, b"20260102T03:04:05.000006")))
        self.assertEqual(unpack(pack([moment, {1}, (2,), 2**64, "\udcff"])), [moment, [1], [2], str(2**64), b"\xff"])

    def test_a_time_has_one_form(self):
        for moment in (datetime.datetime.min, datetime.datetime.max):
            self.assertEqual(unpack(pack(moment)), moment)
        for body in (b"200011T1:1:1.1", b"20260102T03:04:05.000006Z", b"20260230T03:04:05.000006"):
            self.assertRaises(BadMessage, unpack, pack(msgpack.ExtType(78, body)))

    def test_malformed_input(self):
        for packed in (b"", b"\xc1", b"\x92\x01", b"\x01\x01", b"\x81\x90\x01", pack(msgpack.ExtType(78, b"soon"))):
            self.assertRaises(BadMessage, limits.unpack_untrusted, packed)


class LimitTests(SynchronousTestCase):
    def test_depth(self):
        self.assertTrue(limits.unpack_untrusted(b"\x91" * limits.MAX_DEPTH + b"\x01"))
        self.assertRaises(LimitExceeded, limits.unpack_untrusted, b"\x91" * (limits.MAX_DEPTH + 1) + b"\x01")

    def test_items(self):
        self.patch(limits, "MAX_ITEMS", 1000)
        padding = "x" * 2_000_000
        self.assertEqual(len(limits.unpack_untrusted(pack([padding, *[[]] * 400]))), 401)
        self.assertRaises(LimitExceeded, limits.unpack_untrusted, pack([padding, *[[]] * 600]))

    def test_long_lists_within_each_other_are_refused_before_they_are_built(self):
        self.patch(limits, "MAX_ITEMS", 100_000)
        nested = {"long": [-20] * 40_000, "padding": "x" * 2_000_000}
        self.assertEqual(limits.unpack_untrusted(pack(nested)), nested)
        packed = (b"\xdc\x9c\x40" + b"\xec" * 39_999) * 100 + b"\x00"
        tracemalloc.start()
        self.addCleanup(tracemalloc.stop)
        self.assertRaises(LimitExceeded, limits.unpack_untrusted, packed)
        self.assertLess(tracemalloc.get_traced_memory()[1], 5 * len(packed))


class EnvelopeTests(SynchronousTestCase):
    def test_both_kinds(self):
        sealed = {"enc": "aes", "load": b"\xff" * 500, "version": 3, "id": "web"}
        self.assertEqual(parse_envelope(pack(sealed), 100), Sealed(3, b"\xff" * 500, "web", "", ""))
        self.assertEqual(parse_envelope(pack({"enc": "clear", "load": {"a": 1}}), 100), Clear(0, {"a": 1}))

    def test_only_a_flat_sealed_envelope_may_be_large(self):
        for envelope in ({"enc": "clear", "load": {"a": "x" * 200}}, {"enc": "aes", "load": "x" * 200, "id": {}}):
            self.assertRaises(LimitExceeded, parse_envelope, pack(envelope), 100)


class NameTests(SynchronousTestCase):
    def test_ids(self):
        for good in ("web-1.example.com", "bücher", "a b", "x" * 240):
            self.assertTrue(is_minion_id(good), good)
        for bad in ("", ".", "..", ".key_cache", "a/b", "a\\b", "a\0", "a\n", "\x1b[2J", "ü" * 121, 7, None, b"a"):
            self.assertFalse(is_minion_id(bad), bad)

    def test_jids(self):
        self.assertTrue(is_jid("20260102030405000006_42"))
        for bad in ("", "../1", ".1", "1\n", "1" * 200, 1):
            self.assertFalse(is_jid(bad), bad)
