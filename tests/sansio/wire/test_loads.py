import msgpack
from twisted.trial.unittest import SynchronousTestCase

from tmaster.errors import BadMessage, LimitExceeded
from tmaster.sansio.wire.codec import pack, unpack
from tmaster.sansio.wire.limits import SMALL_BYTES
from tmaster.sansio.wire.loads import pack_return, unpack_load

PROOF = b"\xff" * 256


def as_stock(value):
    return msgpack.packb(value, use_bin_type=False)


class ProofTests(SynchronousTestCase):
    def test_proofs_as_text_do_not_send_a_load_the_slow_way(self):
        for size in (2000, SMALL_BYTES):
            load = {"sig": PROOF, "return": "x" * size, "tok": PROOF, "id": "web"}
            self.assertRaises(UnicodeDecodeError, msgpack.unpackb, as_stock(load))
            # The slow way would turn these bytes into text.
            packed = b"\x85" + as_stock(load)[1:] + pack("data") + pack(b"abc")
            self.assertEqual(unpack_load(packed), {**load, "data": b"abc"})

    def test_no_field_is_lost_however_many_there_are(self):
        load = {str(number): "x" * 20 for number in range(100)} | {"tok": PROOF}
        self.assertEqual(unpack_load(as_stock(load)), load)

    def test_look_alikes_further_in_stay_text(self):
        load = {"return": {"tok": "x" * 2000}, "note": as_stock({"tok": PROOF}), "token": "y" * 300, "tok": PROOF}
        self.assertEqual(unpack_load(as_stock(load)), load)

    def test_anything_else_is_left_to_the_parser(self):
        self.assertEqual(unpack_load(as_stock(["tok", "x" * 2000])), ["tok", "x" * 2000])
        whole = as_stock({"tok": PROOF, "return": "x" * 2000})
        for packed in (whole[:-1], whole + b"\x00", b"\xc1" * 2000):
            self.assertRaises(BadMessage, unpack_load, packed)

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


def long_load(*fields):
    """A return with those packed names and values."""
    return bytes([0x82 + len(fields)]) + pack({"cmd": "_return", "note": "x" * 2000})[1:] + b"".join(fields)


class ReturnTests(SynchronousTestCase):
    def test_a_plain_return_is_passed_on_as_it_came(self):
        result = as_stock({"comment": "x" * 100, 1: [2.5, None]})
        self.assertNotEqual(result, pack(unpack(result)))
        load = unpack_load(long_load(pack("tok") + as_stock(PROOF), pack("return") + result))
        self.assertEqual((pack_return(load), load["return"], load["tok"]), (result, unpack(result), PROOF))

    def test_what_could_break_a_stock_tool_is_packed_anew(self):
        for result, safe in (
            (as_stock(b"\xff"), b"\xff"),
            (pack(msgpack.Timestamp(1)), 1.0),
            (pack(msgpack.ExtType(79, b"\xc1")), b"\xc1"),
            (pack(msgpack.ExtType(79, b"")), b""),
        ):
            load = unpack_load(long_load(pack("return") + b"\x91" + result))
            self.assertEqual(pack_return(load), pack([safe]))

    def test_of_two_returns_the_one_that_was_checked_is_passed_on(self):
        first, not_a_number = pack("return") + pack("forged"), pack(float("nan")) + pack(0)
        for spelling in (b"\xa6return", b"\xd9\x06return"):
            for others in ((), (not_a_number, not_a_number)):
                load = unpack_load(long_load(first, spelling + pack("signed"), *others))
                self.assertEqual((load["return"], pack_return(load)), ("signed", pack("signed")))

    def test_it_keeps_the_limits(self):
        self.assertRaises(LimitExceeded, unpack_load, long_load(pack("return") + b"\x91" * 200 + b"\x00"))
        self.assertRaises(BadMessage, unpack_load, long_load(pack("return") + b"\xdd\x7f\xff\xff\xff"))
