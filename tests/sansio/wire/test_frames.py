from hypothesis import given, settings
from hypothesis import strategies as st
from twisted.trial.unittest import SynchronousTestCase

from tmaster.errors import BadMessage, LimitExceeded
from tmaster.sansio.wire.codec import pack
from tmaster.sansio.wire.frames import FrameReader, frame

MESSAGES = [(pack({"mid": "1"}), pack({"enc": "clear", "load": {"a": [1, 2]}})), (pack({}), pack(b"\xff" * 300))]
STREAM = b"".join(frame(*message) for message in MESSAGES)


def read(*pieces, limit=1000):
    reader = FrameReader()
    return [message for piece in pieces for message in reader.feed(piece, limit)]


class FrameTests(SynchronousTestCase):
    def test_whole_by_bytes_and_with_a_tail(self):
        self.assertEqual(read(STREAM), MESSAGES)
        self.assertEqual(read(*(STREAM[at : at + 1] for at in range(len(STREAM)))), MESSAGES)
        self.assertEqual(read(STREAM + STREAM[:9], STREAM[9:]), MESSAGES * 2)

    def test_fields_in_either_order(self):
        self.assertEqual(read(pack({"body": 1, "head": {}})), [(b"\x80", b"\x01")])

    def test_the_limit_is_for_each_message_however_it_is_made_up(self):
        self.assertEqual(len(read(STREAM * 10, limit=400)), 20)
        small_items = frame(b"\x80", pack([1] * 2000))
        self.assertRaises(LimitExceeded, read, small_items)
        self.assertRaises(LimitExceeded, read, small_items[:1100])

    def test_other_streams_are_refused(self):
        for stream in (
            b"GET / HTTP/1.1\r\n",
            pack({"head": {}}),
            pack({"a": 1, "b": 2}),
            frame(pack("x" * 2000), b"1"),
        ):
            self.assertRaises(BadMessage, read, stream, limit=10_000)

    @settings(derandomize=True, database=None, deadline=None)
    @given(st.integers(0, len(STREAM)), st.binary(min_size=1, max_size=4), st.integers(0, len(STREAM)))
    def test_a_damaged_stream_reads_the_same_however_it_is_cut(self, place, damage, cut):
        stream = STREAM[:place] + damage + STREAM[place + 1 :]

        def outcome(*pieces):
            try:
                return read(*pieces)
            except BadMessage:
                return "refused"

        self.assertEqual(outcome(stream), outcome(stream[:cut], stream[cut:]))
