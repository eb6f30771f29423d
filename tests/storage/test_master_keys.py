import stat

from twisted.trial.unittest import SynchronousTestCase

from tmaster.app import preflight
from tmaster.config.loader import config_from_mapping
from tmaster.errors import ConfigError
from tmaster.storage.files.master_keys import load_master_keys
from tmaster.testing import key_for

from ..config.support import folder_with, write_files


class MasterKeyTests(SynchronousTestCase):
    def setUp(self):
        files = {"master.pem": key_for("the master").to_pem(), "minions/web1": key_for("any").public.pem}
        self.pki = folder_with(self, {f"pki/{name}": content for name, content in files.items()}) / "pki"

    def config(self, **options):
        return config_from_mapping({"root_dir": self.pki.parent, "pki_dir": "pki", "id": "boss_master", **options})

    def load(self, **options):
        config = self.config(**options)
        return load_master_keys(config.process, config.keys)

    def delete(self, *names):
        for name in names:
            (self.pki / name).unlink()

    def assert_refused(self, *parts, **options):
        before = sorted(self.pki.iterdir())
        error = self.assertRaises(ConfigError, self.load, **options)
        self.assertEqual(sorted(self.pki.iterdir()), before)
        self.assertEqual(tuple(preflight.file_problems(self.config(**options))), tuple(error.problems))
        for part in (*parts, "Restore it", "openssl genrsa"):
            self.assertIn(part, str(error))

    def test_the_pair_also_lies_under_the_masters_id_and_not_as_links(self):
        self.load()
        for end in ("pem", "pub"):
            self.assertEqual((self.pki / f"boss.{end}").read_bytes(), (self.pki / f"master.{end}").read_bytes())
        self.assertEqual((self.pki / "boss.pem").lstat().st_mode, stat.S_IFREG | 0o400)

    def test_the_copy_follows_a_replaced_key(self):
        self.load()
        self.delete("master.pem", "master.pub")
        write_files(self.pki, {"master.pem": key_for("any").to_pem()})
        self.assertEqual(self.load().key.public, key_for("any").public)
        self.assertEqual((self.pki / "boss.pub").read_text().strip(), key_for("any").public.pem)

    def test_a_pair_under_the_id_alone_gets_the_old_names(self):
        (self.pki / "master.pem").rename(self.pki / "boss.pem")
        self.assertEqual(self.load().key.public, key_for("the master").public)
        self.assertEqual((self.pki / "master.pub").read_text().strip(), key_for("the master").public.pem)

    def test_a_lost_pair_is_not_made_anew_beside_accepted_keys(self):
        self.load()
        self.delete("master.pem", "master.pub")
        self.assert_refused("master.pem: it is missing", "A copy lies in boss.pem")
        self.delete("boss.pem", "boss.pub")
        self.assert_refused("master.pem: it is missing")
        write_files(self.pki, {"master.pem": ""})
        self.assert_refused("master.pem: ")

    def test_without_accepted_keys_a_pair_is_made(self):
        self.delete("master.pem", "minions/web1")
        write_files(self.pki, {"minions/.key_cache": "", "minions_pre/new": key_for("any").public.pem})
        self.assertEqual(self.load().public_pem, (self.pki / "master.pub").read_text().strip())

    def test_a_signing_key_is_made_once(self):
        self.assertTrue(self.load(master_sign_pubkey=True).pub_sigs)
        self.delete("master_sign.pem", "master_sign.pub")
        self.assert_refused("master_sign.pem: it is missing", master_sign_pubkey=True)
