import msgpack
from twisted.trial.unittest import SynchronousTestCase

from tmaster.wire.codec import unpack
from tmaster.wire.proofs import with_binary_proofs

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
