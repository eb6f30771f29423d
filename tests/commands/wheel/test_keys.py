import base64
import hashlib
import stat

from tmaster.sansio.crypto.rsa import DEFAULT_SIGNING, PrivateKey, PublicKey
from tmaster.testing import key_for

from ..runners.calling import FunctionTestCase

PEM = key_for("web").public.pem + "\n"
FINGER = hashlib.sha256("".join(PEM.splitlines(keepends=True)[1:-1]).encode()).digest().hex(":")


class KeyTestCase(FunctionTestCase):
    def setUp(self):
        super().setUp()
        self.start()
        self.pki_dir = self.master.service.config.process.pki_dir
        for name in ("minions/web1", "minions_pre/web2", "minions_pre/Zed", "minions_rejected/web3"):
            (self.pki_dir / name).write_text(PEM)


class KeyTests(KeyTestCase):
    def test_listing(self):
        everything = {"minions": ["web1"], "minions_pre": ["web2", "Zed"], "minions_rejected": ["web3"]}
        everything |= {"minions_denied": [], "local": ["master.pem", "master.pub", "memory.pem", "memory.pub"]}
        self.assertEqual(self.wheel("key.list_all"), everything)
        self.assertEqual(self.wheel("key.list", "unaccepted"), {"minions_pre": ["web2", "Zed"]})
        self.assertEqual(self.wheel("key.name_match", "Zed,*1"), {"minions": ["web1"], "minions_pre": ["Zed"]})
        self.assertEqual(self.wheel("key.print", "web1"), {"minions": {"web1": PEM}})

    def test_fingerprints_are_those_that_minions_print(self):
        (self.pki_dir / "minions_pre/web2").write_text("\ufeff" + PEM.replace("\n", " \r\n"))
        self.assertEqual(
            self.wheel("key.finger", "web[12]"), {"minions": {"web1": FINGER}, "minions_pre": {"web2": FINGER}}
        )
        self.assertEqual(self.wheel("key.finger_master", "md5"), self.wheel("key.finger", "master.pub", "md5"))
        (details,) = self.wheel("key.details", "Zed")
        self.assertEqual((details["id"], details["state"], details["fingerprint"]), ("Zed", "minions_pre", FINGER))
        self.assert_refused("'hash_type'", "wheel", "key.finger", "*", "crc")

    def test_accepting_rejecting_deleting(self):
        expected = {"minions": ["web1", "web2"], "minions_rejected": ["web3"]}
        self.assertEqual(self.wheel("key.accept", "web*", include_rejected="false"), expected)
        self.assertEqual(self.wheel("key.reject", "web*"), expected)
        self.assertEqual(self.wheel("key.accept", "web3", include_rejected=True), {"minions": ["web3"]})
        self.assertEqual(self.wheel("key.reject", "web1", include_accepted=True), {"minions_rejected": ["web1"]})
        self.assertEqual(self.wheel("key.delete", "web*"), {})
        self.assertEqual(self.wheel("key.name_match", "*"), {"minions_pre": ["Zed"]})

    def test_a_listing_names_keys_exactly(self):
        self.assertEqual(self.wheel("key.delete_dict", {"minions_pre": ["*", "web1"]}), {"minions": ["web1"]})
        self.assertEqual(self.wheel("key.reject_dict", {"minions_pre": ["Zed"]}), {"minions_rejected": ["Zed"]})
        self.assertEqual(self.wheel("key.delete_dict", {"minions_rejected": ["Zed"]}), {})
        self.assert_refused("'match'", "wheel", "key.delete_dict", {"../x": ["web1"]})

    def test_accepting_by_fingerprint(self):
        whole_file = hashlib.sha256(PEM.encode()).digest().hex(":")
        listing = {"minions_pre": ["web2", "Zed"]}
        self.assertEqual(
            self.wheel("key.accept_dict", listing, fingerprints={"web2": FINGER, "Zed": ""}), {"minions": ["web2"]}
        )
        self.assertTrue((self.pki_dir / "minions_pre/Zed").exists())
        accepted = self.wheel("key.accept_dict", listing, fingerprints={"Zed": whole_file.upper()})
        self.assertEqual(accepted, {"minions": ["web2", "Zed"]})


class KeyPairTests(KeyTestCase):
    def setUp(self):
        super().setUp()
        made = key_for("made")
        self.patch(PrivateKey, "generate", lambda bits: made)  # A real one takes up to a second.

    def test_a_generated_key_is_accepted_and_its_private_half_is_kept_nowhere(self):
        """CVE-2021-25284."""
        pair = self.wheel("key.gen_accept", "new")
        accepted = PublicKey.from_pem((self.pki_dir / "minions/new").read_bytes())
        self.assertEqual(accepted, PrivateKey.from_pem(pair["priv"].encode()).public)
        self.assertNotIn(b"PRIVATE KEY", self.everything_written())

    def test_an_existing_key_is_replaced_only_by_force(self):
        self.assertEqual(self.wheel("key.gen_accept", "web2"), {})
        pair = self.wheel("key.gen_accept", "web2", force=True)
        self.assertEqual(self.wheel("key.print", "web2"), {"minions": {"web2": pair["pub"]}})

    def test_a_pair_on_disk_is_made_once(self):
        finger = self.wheel("key.gen_keys", str(self.pki_dir / "spare"), "one")
        private = (self.pki_dir / "spare/one.pem").stat()
        self.assertEqual(stat.S_IMODE(private.st_mode), 0o400)
        self.assertEqual(self.wheel("key.gen_keys", "spare", "one"), finger)
        self.assertEqual((self.pki_dir / "spare/one.pem").stat().st_ino, private.st_ino)

    def test_signing_the_masters_key(self):
        self.assert_refused("auto_create", "wheel", "key.gen_signature")
        self.assertEqual([self.wheel("key.gen_signature", auto_create=True) for _ in range(2)], [True, False])
        signer = PublicKey.from_pem((self.pki_dir / "master_sign.pub").read_bytes())
        signature = base64.b64decode((self.pki_dir / "master_pubkey_signature").read_bytes())
        self.assertTrue(signer.verifies(DEFAULT_SIGNING, key_for("the master").public.pem.encode(), signature))

    def test_no_path_leaves_the_key_folder(self):
        """CVE-2020-11652, CVE-2021-25282."""
        before = sorted((self.folder / "etc").rglob("*"))
        for path in ("..", str(self.folder / "etc"), "a\0b", "minions_autosign", f"{self.pki_dir}/../x"):
            self.assert_refused("the path", "wheel", "key.gen_keys", path, "x")
            for name in ("priv", "pub", "signature_path"):
                self.assert_refused(
                    "the path", "wheel", "key.gen_signature", auto_create=True, **{name: f"{path}/x.pem"}
                )
        self.assert_refused("'keyname'", "wheel", "key.gen_keys", keyname="../x")
        self.assert_refused("'id_'", "wheel", "key.gen_accept", "../x")
        self.assert_refused("'keysize'", "wheel", "key.gen", keysize=1_000_000)
        self.assertEqual(sorted((self.folder / "etc").rglob("*")), before)


class ShownKeyTests(KeyTestCase):
    def test_only_the_key_that_was_shown_is_rejected_or_deleted(self):
        for action in ("reject", "delete"):
            self.wheel(f"key.{action}_dict", {"minions_pre": ["web2"]}, fingerprints={"web2": "00"})
            self.assertEqual(self.wheel("key.name_match", "web2"), {"minions_pre": ["web2"]})
        self.assertEqual(self.wheel("key.delete_dict", {"minions_pre": ["web2"]}, fingerprints={"web2": FINGER}), {})

    def test_a_rejected_twin_gives_way_only_to_a_key_that_was_shown(self):
        both = {"minions": ["web3"], "minions_rejected": ["web3"]}
        for shown, after in ((None, both), ({"web3": FINGER}, {"minions": ["web3"]})):
            (self.pki_dir / "minions_denied/web3").write_text(PEM)
            denied = {"minions_denied": ["web3"]}
            self.assertEqual(self.wheel("key.accept_dict", denied, include_denied=True, fingerprints=shown), after)
