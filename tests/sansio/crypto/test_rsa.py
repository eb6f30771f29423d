from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from twisted.trial.unittest import SynchronousTestCase

from tmaster.sansio.crypto.fingerprints import fingerprint
from tmaster.sansio.crypto.rsa import BadKey, PrivateKey, PublicKey
from tmaster.testing import key_for


def pem_of(key, form=serialization.PublicFormat.SubjectPublicKeyInfo):
    return key.public_bytes(serialization.Encoding.PEM, form)


class PublicKeyTests(SynchronousTestCase):
    def test_a_file_that_holds_no_key_has_no_fingerprint(self):
        pem = key_for("a").public.pem
        self.assertEqual(fingerprint(pem.encode("utf-16").decode(errors="replace"), "sha256"), "not a key")
        self.assertRegex(fingerprint(pem, "sha256"), "^([0-9a-f]{2}:){31}")

    def test_keys_are_compared_as_keys(self):
        key = key_for("a").public
        pem = key.pem.encode()
        pkcs1 = pem_of(serialization.load_pem_public_key(pem), serialization.PublicFormat.PKCS1)
        for variant in (
            pem + b"\n\n",
            pem.replace(b"\n", b"\r\n"),
            b"\xef\xbb\xbf" + pem,
            pem.replace(b"\n", b" \n"),
            pkcs1,
        ):
            self.assertEqual(PublicKey.from_pem(variant), key)
        self.assertNotEqual(key_for("b").public, key)

    def test_unusable_keys_are_named(self):
        for pem, reason in (
            (b"", "PEM"),
            (b"x" * 9000, "longer"),
            (pem_of(ec.generate_private_key(ec.SECP256R1()).public_key()), "not an RSA"),
            (pem_of(rsa.RSAPublicNumbers(65537, 2**511 + 1).public_key()), "bits"),
            (pem_of(rsa.RSAPublicNumbers(2**64 + 1, 2**2047 + 1).public_key()), "exponent"),
        ):
            self.assertIn(reason, str(self.assertRaises(BadKey, PublicKey.from_pem, pem)))


class PrivateKeyTests(SynchronousTestCase):
    def test_x931_holds_for_both_roots(self):
        key = key_for("a")
        numbers = serialization.load_pem_public_key(key.public.pem.encode()).public_numbers()
        last_digits = set()
        for number in range(30):
            message = b"%d" % number
            signature = key.sign_x931(message)
            last_digits.add(pow(int.from_bytes(signature), numbers.e, numbers.n) % 16 == 12)
            self.assertLess(int.from_bytes(signature), numbers.n // 2 + 1)
            self.assertTrue(key.public.verifies_x931(message, signature))
            self.assertFalse(key.public.verifies_x931(b"other", signature))
        self.assertEqual(last_digits, {True, False})

    def test_passphrase(self):
        pem = key_for("a").to_pem("sesame")
        self.assertEqual(PrivateKey.from_pem(pem, "sesame").public, key_for("a").public)
        self.assertIn("no passphrase", str(self.assertRaises(BadKey, PrivateKey.from_pem, pem)))
        self.assertIn("wrong passphrase", str(self.assertRaises(BadKey, PrivateKey.from_pem, pem, "other")))

    def test_a_damaged_key_is_refused(self):
        lines = key_for("a").to_pem().splitlines()
        lines[-3] = lines[-3][:5] + (b"A" if lines[-3][5:6] != b"A" else b"B") + lines[-3][6:]
        self.assertRaises(BadKey, PrivateKey.from_pem, b"\n".join(lines))
