import msgpack
from twisted.trial.unittest import SynchronousTestCase

from tmaster.errors import BadMessage, LimitExceeded
from tmaster.wire.codec import unpack
from tmaster.wire.proofs import unpack_load, with_binary_proofs

PROOF = b"\xff" * 256


def as_stock(value):
    return msgpack.packb(value, use_bin_type=False)


class ProofTests(SynchronousTestCase):
    def test_load_then_unpacks_strictly_to_the_same(self):
        load = {"sig": PROOF, "return": "x" * 2000, "tok": PROOF, "id": "web"}
        self.assertRaises(UnicodeDecodeError, msgpack.unpackb, as_stock(load))
        self.assertEqual(msgpack.unpackb(with_binary_proofs(as_stock(load))), load)

    def test_look_alikes_further_in_stay_text(self):
        load = {"return": {"tok": "x" * 2000}, "note": as_stock({"tok": PROOF}), "token": "y" * 300, "tok": PROOF}
        self.assertEqual(unpack(with_binary_proofs(as_stock(load))), load)

    def test_anything_else_is_left_for_the_parser_to_refuse(self):
        for packed in (as_stock(["tok", "x" * 2000]), as_stock({"tok": PROOF, "a": "x" * 2000})[:-1], b"\xc1" * 2000):
            self.assertEqual(with_binary_proofs(packed), packed)

    def test_a_short_load_reads_as_a_long_one(self):
        look_alike = b"\xa3tok\xda\x01\x00"
        for load in (
            {"cmd": "_file_hash", "path": "a", "loc": 0, "arg": [], "tok": PROOF},
            {"path": b"\xff.txt", "tok": PROOF},
            {"return": {"a": [1]}, "tok": PROOF},
            {"return": look_alike, "tok": PROOF},
            {"return": "£tok\u0680"},
            {"when": msgpack.ExtType(5, b"x"), "tok": PROOF},
        ):
            self.assertEqual(unpack_load(as_stock(load)), unpack(as_stock(load)))

    def test_a_short_load_keeps_the_limits(self):
        start = b"\x82\xa3tok\x00\xa1a"
        self.assertRaises(LimitExceeded, unpack_load, start + b"\x81\xa1a" * 200 + b"\x00")
        self.assertRaises(BadMessage, unpack_load, start + b"\xdd\x7f\xff\xff\xff")
