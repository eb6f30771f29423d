import contextlib

import msgpack
from hypothesis import given, settings
from hypothesis import strategies as st
from twisted.trial.unittest import TestCase

from tmaster.errors import BadMessage, LimitExceeded
from tmaster.sansio.wire.codec import pack, unpack
from tmaster.sansio.wire.events import TRIMMED, EventFrameReader, EventFraming, encode_frame, trim

EVENTS = [("salt/é", {"a": b"\xff\n\n", 1: "x" * 300}), ("b", {})]


def stream(framing):
    return b"".join(encode_frame(tag, pack(data), framing) for tag, data in EVENTS)


class FrameTests(TestCase):
    def test_frame_is_salts_map(self):
        self.assertEqual(msgpack.unpackb(encode_frame("a", pack({}))), {"head": {}, "body": b"a\n\n\x80"})

    def test_either_framing_whole_by_the_byte_and_with_a_tail(self):
        for framing in EventFraming:
            whole, reader = stream(framing), EventFrameReader()
            self.assertEqual(EventFrameReader().feed(whole + whole[:9]), EVENTS)
            self.assertEqual([event for byte in whole for event in reader.feed(bytes([byte]))], EVENTS)
            self.assertIs(reader.framing, framing)

    def test_limit_is_for_each_frame(self):
        for framing in EventFraming:
            self.assertEqual(len(EventFrameReader(400).feed(stream(framing) * 50)), 100)
            self.assertRaises(LimitExceeded, EventFrameReader(400).feed, encode_frame("a", bytes(9000), framing)[:500])

    def test_malformed(self):
        for frame in ([1], {"body": 5}, {"body": b"no tag"}, {"body": b"a\n\n\x05"}):
            self.assertRaises(BadMessage, EventFrameReader().feed, pack(frame))

    @settings(derandomize=True, max_examples=150, deadline=None, database=None)
    @given(st.sampled_from(EventFraming), st.integers(0, 40), st.binary(min_size=1, max_size=8))
    def test_damage_gives_events_or_a_clear_error(self, framing, position, damage):
        whole = stream(framing)
        with contextlib.suppress(BadMessage, LimitExceeded):
            for tag, data in EventFrameReader(1000).feed(whole[:position] + damage + whole[position + 1 :]):
                self.assertEqual((type(tag), type(data)), (str, dict))


class TrimTests(TestCase):
    def trimmed(self, value):
        data = {"id": "web", "return": value}
        packed = trim(data, len(pack(data)), 10_000)
        self.assertLessEqual(len(packed), 10_000)
        self.assertEqual((unpack(packed)["id"], data["return"]), ("web", value))
        return unpack(packed)["return"]

    def test_only_the_largest_value_goes(self):
        self.assertEqual(
            self.trimmed({"state": {"diff": "x" * 20_000, "comment": "y" * 500}}),
            {"state": {"diff": TRIMMED, "comment": "y" * 500}},
        )

    def test_several_large_values(self):
        result = self.trimmed({name: {"diff": "x" * 6000, "result": True} for name in "abcd"})
        self.assertEqual([state["result"] for state in result.values()], [True] * 4)

    def test_many_small_values_go_as_one(self):
        self.assertEqual(self.trimmed({str(number): number for number in range(5000)}), TRIMMED)

    def test_many_small_fields_at_the_top(self):
        data = {"id": "web", **{str(number): number for number in range(5000)}}
        self.assertEqual(unpack(trim(data, len(pack(data)), 10_000)), {"id": "web", "data": TRIMMED})
