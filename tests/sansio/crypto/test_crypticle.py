import base64

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from hypothesis import given, settings
from hypothesis import strategies as st
from twisted.trial.unittest import SynchronousTestCase

from tmaster.errors import AuthenticationError
from tmaster.sansio.crypto.crypticle import Crypticle, new_key
from tmaster.sansio.wire.codec import unpack

KEY = base64.b64encode(bytes(range(56))).decode()
SEALED_BY_SALT = bytes(16) + bytes.fromhex(
    "3022078b3f845122a2dc322ce723eb996f924acbbfa669a898ac3a80591e006f96fd6df811c5aca4bb7c04507c4f217e"
)


class CrypticleTests(SynchronousTestCase):
    def test_opens_what_salt_sealed(self):
        self.assertEqual(unpack(Crypticle(KEY).open(SEALED_BY_SALT)), {"a": 1})

    def test_each_message_is_plain_cbc_under_an_iv_of_its_own(self):
        crypticle = Crypticle(KEY)
        messages = [crypticle.seal(b"same") for _ in range(3)]
        self.assertEqual(len({message[:16] for message in messages}), 3)
        for message in messages:
            decryptor = Cipher(algorithms.AES(bytes(range(24))), modes.CBC(message[:16])).decryptor()
            self.assertEqual(decryptor.update(message[16:-32]), b"pickle::same\4\4\4\4")

    @settings(derandomize=True, database=None, deadline=None, max_examples=50)
    @given(st.lists(st.binary(max_size=70), max_size=4), st.binary(max_size=32))
    def test_messages_open_in_any_order(self, messages, nonce):
        sender, receiver = Crypticle(KEY), Crypticle(KEY)
        sealed = [sender.seal(message, nonce) for message in messages]
        self.assertEqual([receiver.open(one, nonce) for one in reversed(sealed)], messages[::-1])

    def test_any_change_is_refused_and_harms_no_later_message(self):
        crypticle = Crypticle(KEY)
        for place in range(len(SEALED_BY_SALT)):
            flipped = bytearray(SEALED_BY_SALT)
            flipped[place] ^= 1
            self.assertRaises(AuthenticationError, crypticle.open, bytes(flipped))
            self.assertRaises(AuthenticationError, crypticle.open, SEALED_BY_SALT[:place])
        self.assertEqual(unpack(crypticle.open(SEALED_BY_SALT)), {"a": 1})

    def test_another_key_or_nonce_is_refused(self):
        sealed = Crypticle(KEY).seal(b"x", b"nonce")
        self.assertRaises(AuthenticationError, Crypticle(new_key()).open, sealed, b"nonce")
        self.assertRaises(AuthenticationError, Crypticle(KEY).open, sealed, b"other")
